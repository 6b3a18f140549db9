import re

import pytest

from coevo_plugins import Reply
from coevo_plugins.streams.agents import ModelAgent
from rule_support import COLOUR, FREE, HEAVY, asked_about, parcel, small, work, writer
from support import reasons, teach


def engine(coevo_engine, chat=small, **options):
    return coevo_engine(ModelAgent("a", chat, chat), **{"model": writer(), "policy": FREE, **options})


def checks(evo):
    return [one.check for book in evo.rulebooks() for one in book.worked_examples]


@pytest.mark.slow
async def test_rules_are_ordered_and_shown_applied_and_the_caller_gets_a_bare_label(coevo_engine):
    evo = engine(coevo_engine, policy="adaptive")
    episodes = await work(evo, range(48))
    assert [one.text for one in evo.rulebooks()[0].rules] == [HEAVY, COLOUR]
    assert checks(evo) == [
        f"Parcel: red heavy. Is the parcel heavy? Yes. So: {HEAVY}",
        f"Parcel: red. Is the parcel heavy? No. Is the parcel red? Yes. So: {COLOUR}",
        "Parcel: blue. Is the parcel heavy? No. Is the parcel red? No. So no rule applies.",
    ]
    assert [one.answer for one in episodes[-12:]] == [parcel(number)[1] for number in range(36, 48)]
    assert len({one.attempts[0].insights for one in episodes[-12:]}) == 1
    assert evo.usage()["learning"].calls <= 24


@pytest.mark.slow
async def test_a_correction_shows_that_no_rule_applies_where_the_agent_never_gets_that_right(coevo_engine):
    def eager(messages):
        reply = small(messages)
        return reply if "no rule applies" in str(messages) else Reply(text=reply.text.replace("post", "van"))

    await work(evo := engine(coevo_engine, eager), range(30))
    assert checks(evo)[-1].endswith("So no rule applies.")


@pytest.mark.slow
async def test_worked_examples_that_dont_help_are_never_accepted_and_are_tried_ever_less_often(coevo_engine):
    model = writer()
    evo = coevo_engine(ModelAgent("a", lambda messages: Reply(text="post"), small), model=model, policy=FREE)
    await work(evo, range(40))
    assert evo.insights(status="proven") == []
    assert [one.data["outcome"] for one in evo.events("verdict")] == ["continue", "reject", "reject"]


@pytest.mark.slow
async def test_an_agent_that_follows_its_rules_costs_no_worked_examples(coevo_engine):
    def able(messages):
        return Reply(text=parcel(int(messages[-1]["content"].split()[-1]))[1] if HEAVY in str(messages) else "post")

    evo = coevo_engine(ModelAgent("a", able, able), model=(model := writer()), policy=FREE)
    await work(evo, range(30))
    assert (checks(evo), model.calls) == ([], [])


@pytest.mark.slow
async def test_a_plain_function_is_never_shown_a_check_but_its_rules_are_still_ordered(coevo_engine):
    def function(task, briefing):
        assert not briefing.has_checks
        return small([{"content": f"parcel red? {briefing.system()}"}, {"content": task.text}]).text.split()[-1]

    evo = coevo_engine({"a": function}, model=writer(), policy=FREE, repeatable=True)
    episodes = await work(evo, range(28))
    assert (checks(evo), [one.text for one in evo.rulebooks()[0].rules]) == ([], [HEAVY, COLOUR])
    assert all(one.score == 1 for one in episodes[-8:])


@pytest.mark.slow
async def test_a_reply_that_is_cut_off_in_its_check_is_asked_for_again_without_checks(coevo_engine):
    def capped(messages):
        reply = small(messages)
        return Reply(text="<check>I looked at") if "long" in messages[-1]["content"] and "<" in reply.text else reply

    evo = engine(coevo_engine, capped)
    await work(evo, range(20))
    episode = await evo.solve("a long parcel", type="t")
    assert (bool(checks(evo)), episode.answer, episode.usage.calls) == (True, "post", 2)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["retired", "forgotten"])
async def test_worked_examples_go_with_any_of_their_rules(coevo_engine, how):
    evo = engine(coevo_engine)
    await work(evo, range(20))
    rule = evo.rulebooks()[0].rules[1]
    assert checks(evo)
    evo.retire_insight(rule.id) if how == "retired" else evo.forget(rule.origin.episodes[0])
    episode = await evo.solve("a red parcel", type="t")
    assert [one for one in evo.explain(episode).prompts[0].briefing.examples if one.check] == []


