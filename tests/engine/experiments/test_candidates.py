"""A plugin returns a candidate, and the engine does the rest."""

import pytest

from coevo_plugins import (
    AddProfile,
    Budget,
    Candidate,
    Insight,
    Pair,
    Policy,
    SetPersona,
    SetState,
    UpdateInsight,
    Verdict,
    hookimpl,
)
from support import teach

POLICY = Policy(extends="adaptive", without=("examples", "proof", "codream", "tuning"), budget=Budget(extra_calls=None))
GOOD, IDLE, BAD = "Count in euros.", "Wear a green hat.", "Guess wildly."


def agent(task, briefing):
    """Right on easy tasks, and on the others once it is told about euros."""
    said = briefing.system()
    return "right" if BAD not in said and ("easy" in task.text or "euros" in said) else "wrong"


class Proposes:
    def __init__(self):
        self.next, self.trials, self.supersedes = [], [], ()

    @hookimpl
    def coevo_propose_insights(self, ctx):
        changes, self.next, self.trials = self.next, [], ctx.trials()
        return [Candidate(changes=changes, supersedes=self.supersedes, reason="an idea")] if changes else []

    @hookimpl
    def coevo_brief(self, ctx, briefing):
        return briefing.model_copy(update={"notes": [ctx.state.get("note", "")]})


class Undecided:
    def decide(self, candidate, seen):
        return Verdict(outcome="continue", reason="who knows")

    @hookimpl
    def coevo_choose_gate(self, candidate):
        return self if candidate.insights[0].text == GOOD else None


async def work(evo, count, **tags):
    return [await teach(evo, f"{'easy' if n % 2 else 'hard'} {n}", expected="right", **tags) for n in range(count)]


@pytest.fixture
def proposing(coevo_engine):
    async def make(*changes, plugins=(), **options):
        evo = coevo_engine({"a": agent}, policy=POLICY, plugins=[plugin := Proposes(), *plugins], **options)
        await work(evo, 14)
        plugin.next = list(changes)
        return evo, plugin, await teach(evo, "hard one", expected="right")

    return make


def outcomes(evo):
    return [one.data["outcome"] for one in evo.events("verdict")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "outcome", "calls"), [(GOOD, "accept", 22), (IDLE, "reject", 14), (BAD, "reject", 10)]
)
async def test_replays_of_both_sides_decide_a_clear_case_at_once(proposing, text, outcome, calls):
    evo, plugin, episode = await proposing(Insight(text=text), repeatable=True)
    (event,) = [one for one in evo.explain(episode).events if one.kind == "verdict"]
    assert (event.data["outcome"], event.data["rules"], "replays of" in event.reason) == (outcome, [text], True)
    assert [(one.status, one.evidence.verdict) for one in evo.insights()] == [("proven", event.reason)] * (text == GOOD)
    assert evo.usage()["learning"].calls in (calls, calls + 2)
    await work(evo, 1)
    assert [(one.verdict.outcome, one.candidate.insights[0].text) for one in plugin.trials] == [(outcome, text)]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "status"), [(GOOD, "proven"), (BAD, "retired")])
async def test_live_tasks_decide_where_nothing_can_be_run_again_even_after_a_restart(
    proposing, coevo_engine, tmp_path, text, status
):
    evo, _, _ = await proposing(Insight(text=text), store=tmp_path / "s.db")
    assert ([one.status for one in evo.insights()], evo.usage()["learning"].calls) == (["trial"], 0)
    later = coevo_engine({"a": agent}, policy=POLICY, store=tmp_path / "s.db")
    await work(later, 70)
    assert [one.status for one in later.insights(retired=True)] == [status]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "made"),
    [
        (SetPersona(profile="a#1", persona=GOOD, reason="x"), lambda evo: evo.profiles()[0].persona == GOOD),
        (AddProfile(agent="a", persona=GOOD, reason="x"), lambda evo: len(evo.profiles()) == 2),
        (SetState(key="note", value=GOOD, reason="x"), lambda evo: bool(evo.events("state_set"))),
    ],
)
async def test_any_other_change_is_tried_on_live_tasks_and_made_only_once_it_is_accepted(proposing, change, made):
    evo, _, _ = await proposing(change)
    answers = {(await evo.solve("hard", type="t")).answer for _ in range(12)}
    assert (answers, made(evo)) == ({"right", "wrong"}, False)
    await work(evo, 70)
    assert (outcomes(evo)[-1], made(evo)) == ("accept", True)


@pytest.mark.slow
async def test_what_it_replaces_stays_until_it_is_accepted(proposing):
    evo, plugin, _ = await proposing(Insight(text=GOOD), repeatable=True)
    (good,) = evo.insights()
    plugin.next = [Insight(text=BAD, replaces=(good.id,))]
    await work(evo, 1)
    assert (outcomes(evo), evo.insights()) == (["accept", "reject"], [evo.insights()[0]])
    assert evo.insights()[0].id == good.id


async def test_it_is_refused_whole_if_one_change_is(proposing):
    evo, plugin, _ = await proposing(repeatable=True)
    mine = evo.add_insight("Be brief.")
    plugin.next = [Insight(text=GOOD), UpdateInsight(insight=mine.id, status="retired", reason="x")]
    await work(evo, 1)
    assert (evo.insights(retired=True), outcomes(evo)) == ([evo.insights()[0]], [])


