"""Under every built-in policy, a scope's text stays in that scope, is redacted, and can be erased."""

import json
import random
import re

import pytest

from coevo_plugins import Budget, Policy, Reply, Score, SetPersona, hookimpl, write_insights, write_report
from coevo_plugins.engine.plugins import policy_loading
from coevo_plugins.store import journal
from support import Changes, Clerk, teach
from tool_support import TOOLS

MARKER = re.compile(r"zq[a-z]+qz")
SCOPES = [f"zq{name}qz" for name in ("ann", "bob", "cyd", "dee")]
EXTRAS = ("judge", "rqgm", "solvita", "meta", "mae", "challenger", "world")
POLICIES = {one.name: Policy(extends=one.name) for one in policy_loading._offered([])}
POLICIES |= {name: Policy(extends="adaptive", plugins=(name,)) for name in EXTRAS}
POLICIES["world"] = Policy(
    extends="adaptive", plugins=("world",), settings={"world": {"generator": lambda rng: ("send hunter2", "barge")}}
)
POLICIES["automatic"] = Policy(extends="adaptive", settings={"sharing": {"automatic": True, "scopes": 2}})


class Parrot:
    """As an agent and as a model, it repeats every marker that it is shown, in whatever form is wanted."""

    def __init__(self, secret=""):
        self.prompts, self.secret, self.serving = [], secret, False

    def agent(self, task, briefing):
        messages = briefing.messages(task)
        # A scope's own rule may be tested on a task that has no scope, whose answer nobody is given.
        self.prompts += [(task.scope, json.dumps(messages))] * (self.serving or task.scope is not None)
        said = " ".join(sorted(set(MARKER.findall(json.dumps(messages)))))
        if "look" not in task.text:
            return f"post {said}" if "chat" in task.text else "post"
        function = {"name": "look_up", "arguments": json.dumps({"order": said})}
        messages.append({"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "1", "content": f"found {said}"})
        return Reply(text="post", messages=messages, tools=TOOLS)

    def model(self, messages):
        seen = " ".join(sorted(set(MARKER.findall(json.dumps(messages)))))
        text = f"Heavy crates travel by barge {seen} {self.secret} {'lmnop'[len(messages[-1]['content']) % 5]}way."
        texts = ("type_lesson", "general_lesson", "persona", "reason", "feedback", "task", "answer", "memory")
        fixed = {"score": 0.2, "keep": [1], "structure": "debate", "insights": [{"text": text}], "seat": "a"}
        fixed |= {"add": [text], "order": [2, 1]}
        return json.dumps(dict.fromkeys(texts, text) | fixed)

    def scorer(self, task, answer, expected):
        return Score(value=float(answer == expected), comment=f"{task.text} {self.secret}")


async def work(evo, parrot, rng, tasks):
    for number in range(tasks):
        scope = rng.choice([*SCOPES, None])
        mark = scope or "anyone"
        tags = {"scope": scope, "key": f"{mark}{number}", "conversation": rng.choice([None, mark])}
        text = f"{rng.choice(['look', 'chat', 'send', 'send'])} crate {number} for {mark}"
        parrot.serving = True
        episode = await evo.solve(text, type=rng.choice(["t", "t", None]), instructions=f"Serve {mark}.", **tags)
        parrot.serving = False
        given = rng.choice(
            [
                {"score": 1},
                {"score": 0},
                {"expected": "barge"},
                {"expected": "barge", "comment": f"Crates of {mark} go by barge."},
                {"expected": f"dock {mark}", "comment": f"Not that, {mark}."},
                {"expected_calls": [{"name": "look_up", "arguments": {"order": mark}}]} if "look" in text else None,
            ]
        )
        if given:
            by = rng.choice(["staff", "customer", None])
            rule = f"Weigh the crates of {mark}." if by != "customer" and number % 3 == 0 else None
            await evo.feedback(episode, by=by, rule=rule, **given)
        await evo.settle()
        for waiting in evo.status().pending if number % 4 == 0 else ():
            evo.approve_insight(waiting.id)


def everything(evo, folder):
    """The store's bytes, every earlier version that it holds compressed, and all that can be written from it."""
    evo.export_store(folder / "out.json")
    evo.export_trajectories(folder / "out.jsonl")
    evo.save_rules(folder / "rules.md")
    write_insights(evo, folder / "out.csv")
    write_report(evo, folder / "out.html")
    versions = []
    with evo._core.database.write() as tx:
        for kind in ("Insight", "Entry", "Profile"):
            journal.rewrite(tx, kind, lambda body: versions.append(body) or body)
    return {path.name: path.read_bytes().decode("latin-1") for path in folder.iterdir()} | {"versions": str(versions)}


def engine(make, name, parrot, folder, *plugins):
    policy = POLICIES[name].model_copy(update={"budget": Budget(extra_calls=None), "profiles": 2, "evolve_every": 5})
    agents = {"a": lambda *given: parrot.agent(*given), "b": lambda *given: parrot.agent(*given)}
    options = {"model": parrot.model, "scorer": parrot.scorer, "store": folder / "s.db", "plugins": plugins}
    return make(agents, policy=policy, repeatable=True, **options)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.slow
async def test_a_scopes_text_is_in_no_other_prompt_and_is_gone_once_forgotten(coevo_engine, tmp_path, name):
    evo = engine(coevo_engine, name, parrot := Parrot(), tmp_path)
    await work(evo, parrot, random.Random(name), 14 if name in ("evochamber", "tacomas") else 36)
    if name in ("mae", "challenger", "world"):
        await evo.practice(rounds=2)
    assert [prompt for scope, prompt in parrot.prompts if set(MARKER.findall(prompt)) - {scope}] == []
    gone, kept, *_ = dict.fromkeys(one.task.scope for one in evo.episodes() if one.task.scope)
    evo.forget(scope=gone)
    found = everything(evo, tmp_path)
    assert ([place for place, text in found.items() if gone in text], kept in found["out.json"]) == ([], True)


class Redacts:
    @hookimpl
    def coevo_redact(self, text):
        return re.sub(r"\d{3,}", "#", text.replace("hunter2", "[secret]"))  # the digits would spoil ids


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.slow
async def test_what_models_and_scorers_say_is_redacted(coevo_engine, tmp_path, name):
    evo = engine(coevo_engine, name, parrot := Parrot("hunter2"), tmp_path, Redacts())
    await work(evo, parrot, random.Random(name), 6 if name in ("evochamber", "tacomas") else 20)
    if name in ("mae", "challenger", "world"):
        await evo.practice(["send crate hunter2"], rounds=2)
    found = everything(evo, tmp_path)
    assert ([place for place, text in found.items() if "hunter2" in text], "[secret]" in found["out.json"]) == (
        [],
        True,
    )


async def test_what_plugins_failures_and_the_operator_write_is_redacted(coevo_engine, tmp_path):
    class Chatty:
        @hookimpl
        def coevo_periodic(self, ctx):
            ctx.note("hunter2", said={"hunter2": ["hunter2"]})
            ctx.state.set("k", "hunter2")
            ctx.warn("topic", "hunter2")

        @hookimpl
        def coevo_propose_insights(self):
            raise ValueError("hunter2")

        @hookimpl
        def coevo_on_event(self):
            raise ValueError("hunter2")

    plugins = [Redacts(), Chatty(), Changes(SetPersona(profile="a#1", persona="Say hunter2.", reason="hunter2"))]
    (folder := tmp_path / "store").mkdir()
    evo = coevo_engine({"a": Clerk()}, store=folder / "s.db", plugins=plugins, may_fail=True)
    await teach(evo, "task", expected="answer")
    evo.edit_insight(evo.add_insight("Add hunter2.").id, "Edit hunter2.")
    evo.edit_insight(evo.insights("example")[0].id, answer="hunter2")
    evo.save_rules(rules := tmp_path / "rules.md")
    rules.write_text(rules.read_text().replace("Edit", "Load hunter2"))
    evo.load_rules(rules)
    assert [place for place, text in everything(evo, folder).items() if "hunter2" in text] == []
    assert (evo.profiles()[0].persona, evo.insights("lesson")[0].text) == ("Say [secret].", "Load [secret] [secret].")


async def test_redaction_spares_the_ids_by_which_rules_find_each_other(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, plugins=[Redacts()], model=None)
    for number in range(8):
        await teach(evo, "task", rule=(old := f"Always wrap size {number} parcels."))
        await teach(evo, "task", scope="ann", rule=f"Never wrap size {number} parcels.", replaces=old)
    await evo.solve("task", type="t", scope="ann")
    assert [one.text.split()[0] for one in clerk.briefing.lessons] == ["Never"] * 8


@pytest.mark.usefixtures("both_databases")
async def test_a_long_task_with_a_later_one_and_a_long_persona_can_be_forgotten(coevo_engine):
    class Writes:
        @hookimpl
        async def coevo_evolve_population(self, ctx):
            return [
                SetPersona(profile="a#1", persona=one.task.text, reason="test") for one in await ctx.episodes(limit=1)
            ]

    evo = coevo_engine({"a": Clerk()}, plugins=[Writes()], policy=Policy(extends="none", evolve_every=1))
    first = await teach(evo, "word " * 10_200, score=0)
    later = await evo.solve("later")
    assert evo.forget(first).data["episodes"] == 1
    assert evo.episode(later.id).attempts[0].persona == ""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
async def test_a_forgotten_scopes_name_leaves_the_file(coevo_engine, tmp_path, seed):
    evo, rng = coevo_engine({"a": Clerk()}, store=tmp_path / "s.db", policy="none"), random.Random(seed)
    for _ in range(150):
        episode = await evo.solve(
            "x" * rng.randrange(900), scope=(scope := rng.choice(SCOPES)), key=f"{scope}{rng.random()}"
        )
        await evo.feedback(episode, score=1)
    await evo.settle()
    evo.forget(scope=SCOPES[0])
    assert not any(SCOPES[0].encode() in path.read_bytes() for path in tmp_path.iterdir())
