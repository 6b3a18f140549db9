"""The adapter in the guide passes the suite, and each check catches an adapter that breaks its duty."""

import subprocess
import sys
from pathlib import Path

import pytest

from coevo_plugins import SetupError
from coevo_plugins.testing import ADAPTER_CHECKS, check_adapter

GUIDE = (Path(__file__).parents[2] / "examples/own_framework.py").read_text()

# The check, a piece of the guide, what replaces it, and the complaint.
FAULTS = [
    ("unchanged_request", "self.brief(log, messages))", "self.brief(log, messages)[1:])", "requests differ"),
    ("clean_history", "self.brief(log, messages))", "messages)", "exactly once"),
    ("clean_history", "    return reply\n", "    history[:] = self.brief(log, messages); return reply\n", "history"),
    ("tools_run_once", "self.repeatable = bot.tool is None", "self.repeatable = True", "not be repeatable"),
    ("tools_run_once", "            while True:\n", "            while self.bot.tool():\n", "ran 3 times"),
    ("cancellation", "async with OpenTurn(turn) as log:", "for log in [RunLog(turn.call)]:", "abandoned"),
    (
        "concurrent_runs",
        "log.record_model_call(self.name, Usage(calls=1))",
        "vars(Bot.ask).setdefault('log', log).record_model_call(self.name, Usage(calls=1))",
        "mixed up",
    ),
    ("scopes", "Task(text=text,", "Task(scope=None, text=text,", "lost its scope"),
    (
        "scopes",
        "    def ask(self, text):\n        return keep",
        "    def feedback(self, result, scope, **given):\n        return super().feedback(result, **given)\n"
        "    def ask(self, text):\n        return keep",
        "another scope",
    ),
    ("own_failure", "episode.result, episode.id)", "episode.result, self.evolution.episode(episode.id).id)", "store="),
    (
        "own_failure",
        "        return episode.result",
        "        return None if self.evolution.events('failure') else episode.result",
        "plugins=",
    ),
    ("rules_always", "with log.retry_on_overflow(self.name):", "if True:", "No answer came"),
    (
        "rules_always",
        "        return log.add_briefing(",
        "        return messages if len(log.briefing(self.name).lessons) == 1 else log.add_briefing(",
        "without a rule",
    ),
    (
        "feedback_arguments",
        "    def ask(self, text):\n        return keep",
        "    def feedback(self, result, by='staff', **given):\n"
        "        return super().feedback(result, by=by, **given)\n"
        "    def ask(self, text):\n        return keep",
        "no by=",
    ),
    ("late_await", "keep_tags(self.serve(text))", "self.serve(text)", "awaited later"),
    ("history_in_scope", "self.history, self.scope = [], scope", "self.scope = scope", "history reached"),
    ("growing_conversation", "            form=FORM,\n", "", "the one before"),
    (
        "own_markup",
        "                    return reply\n",
        "                    return reply.split('</think>')[-1]\n",
        "was cut",
    ),
]


def run(code):
    exec(code, names := {"__name__": __name__})
    return names


@pytest.mark.slow
async def test_the_guide_passes_and_its_list_of_bots_votes(coevo_engine):
    names = run(GUIDE)
    await check_adapter(names["harness"])

    async def model(request):
        return "yes"

    evolution = coevo_engine(policy="evochamber")
    pool = names["coevolve"]([names["build"](model, None) for _ in range(3)], evolution=evolution, version=2)
    pool.feedback_sync(answer := await pool.ask("Is it?"), score=1)
    (episode,) = evolution.episodes()
    assert (answer.text, len(episode.runs) > 1, episode.feedback.score) == ("yes", True, 1)


@pytest.mark.parametrize(("check", "old", "new", "complaint"), FAULTS, ids=[f"{f[0]}: {f[3]}" for f in FAULTS])
async def test_a_faulty_adapter_fails(check, old, new, complaint):
    assert GUIDE.count(old) == 1
    names = run(GUIDE.replace(old, new))
    with pytest.raises(AssertionError, match=complaint):
        await check_adapter(names["harness"], check)


@pytest.mark.slow
async def test_a_harness_without_the_optional_fields_is_not_held_to_their_checks():
    plain = GUIDE.replace(", continues=True, start=ask)", ")").replace("            form=FORM,\n", "")
    names = run(plain.replace("keep_tags(self.serve(text))", "self.serve(text)"))
    await check_adapter(names["harness"])
    assert (names["harness"].continues, names["harness"].start) == (False, None)


async def test_every_check_has_a_fault_and_an_unknown_one_is_refused():
    assert {fault[0] for fault in FAULTS} == set(ADAPTER_CHECKS) - {"strict_providers"}  # the guide's bot has no client
    with pytest.raises(SetupError, match="choices are: unchanged_request"):
        await check_adapter(None, "scope")


@pytest.mark.slow
def test_the_suite_can_be_imported_without_pytest():
    script = "import sys; sys.modules['pytest'] = None; from coevo_plugins.testing import check_adapter; print('ok')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ok\n"
