import re

import pytest

from coevo_plugins import Budget, Reply
from coevo_plugins.policies.rules import order
from coevo_plugins.streams.agents import ModelAgent
from rule_support import COLOUR, FREE, HEAVY, parcel, small, work, writer
from support import reasons, teach


def engine(coevo_engine, chat=small, **options):
    return coevo_engine(ModelAgent("a", chat, chat), **{"model": writer(), "policy": FREE, **options})


def checks(evo):
    return [one.check for book in evo.rulebooks() for one in book.worked_examples]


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


async def test_a_correction_shows_that_no_rule_applies_where_the_agent_never_gets_that_right(coevo_engine):
    def eager(messages):
        reply = small(messages)
        return reply if "no rule applies" in str(messages) else Reply(text=reply.text.replace("post", "van"))

    await work(evo := engine(coevo_engine, eager), range(30))
    assert checks(evo)[-1].endswith("So no rule applies.")


async def test_worked_examples_that_dont_help_are_never_shown_and_tried_ever_less_often(coevo_engine):
    model = writer()
    evo = coevo_engine(ModelAgent("a", lambda messages: Reply(text="post"), small), model=model, policy=FREE)
    await work(evo, range(40))
    assert (checks(evo), [one.text for one in evo.rulebooks()[0].rules]) == ([], [HEAVY, COLOUR])
    assert 2 <= sum("didn't help a" in note for note in reasons(evo, "note")) <= 3


async def test_an_agent_that_follows_its_rules_costs_no_worked_examples(coevo_engine):
    def able(messages):
        return Reply(text=parcel(int(messages[-1]["content"].split()[-1]))[1] if HEAVY in str(messages) else "post")

    evo = coevo_engine(ModelAgent("a", able, able), model=(model := writer()), policy=FREE)
    await work(evo, range(30))
    assert (checks(evo), [call for call in model.calls if "Old rule" not in str(call)]) == ([], [])


async def test_a_plain_function_is_never_shown_a_check_but_its_rules_are_still_ordered(coevo_engine):
    def function(task, briefing):
        assert not briefing.has_checks
        return small([{"content": f"parcel red? {briefing.system()}"}, {"content": task.text}]).text.split()[-1]

    evo = coevo_engine({"a": function}, model=writer(), policy=FREE, repeatable=True)
    episodes = await work(evo, range(28))
    assert (checks(evo), [one.text for one in evo.rulebooks()[0].rules]) == ([], [HEAVY, COLOUR])
    assert all(one.score == 1 for one in episodes[-8:])


async def test_a_reply_that_is_cut_off_in_its_check_is_asked_for_again_without_checks(coevo_engine):
    def capped(messages):
        reply = small(messages)
        return Reply(text="<check>I looked at") if "long" in messages[-1]["content"] and "<" in reply.text else reply

    evo = engine(coevo_engine, capped)
    await work(evo, range(20))
    episode = await evo.solve("a long parcel", type="t")
    assert (bool(checks(evo)), episode.answer, episode.usage.calls) == (True, "post", 2)


@pytest.mark.parametrize("how", ["retired", "forgotten"])
async def test_worked_examples_go_with_any_of_their_rules(coevo_engine, how):
    evo = engine(coevo_engine)
    await work(evo, range(20))
    rule = evo.rulebooks()[0].rules[1]
    assert checks(evo)
    evo.retire_insight(rule.id) if how == "retired" else evo.forget(rule.origin.episodes[0])
    episode = await evo.solve("a red parcel", type="t")
    assert [one for one in evo.explain(episode).prompts[0].briefing.examples if one.check] == []


async def test_worked_examples_are_taken_back_if_live_scores_fall(coevo_engine):
    evo = engine(coevo_engine)
    for number in range(40):
        await work(evo, [number])
        if checks(evo):
            break
    for number in range(13):
        await teach(evo, f"a green parcel, number {number}", score=0)
    assert checks(evo) == []
    assert any("to 0.00 with it" in reason for reason in reasons(evo, "insight_updated"))


async def test_a_writer_that_gives_no_questions_gives_no_examples(coevo_engine):
    evo = coevo_engine(ModelAgent("a", small, small), model=writer(**{"yes-or-no question": "Sure!"}), policy=FREE)
    await work(evo, range(14))
    assert (checks(evo), any("didn't give a question" in note for note in reasons(evo, "note"))) == ([], True)


async def test_a_writer_that_copies_the_prompts_examples_is_asked_again_without_them(coevo_engine):
    usual = writer()

    def copying(messages):
        if "Is the deposit unpaid?" in messages[-1]["content"]:  # as SmolLM3-3B wrote it
            return "1. Over 12 people, and a stage is needed?\n2. Is the deposit unpaid?"
        return usual(messages)

    await work(evo := engine(coevo_engine, model=copying), range(14))
    assert checks(evo)[1] == f"Parcel: red. Is the parcel heavy? No. Is the parcel red? Yes. So: {COLOUR}"


async def test_one_question_for_two_rules_gives_no_examples(coevo_engine):
    real = "\n".join(f'{at}. "Is the task mentioning a preferred city and a specific date?"' for at in (1, 2))
    evo = engine(coevo_engine, model=writer(**{"yes-or-no question": real}))  # as SmolLM3-3B wrote it
    await work(evo, range(14))
    assert (checks(evo), any("didn't give a question" in note for note in reasons(evo, "note"))) == ([], True)