@pytest.mark.slow
async def test_proven_worked_examples_go_on_trial_again_if_live_scores_fall(coevo_engine):
    await work(evo := engine(coevo_engine), range(40))
    assert {one.status for one in evo.rulebooks()[0].worked_examples} == {"proven"}
    for number in range(8):
        await teach(evo, f"a green parcel, number {number}", score=0)
    assert any("so its trial starts again" in reason for reason in reasons(evo, "verdict"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "reply",
    ["Sure!", {"question": "Is it a parcel?"}, lambda messages: {"question": f"Over 25? {asked_about(messages)}"}],
    ids=["none", "the same for two rules", "a sample's figure"],
)
async def test_a_writer_that_gives_no_usable_questions_gives_no_examples(coevo_engine, reply):
    await work(evo := engine(coevo_engine, model=writer(**{"yes-or-no question": reply})), range(14))
    assert (checks(evo), any("didn't give a question" in note for note in reasons(evo, "note"))) == ([], True)


@pytest.mark.slow
async def test_one_fixed_task_is_not_enough_to_replace_retrieval(coevo_engine):
    def lucky(messages):
        return small(messages) if messages[-1]["content"].endswith("number 5") else Reply(text="post")

    await work(evo := engine(coevo_engine, lucky), range(14))
    assert {one.data["outcome"] for one in evo.events("verdict")} - {"reject"} == {"continue"}


@pytest.mark.slow
async def test_no_second_set_is_written_while_one_waits_for_approval(coevo_engine):
    evo = engine(coevo_engine)
    await work(evo, range(3))
    evo.review()
    await work(evo, range(3, 40))
    assert len([one for one in evo.insights(status="pending") if one.check]) == 3


@pytest.mark.slow
async def test_retention_keeps_worked_examples(coevo_engine):
    evo = engine(coevo_engine, retention=20)
    await work(evo, range(70))
    assert (len(checks(evo)), bool(evo.events("trimmed"))) == (3, True)
    assert min(one.origin.number for one in evo.rulebooks()[0].worked_examples) < 20


@pytest.mark.slow
async def test_a_writers_wrong_order_is_overruled_by_clashes(coevo_engine):
    def backwards(messages):
        return {"order": [int(re.search(rf'(\d+)\. "{COLOUR}', messages[-1]["content"])[1])]}

    await work(evo := engine(coevo_engine, model=writer(**{"overrides the others": backwards})), range(60))
    assert [one.text for one in evo.rulebooks()[0].rules] == [HEAVY, COLOUR]


@pytest.mark.slow
async def test_comments_that_staff_repeat_become_rules_within_the_default_budget(coevo_engine):
    evo, scores = engine(coevo_engine, model=(model := writer()), policy="adaptive"), []
    for text, right, comment in map(parcel, range(48)):
        episode = await evo.solve(text, type="t")
        scores.append(episode.answer == right)
        await evo.feedback(episode, expected=right, comment=None if scores[-1] else comment, by="staff")
        await evo.settle()
    assert [(one.text, one.status) for one in evo.rulebooks()[0].rules] == [(HEAVY, "proven"), (COLOUR, "proven")]
    assert all(scores[-12:])
    assert "got these tasks wrong" not in str(model.calls), "no model has to work out what staff have said"


@pytest.mark.slow
async def test_more_than_eight_rules_each_get_a_worked_example(coevo_engine):
    rules = {f"bay{n}": f"Goods of kind k{n} go to bay{n}." for n in range(11)}

    def sorter(messages):
        kind = re.search(r"k(\d+)", messages[-1]["content"])[1]
        return Reply(text=f"bay{kind}" if f"So: {rules[f'bay{kind}']}" in str(messages) else "unknown")

    def questions(messages):
        return {"question": asked_about(messages).split(" go ")[0] + "?"}

    model = writer(**{"yes-or-no question": questions, "note briefly": "", "overrides the others": {"order": []}})
    evo = engine(coevo_engine, sorter, model=model)
    for number in range(44):
        episode, right = await evo.solve(f"kind k{number % 11} lot {number}", type="t"), f"bay{number % 11}"
        await evo.feedback(episode, expected=right, rule=None if episode.answer == right else rules[right])
        await evo.settle()
    assert {check.split("So: ")[1] for check in checks(evo)} == set(rules.values())


@pytest.mark.slow
async def test_a_writer_that_mixes_up_the_tasks_is_asked_about_one_at_a_time(coevo_engine):
    def facts(messages):
        tasks = re.findall(r'^(\d+)\. "a .* parcel, number (\d+)', messages[-1]["content"], re.M)
        return "\n".join(f"{at}. Number {tasks[0][1]}." for at, _ in tasks)

    evo = engine(coevo_engine, model=writer(**{"note briefly": facts}))
    await work(evo, range(24))
    examples = evo.rulebooks()[0].worked_examples
    assert len(examples) > 1
    assert all(one.check.startswith(f"Number {one.text.split()[-1]}.") for one in examples)


@pytest.mark.slow
async def test_a_rules_answer_with_a_reason_after_it_is_not_shown_as_one_that_no_rule_decides(coevo_engine):
    def chatty(messages):
        return Reply(text="van. It is light.") if "blue parcel" in messages[-1]["content"] else small(messages)

    evo = engine(coevo_engine, chatty)
    for text, right, rule in map(parcel, range(24)):
        episode = await evo.solve(text, type="t")
        given = {"score": 1} if rule is None else {"expected": right, "rule": rule if episode.answer != right else None}
        await evo.feedback(episode, **given)
        await evo.settle()
    assert checks(evo)
    assert not any("no rule applies" in one for one in checks(evo))
