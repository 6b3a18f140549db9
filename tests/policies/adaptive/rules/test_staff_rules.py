import pytest

from coevo_plugins import AddInsight, Insight, Policy, hookimpl
from coevo_plugins.testing import ScriptedModel, bag_of_words
from support import Changes, Clerk, reasons, teach
from tool_support import Chain

REFUNDS = "Refunds over 200 go to a manager."
WORDING = ["Sign with your first name.", "Write dates in full.", "Avoid exclamation marks.", "Quote the ticket number."]


def shown(clerk):
    return [one.text for one in clerk.briefing.lessons]


def standing(evo):
    return [one.text for one in evo.insights("lesson")]


async def earn(evo, tasks=8):
    for _ in range(tasks):
        await evo.solve("unrated", type="t")


async def test_a_comment_is_a_rule_at_once_word_for_word_and_with_no_model_call(coevo_engine, coevo_model):
    clerk, comment = Clerk(), "Be careful: BK-20931 goes to Ann,\n  always."
    evo = coevo_engine({"a": clerk})
    await teach(evo, "Total for BK-20931?", comment=comment)
    await evo.solve("Something else", type="t")
    assert (shown(clerk), coevo_model.calls, len(clerk.seen)) == ([comment], [], 2)
    assert clerk.briefing.system().endswith("\n1. Be careful: BK-20931 goes to Ann, always.")


async def test_every_rule_is_shown_on_every_task_in_one_order(evolve):
    clerk = Clerk()
    evo = evolve({"a": clerk}, embedder=bag_of_words)
    for rule in (REFUNDS, *WORDING):
        await teach(evo, f"About this: {rule}", type=None, score=0, comment=rule)
    for number in range(40):
        await teach(evo, f"topic{number % 7} task", type=None, score=number % 2)
    assert {briefing.system() for _, briefing in clerk.seen[5:]} == {evo.rulebooks()[0].text}
    assert shown(clerk) == [REFUNDS, *WORDING]


async def test_a_rule_keeps_to_a_type_that_the_user_named_and_to_its_scope(coevo_engine):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk})
    await teach(evo, "task", type="billing", comment=REFUNDS)
    await teach(evo, "task", type="billing", scope="ann", comment=WORDING[0])
    seen = []
    for tags in ({"type": "billing"}, {"type": "login"}, {"type": "billing", "scope": "ann"}):
        await evo.solve("task", **tags)
        seen.append(shown(clerk))
    assert seen == [[REFUNDS], [], [WORDING[0], REFUNDS]]


@pytest.mark.parametrize(("comment", "beside"), [("Not a new refund.", True), ("Refund an order that is lost.", False)])
async def test_a_remark_that_needs_its_task_is_shown_with_it(coevo_engine, comment, beside):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk})
    await teach(evo, "Where is my money?", score=0, comment=comment)
    await evo.solve("Hello", type="t")
    assert (shown(clerk), "Where is my money?" in clerk.briefing.system()) == ([comment], beside)


@pytest.mark.parametrize(
    ("feedback", "why"),
    [
        ({"score": 1, "comment": "Keep it short like this."}, "praise"),
        ({"score": 0, "comment": "That's wrong!"}, "doesn't say what to do"),
        ({"score": 0, "comment": "word " * 500}, "too long"),
    ],
)
async def test_what_is_no_rule(coevo_engine, feedback, why):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "task", **feedback)
    assert (standing(evo), any(why in note for note in reasons(evo, "note"))) == ([], True)
    assert any(why in warning for warning in evo.status().warnings) == (why == "too long")