async def cut_off_in_its_test(coevo_engine):
    """The writer's notes are unsound at first, and asking again uses the calls that were meant for the test."""

    def notes(messages):
        return "\n".join(f"{at}. Parcel 777." for at in range(1, 9))

    policy = FREE.model_copy(update={"budget": Budget(extra_calls=0.5)})
    evo = engine(coevo_engine, model=(model := writer(**{"note briefly": notes})), policy=policy)
    for number in range(40):
        await work(evo, [number])
        if any("note briefly" in str(call) for call in model.calls):
            break
    assert (checks(evo), "Is the parcel heavy?" in stored_state(evo)) == ([], True)
    return evo, model, number + 1


def stored_state(evo):
    return str([entry.value for entry in evo._core.knowledge.state("tuning", None).values()])


async def test_a_test_that_ran_out_of_budget_goes_on_later_and_nothing_is_written_again(coevo_engine):
    evo, model, done = await cut_off_in_its_test(coevo_engine)
    written = len(model.calls)
    await work(evo, range(done, done + 14))
    assert (len(checks(evo)), len(model.calls), "heavy" in stored_state(evo)) == (3, written, False)
    assert not any("didn't help" in note for note in reasons(evo, "note"))
    assert evo.usage()["learning"].calls <= (done + 14) / 2


@pytest.mark.parametrize("how", ["forgotten", "revised", "retired"])
async def test_worked_examples_that_wait_for_budget_go_with_what_they_rest_on(coevo_engine, how):
    evo, _, done = await cut_off_in_its_test(coevo_engine)
    draft = evo._core.knowledge.entry("tuning", None, "draft/a/t").value
    unruled = draft["examples"][-1]["origin"]["episodes"][-1]
    if how == "forgotten":
        evo.forget(unruled)
        assert "heavy" not in stored_state(evo)
    elif how == "revised":
        await evo.feedback(unruled, expected="bicycle")
    else:
        evo.retire_insight(draft["order"][1])
    await work(evo, range(done, done + 14))
    assert [one["id"] for one in draft["examples"] if one["id"] in {kept.id for kept in evo.insights()}] == []


async def test_one_fixed_task_is_not_enough_to_replace_retrieval(coevo_engine):
    def lucky(messages):
        return small(messages) if messages[-1]["content"].endswith("number 5") else Reply(text="post")

    evo = engine(coevo_engine, lucky)
    await work(evo, range(14))
    notes = [note for note in reasons(evo, "note") if "didn't help" in note]
    scores = [re.search(r"scored (\d+) without it and (\d+)", note).groups() for note in notes]
    assert (checks(evo), 1 in [int(after) - int(before) for before, after in scores]) == ([], True)


async def test_no_second_set_is_written_while_one_waits_for_approval(coevo_engine):
    evo = engine(coevo_engine)
    await work(evo, range(3))
    evo.review()
    await work(evo, range(3, 40))
    assert len([one for one in evo.insights(status="pending") if one.check]) == 3


async def test_retention_keeps_worked_examples(coevo_engine):
    evo = engine(coevo_engine, retention=20)
    await work(evo, range(70))
    assert (len(checks(evo)), bool(evo.events("trimmed"))) == (3, True)
    assert min(one.origin.number for one in evo.rulebooks()[0].worked_examples) < 20


@pytest.mark.parametrize(("says_so", "tasks"), [(True, 14), (False, 60)])
async def test_a_writers_wrong_order_is_overruled_by_the_rules_words_or_by_clashes(
    coevo_engine, monkeypatch, says_so, tasks
):
    if not says_so:
        monkeypatch.setattr(order, "CLAIMS_TO_WIN", re.compile("no such words"))
    evo = engine(coevo_engine, model=writer(**{"Order the rules": {"order": [1, 2]}}))
    await work(evo, range(tasks))
    assert [one.text for one in evo.rulebooks()[0].rules] == [HEAVY, COLOUR]


async def test_the_writer_is_not_told_that_staff_stand_behind_a_models_rule(coevo_engine):
    evo = engine(coevo_engine)
    (episode,) = await work(evo, [0])
    (staff,) = evo.rulebooks()[0].rules
    models = staff.model_copy(update={"data": {}})
    said = [order._clash(evo.policy, [rule], rule, episode).split(" that")[0] for rule in (staff, models)]
    assert said == ["Staff said", "The right answer suggests"]


async def test_a_writer_that_mixes_up_the_tasks_is_asked_about_one_at_a_time(coevo_engine):
    def facts(messages):
        tasks = re.findall(r'^(\d+)\. "a .* parcel, number (\d+)', messages[-1]["content"], re.M)
        return "\n".join(f"{at}. Number {tasks[0][1]}." for at, _ in tasks)

    evo = engine(coevo_engine, model=writer(**{"note briefly": facts}))
    await work(evo, range(24))
    examples = evo.rulebooks()[0].worked_examples
    assert len(examples) > 1
    assert all(one.check.startswith(f"Number {one.text.split()[-1]}.") for one in examples)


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
