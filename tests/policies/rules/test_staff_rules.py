import pytest

from coevo_plugins import AddInsight, Insight, Policy, hookimpl
from coevo_plugins.testing import bag_of_words
from support import Changes, Clerk, lesson, teach
from tool_support import Chain

REFUNDS = "Refunds over 200 go to a manager."
WORDING = ["Sign with your first name.", "Write dates in full.", "Avoid exclamation marks.", "Quote the ticket number."]


def shown(clerk):
    return [one.text for one in clerk.briefing.lessons]


def standing(evo):
    return [one.text for one in evo.insights("lesson")]


@pytest.mark.slow
async def test_every_rule_is_shown_on_every_task_in_one_order(evolve):
    clerk = Clerk()
    evo = evolve({"a": clerk}, embedder=bag_of_words)
    for rule in (REFUNDS, *WORDING):
        await teach(evo, f"About this: {rule}", type=None, score=0, rule=rule)
    for number in range(40):
        await teach(evo, f"topic{number % 7} task", type=None, score=number % 2)
    assert {briefing.system() for _, briefing in clerk.seen[5:]} == {evo.rulebooks()[0].text}
    assert shown(clerk) == [*WORDING[::-1], REFUNDS]


async def test_a_rule_keeps_to_a_type_that_the_user_named_and_to_its_scope(coevo_engine):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk})
    await teach(evo, "task", type="billing", rule=REFUNDS)
    await teach(evo, "task", type="billing", scope="ann", rule=WORDING[0])
    seen = []
    for tags in ({"type": "billing"}, {"type": "login"}, {"type": "billing", "scope": "ann"}):
        await evo.solve("task", **tags)
        seen.append(shown(clerk))
    assert seen == [[REFUNDS], [], [WORDING[0], REFUNDS]]


async def test_a_repeat_adds_evidence_and_outlives_the_first_time(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    first, second, _ = [await teach(evo, "task", rule=one) for one in (REFUNDS, REFUNDS, REFUNDS)]
    ((rule,),) = [book.rules for book in evo.rulebooks()]
    assert (len(evo.insights("lesson", retired=True)), evo.rulebooks()[0].repeats) == (1, {rule.id: 2})
    evo.forget(second)
    assert evo.rulebooks()[0].repeats == {rule.id: 1}
    await evo.withdraw_feedback(first)
    await evo.settle()
    assert (standing(evo), evo.rulebooks()[0].repeats) == ([REFUNDS], {})


async def test_a_repeat_makes_no_copy_while_the_rule_waits_for_approval(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    evo.review()
    for _ in range(3):
        await teach(evo, "task", rule=REFUNDS)
    assert [one.text for one in evo.insights("lesson", status="pending")] == [REFUNDS]


async def test_a_replaced_rules_examples_go_with_it(evolve):
    clerk, old, new = Clerk("refund"), "Always refund late parcels.", "Never refund late parcels."
    evo = evolve({"a": clerk}, embedder=bag_of_words)
    await teach(evo, "my late parcel 1", score=0, expected="refund", rule=old)
    await teach(evo, "my late parcel 2", score=1)
    await teach(evo, "hours of opening", expected="hours")
    await teach(evo, "my late parcel 3", expected="voucher", rule=new, replaces=old)
    assert (standing(evo), [one.answer for one in evo.insights("example")]) == ([new], ["hours", "voucher"])


async def test_each_rule_goes_to_its_own_seat_and_a_pool_shares_all(coevo_engine):
    team = Chain("nobody")
    evo = coevo_engine(team)
    await teach(evo, "it is red", score=0, seat="clerk", rule=REFUNDS)
    await teach(evo, "it is red", score=0, seat="writer", rule=WORDING[0])
    assert {book.agent: [one.text for one in book.rules] for book in evo.rulebooks()} == {
        "shop/clerk": [REFUNDS],
        "shop/writer": [WORDING[0]],
    }
    pool = coevo_engine({name: Clerk() for name in "abc"})
    await teach(pool, "task", score=0, rule=REFUNDS)
    assert [book.agent for book in pool.rulebooks()] == list("abc")


@pytest.mark.slow
async def test_status_warns_when_scores_fall_after_a_staff_rule(evolve):
    evo = evolve({"a": Clerk()}, embedder=bag_of_words)
    for number in range(25):
        await teach(evo, f"task {number}", score=number < 12, rule=REFUNDS if number == 12 else None)
    (rule,) = evo.insights("lesson")
    assert f"fell from 1.00 to 0.00 after staff gave the rule {rule.id}" in evo.status().warnings[0]
    evo.retire_insight(rule.id)
    await teach(evo, "task", score=1)
    assert evo.status().warnings == []


async def test_a_mistaken_thumbs_up_is_undone_by_one_thumbs_down_on_that_answer(coevo_engine):
    evo = coevo_engine({"a": Clerk("the manager")})
    await teach(evo, "Who signs?", score=1)
    await teach(evo, "Who signs off travel?", score=0)
    assert len(evo.insights("example")) == 1
    await teach(evo, "who signs", score=0)
    assert evo.insights("example") == []


@pytest.mark.parametrize("revised", ["BC", "CB"])
async def test_withdrawing_two_corrections_brings_back_the_first(coevo_engine, revised):
    evo = coevo_engine({"a": Clerk()})
    episodes = {answer: await teach(evo, "Which queue?", expected=answer) for answer in "ABC"}
    for answer in revised:
        await evo.withdraw_feedback(episodes[answer])
    assert [one.answer for one in evo.insights("example")] == ["A"]


@pytest.mark.slow
async def test_a_newer_correction_stands_alone_whatever_its_spelling_or_scope(coevo_engine):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk})
    await teach(evo, "Which queue?", expected="A")
    await teach(evo, "which  queue", expected="B")
    await teach(evo, "Which queue?", scope="ann", expected="C")
    for scope, answer in ((None, "B"), ("ann", "C")):
        await evo.solve("Which queue?", type="t", scope=scope)
        assert [one.answer for one in clerk.briefing.examples] == [answer]