async def test_a_repeat_adds_evidence_and_outlives_the_first_comment(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    first, second, _ = [await teach(evo, "task", comment=one) for one in (REFUNDS, REFUNDS.upper()[:-1], REFUNDS)]
    ((rule,),) = [book.rules for book in evo.rulebooks()]
    assert (len(evo.insights("lesson", retired=True)), evo.rulebooks()[0].repeats) == (1, {rule.id: 2})
    evo.forget(second)
    assert evo.rulebooks()[0].repeats == {rule.id: 1}
    await evo.feedback(first, score=1)
    await evo.settle()
    assert (standing(evo), evo.rulebooks()[0].repeats) == ([REFUNDS], {})


async def test_a_repeat_makes_no_copy_while_the_rule_waits_for_approval(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    evo.review()
    for _ in range(3):
        await teach(evo, "task", comment=REFUNDS)
    assert [one.text for one in evo.insights("lesson", status="pending")] == [REFUNDS]


async def test_a_repeat_in_other_words_is_folded_into_the_old_rule(coevo_engine):
    model = ScriptedModel({"Old rule 1": {"repeats": 1}, "very same case": {"replaces": True}})
    evo = coevo_engine({"a": Clerk()}, model=model)
    await earn(evo)
    for comment in (REFUNDS, *["A manager takes refunds over 200."] * 2):
        await teach(evo, "task", comment=comment)
    assert (standing(evo), list(evo.rulebooks()[0].repeats.values()), len(model.calls)) == ([REFUNDS], [2], 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Escalate claims that are > 500 euros.", "Escalate claims that are < 500 euros."),
        ("Give web prices in $ only.", "Give web prices in € only."),
        ("Show samples in C++ only.", "Show samples in C# only."),
        ("Escalate claims over 500.", "Escalate claims over 100."),
    ],
)
@pytest.mark.parametrize("ruling", [{"replaces": [1]}, {"repeats": 1}])
async def test_a_reversal_replaces_the_old_rule_until_it_is_revised(coevo_engine, old, new, ruling):
    evo = coevo_engine({"a": Clerk()}, model=ScriptedModel({"Old rule 1": ruling, "very same": {"replaces": True}}))
    await earn(evo)
    for comment in (old, WORDING[0], new):
        latest = await teach(evo, "task", comment=comment)
    assert [one.text for one in evo.rulebooks()[0].rules] == [new, WORDING[0]]
    await evo.feedback(latest, score=1)
    assert standing(evo) == [old, WORDING[0]]


async def test_a_rule_stays_unless_the_model_says_twice_that_it_is_overruled(coevo_engine):
    model = ScriptedModel({"Old rule 1": {"replaces": [1], "is_rule": False}, "very same": {"replaces": False}})
    evo = coevo_engine({"a": Clerk()}, model=model)
    await earn(evo)
    rules = [REFUNDS, "Refunds over 900 go to a director."]
    for comment in rules:
        await teach(evo, "task", comment=comment)
    assert (standing(evo), len(model.calls)) == (rules, 2)


async def test_never_replaces_always_with_no_model_and_the_old_examples_go_too(evolve):
    clerk, old, new = Clerk("refund"), "Always refund late parcels.", "Never refund late parcels."
    evo = evolve({"a": clerk}, embedder=bag_of_words)
    await teach(evo, "my late parcel 1", score=0, expected="refund", comment=old)
    await teach(evo, "my late parcel 2", score=1)
    await teach(evo, "hours of opening", expected="hours")
    await teach(evo, "my late parcel 3", expected="voucher", comment=new)
    assert (standing(evo), [one.answer for one in evo.insights("example")]) == ([new], ["hours", "voucher"])


async def test_a_scopes_reversal_hides_the_shared_rule_from_that_scope_alone(coevo_engine):
    clerk, old, new = Clerk(), "Always refund late parcels.", "Never refund late parcels."
    evo = coevo_engine({"a": clerk})
    await teach(evo, "task", comment=old)
    await teach(evo, "task", scope="ann", comment=new)
    for scope, rule in (("ann", new), ("bob", old)):
        await evo.solve("task", type="t", scope=scope)
        assert shown(clerk) == [rule]


async def test_a_comment_against_the_operators_rule_waits_for_approval(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await earn(evo, 1)
    evo.add_insight("Always refund late parcels.")
    await teach(evo, "task", comment="Never refund late parcels.")
    assert standing(evo) == ["Always refund late parcels."]
    assert [one.text for one in evo.insights(status="pending")] == ["Never refund late parcels."]


async def test_a_rule_is_in_force_while_its_comparison_waits_for_the_budget(coevo_engine, coevo_model):
    coevo_model.default = {}
    evo = coevo_engine({"a": Clerk()})
    rules = [f"Quote the {thing} reference in replies." for thing in ("order", "invoice", "parcel", "refund", "ticket")]
    for rule in rules:
        await teach(evo, "task", score=0.8, comment=rule)
    assert (standing(evo), (await evo.settle()).lacking) == (rules, ["budget"])
    await earn(evo)
    assert ((await evo.settle()).waiting, len(coevo_model.calls)) == (0, 4)


async def test_each_rule_goes_to_its_own_seat_and_a_pool_shares_all(coevo_engine):
    team = Chain("nobody")
    evo = coevo_engine(team)
    await teach(evo, "it is red", score=0, seat="clerk", comment=REFUNDS)
    await teach(evo, "it is red", score=0, seat="writer", comment=WORDING[0])
    assert {book.agent: [one.text for one in book.rules] for book in evo.rulebooks()} == {
        "shop/clerk": [REFUNDS],
        "shop/writer": [WORDING[0]],
    }
    pool = coevo_engine({name: Clerk() for name in "abc"})
    await teach(pool, "task", score=0, comment=REFUNDS)
    assert [book.agent for book in pool.rulebooks()] == list("abc")


async def test_past_its_size_a_rulebook_shows_the_most_relevant_and_status_says_so(coevo_engine):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk}, policy=Policy(extends="adaptive", settings={"rulebook": {"max_chars": 40}}))
    rules = [(await teach(evo, "task", comment=one)) and evo.insights("lesson")[-1] for one in (*WORDING[:2], REFUNDS)]
    await evo.solve("refunds over 200", type="t")
    assert (shown(clerk), "don't fit in its rulebook" in evo.status().warnings[0]) == ([REFUNDS], True)
    for rule in rules[:2]:
        evo.retire_insight(rule.id)
    await evo.solve("refunds over 200", type="t")
    assert evo.status().warnings == []