@pytest.mark.slow
async def test_a_proven_rule_goes_on_trial_again_when_its_scores_fall_and_is_taken_back(proposing):
    evo, _, _ = await proposing(Insight(text=GOOD), repeatable=True)
    await work(evo, 20)
    for number in range(60):
        await teach(evo, f"hard {number}", expected="wrong")
    assert (outcomes(evo), evo.insights()) == (["accept", "continue", "reject"], [])


@pytest.mark.parametrize("undo", ["rollback", "forget", "withdraw", "retire"])
async def test_a_trial_can_be_undone_like_anything_else(proposing, undo):
    evo, _, episode = await proposing(Insight(text=GOOD), SetPersona(profile="a#1", persona=GOOD, reason="x"))
    if undo == "rollback":
        evo.rollback(evo.events("verdict")[0].number - 2)
    elif undo == "withdraw":
        await evo.withdraw_feedback(episode)
    else:
        evo.forget(episode) if undo == "forget" else evo.retire_insight(evo.insights()[0].id)
    assert {(await evo.solve("hard", type="t")).answer for _ in range(12)} == {"wrong"}


@pytest.mark.slow
async def test_a_new_try_is_screened_without_the_trial_that_it_supersedes_and_ends_it(proposing):
    evo, plugin, _ = await proposing(Insight(text=GOOD), plugins=[Undecided()], repeatable=True)
    await work(evo, 2)
    (first,) = plugin.trials
    assert (first.verdict.outcome, len(first.draws)) == ("continue", 2)
    plugin.next, plugin.supersedes = [Insight(text="Reckon in euros.")], [first.id]
    await work(evo, 1)
    assert [(one.text, one.status) for one in evo.insights()] == [("Reckon in euros.", "proven")]
    assert "a newer try took its place" in evo.events("verdict")[-1].reason


async def test_a_plugin_can_bring_its_own_experiment_and_gate(proposing):
    class Own:
        async def cost(self, ctx, candidate):
            return 0

        async def observe(self, ctx, candidate):
            for number in range(5):
                yield Pair(episode=number, before=0, after=1, how="hunches")

        def decide(self, candidate, seen):
            return Verdict(outcome="accept" if len(seen) == 2 else "continue", reason=f"{len(seen)} will do")

        @hookimpl
        def coevo_register_experiments(self):
            return [self]

        @hookimpl
        def coevo_choose_gate(self):
            return self

    evo, _, _ = await proposing(Insight(text=IDLE), plugins=[Own()], repeatable=True)
    assert [(one.status, one.evidence.verdict) for one in evo.insights()] == [
        ("proven", "2 will do: hunches of 2 past tasks scored 0 without it and 2 with it")
    ]
    assert (evo.insights()[0].evidence.vetting.startswith("hunches of 2"), evo.usage()["learning"].calls) == (True, 0)


async def test_a_gate_can_tell_whose_candidate_it_is_and_keep_it_from_live_tasks(proposing):
    class Strict:
        def decide(self, candidate, seen):
            return Verdict(outcome="continue", chance=0, reason=f"{candidate.plugin} has no scores")

        @hookimpl
        def coevo_choose_gate(self):
            return self

    evo, _, _ = await proposing(Insight(text=GOOD), plugins=[Strict()])
    (verdict,) = evo.events("verdict")
    assert (evo.insights(), verdict.reason) == ([], f"its test was cut short: {verdict.plugin} has no scores")


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"cost": lambda self, ctx, candidate: 0}, "'Own' failed in async Own.cost"),
        ({"observe": lambda self, ctx, candidate: {}["golden.csv"]}, "Own.observe: KeyError: 'golden.csv'"),
    ],
)
async def test_an_experiment_that_fails_is_named(proposing, mistake, said):
    async def cost(self, ctx, candidate):
        return 0

    usual = {"cost": cost, "coevo_register_experiments": hookimpl(lambda self: [self])}
    own = type("Own", (), usual | {"observe": lambda self, ctx, candidate: None} | mistake)()
    evo, _, _ = await proposing(Insight(text=GOOD), plugins=[own], may_fail=True)
    assert (evo.insights(), said in evo.events("failure")[0].reason) == ([], True)


async def test_the_verdict_says_when_the_budget_kept_it_from_past_tasks(coevo_engine):
    policy = POLICY.model_copy(update={"budget": Budget(extra_calls=0.1)})
    evo = coevo_engine({"a": agent}, policy=policy, plugins=[plugin := Proposes()], repeatable=True)
    await work(evo, 6)
    plugin.next = [Insight(text=GOOD)]
    await work(evo, 1)
    assert "no room for the 6 model calls" in evo.events("verdict")[0].reason


async def test_a_gate_that_fails_is_named_and_nothing_is_accepted(proposing):
    class Broken:
        def decide(self, candidate, seen):
            return "yes"

        @hookimpl
        def coevo_choose_gate(self):
            return self

    evo, _, _ = await proposing(Insight(text=GOOD), plugins=[Broken()], may_fail=True)
    assert (evo.insights(), "'Broken' failed in decide" in evo.events("failure")[0].reason) == ([], True)
