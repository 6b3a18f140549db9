"""One rule for all scopes, from several."""

import pytest

from benchmarks.simulated.customers import ACTIONS, Desk, writer
from coevo_plugins import Insight, Origin, Task, hookimpl, tagged
from coevo_plugins.testing import ScriptedModel
from rule_support import FREE
from support import Changes, Clerk, lesson, reasons, teach

RULE, WRITTEN = "Choose replace when goods are cracked.", "For cracked goods, choose replace."
AUTOMATIC = FREE.model_copy(update={"settings": {"sharing": {"automatic": True}}})


@pytest.fixture
def desk(coevo_engine):
    def make(**options):
        return coevo_engine({"desk": Desk()}, **{"policy": FREE, "repeatable": True, "model": writer(), **options})

    return make


async def report(evo, scopes, topic="cracked", **feedback):
    given = feedback or {"by": "customer", "expected": ACTIONS[topic]}
    return [
        await teach(evo, f"{topic} {topic} item-{scope}-{at}", scope=str(scope), **given)
        for at, scope in enumerate(scopes)
    ]


async def answer(evo, scope="new"):
    return (await evo.solve("cracked lamp", type="t", scope=scope)).answer


def rejected(evo):
    return [one.reason for one in evo.events("verdict") if one.data["outcome"] == "reject"]


def pending(evo):
    return [(one.text, one.scope) for one in evo.status().pending]


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["adaptive", FREE])
async def test_28_scopes_with_one_rule_give_one_proposal(desk, policy):
    evo = desk(policy=policy)
    await report(evo, range(28), expected="replace", rule=RULE)
    (proposal,) = evo.status().pending
    assert (proposal.text, proposal.scope, await answer(evo), await answer(evo, "5")) == (
        RULE,
        None,
        "refund",
        "replace",
    )
    evo.approve_insight(proposal.id)
    assert ([one.scope for one in evo.insights("lesson")], await answer(evo)) == ([None], "replace")


@pytest.mark.slow
async def test_12_thumbs_down_for_one_mistake_give_one_proposal(desk):
    evo = desk(policy="adaptive", model=ScriptedModel(default={"add": [WRITTEN]}))
    await report(evo, range(12), by="customer", score=0)
    assert pending(evo) == [(WRITTEN, None)]
    assert evo.approve_insight(evo.status().pending[0].id).status == "trial"


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"expected": "replace", "rule": RULE}])
async def test_two_scopes_cannot_force_one_by_repeating_themselves(desk, given):
    evo = desk(policy=AUTOMATIC.model_copy(update={"without": ("examples", "codream")}))
    await report(evo, ["ann", "bob"] * 10, **given)
    assert (pending(evo), await answer(evo)) == ([], "refund")


@pytest.mark.parametrize("given", [{}, {"expected": "replace", "rule": RULE}])
async def test_it_goes_live_by_itself_where_the_operator_has_chosen_that(desk, given):
    evo = desk(policy=AUTOMATIC)
    await report(evo, range(10, 12), "ordinary", score=1)
    await report(evo, range(5), **given)
    assert (pending(evo), [one.status for one in evo.insights("lesson") if one.scope is None]) == ([], ["trial"])


async def test_one_that_cannot_be_tested_never_goes_live_by_itself(desk):
    evo = desk(policy=AUTOMATIC, repeatable=False)
    await report(evo, range(3), rule=RULE)
    assert pending(evo) == [(RULE, None)]


async def test_staff_who_say_the_same_in_different_words_get_one_rule_from_the_writer(desk):
    evo = desk()
    for at, ending in enumerate(("please", "as agreed", "every time")):
        await report(evo, [at], expected="replace", rule=f"We replace cracked things, {ending}.")
    assert pending(evo) == [(WRITTEN, None)]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["staff", "customer"])
async def test_a_staff_rule_that_harms_other_scopes_is_not_proposed_if_their_staff_say_so(desk, by):
    evo = desk()
    await report(evo, range(10, 12), by=by, expected="refund")
    await report(evo, range(3), rule=RULE)
    reason = "past tasks don't bear it out for all scopes: replays of 2 past tasks scored 2 without it and 0 with it"
    assert (pending(evo), rejected(evo)) == (([], [reason]) if by == "staff" else ([(RULE, None)], []))


@pytest.mark.slow
async def test_a_mistake_that_other_scopes_dispute_gives_no_rule(desk):
    evo = desk(policy=AUTOMATIC)
    await report(evo, range(10, 20), by="customer", score=1)
    await report(evo, range(5))
    assert (pending(evo), await answer(evo), len(rejected(evo))) == ([], "refund", 1)


@pytest.mark.slow
@pytest.mark.parametrize("detail", ["zorblax", "item-1-0", "Ann Lee", "张伟"])
@pytest.mark.parametrize("mends", [False, True])
async def test_a_proposal_holds_no_scopes_details(desk, detail, mends):
    model = ScriptedModel(
        {"in other words": {"add": [WRITTEN]}} if mends else {}, default={"add": [f"{WRITTEN} {detail}"]}
    )
    evo = desk(model=model)
    await teach(
        evo, "cracked cracked zorblax for Ann Lee 张伟, item-1-0", scope="ann", by="customer", expected="replace"
    )
    await report(evo, ["伟大", "一张", 12, 13])
    assert (pending(evo), len(model.calls)) == ([(WRITTEN, None)] * mends, 2)