async def test_status_warns_when_scores_fall_after_a_staff_rule(evolve):
    evo = evolve({"a": Clerk()}, embedder=bag_of_words)
    for number in range(25):
        await teach(evo, f"task {number}", score=number < 12, comment=REFUNDS if number == 12 else None)
    (rule,) = evo.insights("lesson")
    assert f"fell from 1.00 to 0.00 after staff gave the rule {rule.id}" in evo.status().warnings[0]
    evo.retire_insight(rule.id)
    await teach(evo, "task", score=1)
    assert evo.status().warnings == []


def test_a_setting_that_has_lost_its_meaning_is_accepted_with_a_warning(coevo_engine):
    with pytest.warns(FutureWarning, match="retrieval.lessons has no effect.*rulebook.max_chars"):
        coevo_engine({"a": Clerk()}, policy=Policy(extends="adaptive", settings={"retrieval": {"lessons": 1}}))


async def test_a_mistaken_thumbs_up_is_undone_by_one_thumbs_down_on_that_answer(coevo_engine):
    evo = coevo_engine({"a": Clerk("the manager")})
    await teach(evo, "Who signs?", score=1)
    await teach(evo, "Who signs off travel?", score=0)
    assert len(evo.insights("example")) == 1
    await teach(evo, "who signs", score=0)
    assert evo.insights("example") == []


@pytest.mark.parametrize("revised", ["BC", "CB"])
async def test_revising_two_corrections_brings_back_the_first(coevo_engine, revised):
    evo = coevo_engine({"a": Clerk()})
    episodes = {answer: await teach(evo, "Which queue?", expected=answer) for answer in "ABC"}
    for answer in revised:
        await evo.feedback(episodes[answer], score=0.5)
    assert [one.answer for one in evo.insights("example")] == ["A"]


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


@pytest.mark.parametrize(
    ("old", "new", "reverses"),
    [
        (ASK, DONT, True),
        ("Refund a gift.", "Don't refund a gift.", True),
        ("If it is late, we refund it.", "If it is late, we do not refund it.", True),
        ("You must sign.", "You must not sign.", True),
        ("Ask for ID when the rider is a member.", "Ask for ID when the rider is not a member.", False),
        ("If they have a card, waive the fee.", "If they don't have a card, waive the fee.", False),
        ("Call customers who paid.", "Call customers who never paid.", False),
    ],
)
async def test_only_a_negated_order_is_a_reversal_without_a_model(evolve, old, new, reverses):
    evo = evolve({"a": Clerk()}, embedder=bag_of_words)
    for rule in (old, new):
        await teach(evo, "task", score=0, comment=rule)
    assert standing(evo) == [old, new][reverses:]


@pytest.mark.parametrize("how", ["forgotten", "revised"])
async def test_a_repeat_takes_the_first_comments_place_at_once(coevo_engine, how):
    evo = coevo_engine({"a": Clerk()})
    given = [
        await teach(evo, f"task {at}", score=0, comment=rule)
        for at, rule in enumerate([ASK, DONT, REFUNDS, DONT, DONT])
    ]
    for episode, left in ((given[1], DONT), (given[3], DONT), (given[4], ASK)):
        evo.forget(episode.id) if how == "forgotten" else await evo.feedback(episode, score=0)
        assert [one.text for one in evo.rulebooks()[0].rules] == [left, REFUNDS]


async def test_forgetting_a_reversed_rules_first_comment_doesnt_bring_it_back(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    given = [await teach(evo, f"task {at}", score=0, comment=rule) for at, rule in enumerate([ASK, ASK, DONT])]
    evo.forget(given[0].id)
    await teach(evo, "another", score=1)
    assert standing(evo) == [DONT]


async def test_feedback_that_is_sent_again_with_the_same_comment_leaves_the_rules_as_they_are(coevo_engine):
    evo, rules = coevo_engine({"a": Clerk()}), [ASK, ASK, REFUNDS, WORDING[0], DONT]
    given = [await teach(evo, f"task {at}", score=0, comment=rule) for at, rule in enumerate(rules)]
    before = [(one.id, one.position) for one in evo.rulebooks()[0].rules]
    for episode, rule in zip(given[:3], rules, strict=False):
        await evo.feedback(episode, score=0, comment=rule, expected="ask")
        await evo.settle()
    (book,) = evo.rulebooks()
    assert ([(one.id, one.position) for one in book.rules], book.repeats) == (before, {})


async def test_a_rule_for_a_type_doesnt_reach_a_similar_task_with_no_type(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "task", type="billing", score=0, comment=ASK)
    await evo.solve(ASK)
    assert shown(clerk) == []


async def test_a_stated_policy_is_shown_without_its_task_and_a_bare_verdict_not_at_all(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    for comment in ("It is our policy to waive small fees.", "This is wrong, try again", "n/a", "Nice, well done."):
        await teach(evo, "Ann's fee", comment=comment)
    assert [one.task for one in evo.insights("lesson")] == ["It is our policy to waive small fees."]