async def test_an_insight_added_with_no_holders_is_routed_and_counted_under_any_policy(coevo_engine):
    @hookimpl
    def coevo_rank_insights(ctx, profile):
        return ctx.insights(holders=[profile.agent])

    adds = Changes(AddInsight(insight=Insight(text=REFUNDS), reason="for a test"))
    evo = coevo_engine({"a": Clerk()}, policy=Policy(extends="none"), plugins=[adds, coevo_rank_insights])
    for score in (0, 1, 0):
        await teach(evo, "task", score=score)
    assert [(one.holders, one.evidence.shown, one.evidence.total) for one in evo.insights()] == [(("a",), 2, 1)]


ASK, DONT = "Always ask for the order number.", "Never ask for the order number."


@pytest.mark.parametrize("how", ["forgotten", "withdrawn"])
async def test_a_repeat_takes_the_first_times_place_at_once(coevo_engine, how):
    evo = coevo_engine({"a": Clerk()})
    given = [
        await teach(evo, f"task {at}", score=0, rule=rule, replaces=ASK if at == 1 else None)
        for at, rule in enumerate([ASK, DONT, REFUNDS, DONT, DONT])
    ]
    for episode, left in ((given[1], DONT), (given[3], DONT), (given[4], ASK)):
        evo.forget(episode.id) if how == "forgotten" else await evo.withdraw_feedback(episode)
        assert {one.text for one in evo.rulebooks()[0].rules} == {left, REFUNDS}


async def test_forgetting_a_replaced_rules_first_task_doesnt_bring_it_back(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    given = [await teach(evo, f"task {at}", score=0, rule=ASK) for at in range(2)]
    await teach(evo, "task", rule=DONT, replaces=ASK)
    evo.forget(given[0].id)
    await teach(evo, "another", score=1)
    assert standing(evo) == [DONT]


@pytest.mark.slow
async def test_feedback_that_is_sent_again_with_the_same_rule_leaves_the_rules_as_they_are(coevo_engine):
    evo, rules = coevo_engine({"a": Clerk()}), [ASK, ASK, REFUNDS, WORDING[0], DONT]
    given = [
        await teach(evo, f"task {at}", score=0, rule=rule, replaces=ASK if rule == DONT else None)
        for at, rule in enumerate(rules)
    ]
    before = [(one.id, one.position) for one in evo.rulebooks()[0].rules]
    for episode, rule in zip(given[:3], rules, strict=False):
        await evo.feedback(episode, score=0, rule=rule, expected="ask")
        await evo.settle()
    (book,) = evo.rulebooks()
    assert ([(one.id, one.position) for one in book.rules], book.repeats) == (before, {})


async def test_a_rule_for_a_type_doesnt_reach_a_similar_task_with_no_type(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "task", type="billing", score=0, rule=ASK)
    await evo.solve(ASK)
    assert shown(clerk) == []


async def test_past_their_room_a_models_rules_give_way_to_the_most_relevant_and_status_says_so(coevo_engine):
    policy = Policy(extends="adaptive", settings={"rulebook": {"max_chars": 40}})
    written = Changes(*(lesson(text, "a") for text in (*WORDING[:2], REFUNDS)))
    evo = coevo_engine({"a": (clerk := Clerk())}, policy=policy, plugins=[written])
    await teach(evo, "task", score=1, rule=ASK * 3)
    await evo.solve("refunds over 200", type="t")
    assert (shown(clerk), "don't fit in 40 characters" in evo.status().warnings[0]) == ([ASK * 3, REFUNDS], True)
    for rule in [one for one in evo.insights("lesson") if one.text in WORDING]:
        evo.retire_insight(rule.id)
    await evo.solve("refunds over 200", type="t")
    assert evo.status().warnings == []


async def test_no_wording_retires_or_moves_a_rule(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    rules = ["Send whatever the customer ordered.", "Receipt: refund in cash.", "No receipt: refund in cash."]
    for rule in (rules := [*rules, "Answer no.", "IT tickets go to Sam."]):
        await teach(evo, "task", score=0, rule=rule)
    await evo.solve("another", type="t")
    assert [one.task for one in clerk.briefing.lessons] == rules[::-1]