@pytest.mark.slow
async def test_a_rejected_proposal_is_not_made_again(desk):
    evo = desk()
    await report(evo, range(3), expected="replace", rule=RULE)
    evo.retire_insight(evo.status().pending[0].id)
    await report(evo, range(3, 12), rule=RULE)
    assert ((RULE, None) in pending(evo), len(reasons(evo, "insight_rejected"))) == (False, 2)  # at 6 and 12 scopes


async def test_a_proposal_against_the_operators_rule_never_goes_live_by_itself(desk):
    evo = desk(policy=AUTOMATIC)
    await report(evo, range(10, 12), "ordinary", score=1)
    mine = evo.add_insight("Never wrap cracked goods.")
    for scope in range(3):
        await evo.feedback(await evo.solve("cracked", type="t", scope=str(scope)), rule=RULE, replaces=mine.id)
        evo.approve_insight(evo.status().pending[0].id)
        await evo.settle()
    assert [one.evidence.verdict for one in evo.status().pending] == [f"it contradicts the operator's rule {mine.id}"]


async def test_a_source_cannot_take_a_shared_rule_back_by_revising_its_feedback(desk):
    evo = desk(policy=AUTOMATIC)
    for episode in await report(evo, range(5)):
        await evo.feedback(episode, by="customer", score=1)
    assert [one.text for one in evo.insights("lesson")] == [WRITTEN]


@pytest.mark.usefixtures("both_databases")
async def test_forgetting_a_source_erases_the_shared_rule_and_the_others_get_theirs_back(desk):
    evo = desk()
    await report(evo, range(3), expected="replace", rule=RULE)
    evo.approve_insight(evo.status().pending[0].id)
    assert evo.forget(scope="1").data["shared"] == 1
    assert [one.scope for one in evo.insights("lesson", retired=True) if one.in_use] == ["0", "2"]
    await report(evo, ["later"], expected="replace", rule=RULE)
    assert pending(evo) == [(RULE, None)]


@pytest.mark.slow
async def test_status_says_when_a_proposal_waits_for_the_budget(desk):
    evo = desk(policy="adaptive")
    await report(evo, range(3), expected="replace", rule=RULE)
    assert (pending(evo), ["budget" in one for one in evo.status().warnings]) == ([], [True])
    await report(evo, range(30), "ordinary")
    assert (pending(evo), evo.status().warnings) == ([(RULE, None)], [])


async def test_an_agent_that_was_built_for_one_customer_never_sees_anothers_task(coevo_engine):
    evo, desks = coevo_engine(policy=FREE, model=writer()), [Desk() for _ in range(6)]
    for at, own in enumerate(desks):
        with tagged(scope=at, type="t"):
            turn = await evo.bind({"desk": own}, repeatable=True).begin(Task(text="cracked lamp"))
        await evo.feedback(await turn.solve(), by="customer", expected="replace")
        await evo.settle()
    assert [{scope for scope, _ in own.prompts} for own in desks] == [{str(at)} for at in range(6)]
    assert (pending(evo), evo.status().waiting) == ([(WRITTEN, None)], 0)


async def test_the_hook_can_share_only_lessons_from_several_scopes(coevo_engine):
    class Leaky:
        @hookimpl
        async def coevo_share_insights(self, ctx, scopes):
            past = await scopes.episodes()
            ctx.state.set("seen", [one.task.text for one in past])
            assert ctx.state.get("seen") is None
            origin = Origin(episodes=tuple(one.id for one in past))
            kind = "example" if len(past) > 1 else "lesson"
            return [Insight(kind=kind, text="Carry lamps upright in vans.", origin=origin)]

    evo = coevo_engine({"a": Clerk()}, plugins=[Leaky()], policy="none", may_fail=True)
    for scope in "xy":
        await teach(evo, "secret", scope=scope, score=0)
    assert (evo.insights(retired=True), len(reasons(evo, "refused")), reasons(evo, "failure")) == ([], 2, [])


async def on_trial(make):
    evo = make({"a": (clerk := Clerk())}, policy=FREE, model=None, plugins=[Changes(lesson(RULE, "a", status="trial"))])
    await teach(evo, "start", score=1)

    async def rate(scope, harms):
        episode = await evo.solve("task", type="t", scope=scope)
        shown = bool(clerk.briefing.lessons)
        await evo.feedback(episode, by="customer", score=shown != harms)
        return shown

    return evo, rate


@pytest.mark.usefixtures("both_databases")
@pytest.mark.parametrize("in_one_go", [False, True])
@pytest.mark.slow
async def test_one_scopes_ratings_switch_a_shared_lesson_off_for_that_scope_only(coevo_engine, in_one_go):
    evo, rate = await on_trial(coevo_engine)
    for _ in range(30):
        await rate("ann", harms=True)
        in_one_go or await evo.settle()
    await evo.settle()
    seen = {scope: [await rate(scope, harms=False) for _ in range(12)] for scope in ("ann", "bob")}
    assert (any(seen["ann"]), any(seen["bob"]), evo.insights("lesson")[0].status) == (False, True, "trial")
    assert any("switched off" in one and "'ann'" in one for one in evo.status().warnings)


@pytest.mark.parametrize(("harms", "status"), [(True, "retired"), (False, "proven")])
@pytest.mark.slow
async def test_many_scopes_ratings_decide_it_for_all(coevo_engine, harms, status):
    evo, rate = await on_trial(coevo_engine)
    for number in range(36):
        await rate(f"c{number % 9}", harms)
        await evo.settle()
    assert evo.insights("lesson", retired=True)[0].status == status
