"""A comment stays with its task."""

import pytest

from coevo_plugins import AddInsight, Insight, hookimpl
from support import Clerk, teach

KETTLE, REMARK = "my kettle arrived cracked", "Kettles are replaced, not refunded."


async def prompt(evo, clerk, text, **tags):
    await evo.solve(text, **tags)
    return clerk.briefing.system()


async def test_staffs_is_shown_beside_its_task_and_only_for_close_tasks(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, KETTLE, type=None, score=0, comment=REMARK, by="staff")
    assert f'On "{KETTLE}": {REMARK}' in await prompt(evo, clerk, "the kettle arrived cracked today")
    assert (await prompt(evo, clerk, "reset password"), evo.insights("lesson")) == ("", [])


async def test_a_plugin_ranks_comments_like_other_insights(coevo_engine):
    @hookimpl
    def coevo_rank_insights(insights):
        return [one for one in insights if one.answer != REMARK]

    evo = coevo_engine({"a": (clerk := Clerk())}, plugins=[coevo_rank_insights])
    for comment in (REMARK, "Ask for a photograph."):
        await teach(evo, KETTLE, type=None, score=0, comment=comment, by="staff")
    await evo.solve(KETTLE)
    assert [one.answer for one in clerk.briefing.comments] == ["Ask for a photograph."]


@pytest.mark.slow
async def test_of_hundreds_a_task_gets_its_own_once_and_within_the_room(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    for number in [*range(120), 7, 7]:
        await evo.feedback(await evo.solve(f"form f{number}"), comment=f"Entry {number}. " + "x" * 200, by="staff")
    await evo.settle()
    system = await prompt(evo, clerk, "form f7")
    assert (system.count("Entry 7. "), len(system) < 1000) == (1, True)


@pytest.mark.parametrize(("own", "other"), [("ann", "bob"), ("ann", None), (None, "bob")])
async def test_it_keeps_to_its_scope(coevo_engine, own, other):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, KETTLE, type=None, scope=own, comment=REMARK, by="staff")
    assert [REMARK in await prompt(evo, clerk, KETTLE, scope=scope) for scope in (own, other)] == [True, False]


@pytest.mark.slow
async def test_an_unsigned_one_waits_then_is_staffs_then_a_rule_if_approved_again(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    episode = await teach(evo, KETTLE, type=None, expected="replace", comment=REMARK)
    assert (await prompt(evo, clerk, KETTLE), clerk.briefing.examples[0].answer) == ("", "replace")
    (waiting,), (warning,) = evo.status().pending, evo.status().warnings
    assert (waiting.answer, "rule=" in warning) == (REMARK, True)

    evo.approve_insight(waiting.id)
    await evo.feedback(episode, expected="exchange")
    await evo.settle()
    assert [REMARK in await prompt(evo, clerk, text) for text in (KETTLE, "reset password")] == [True, False]
    assert (evo.status().pending, evo.status().warnings) == ([], [])

    evo.approve_insight(waiting.id)
    assert [(await prompt(evo, clerk, text)).count(REMARK) for text in (KETTLE, "reset password")] == [1, 1]
    await evo.withdraw_feedback(episode)
    assert evo.insights() == []


@pytest.mark.parametrize("by", [None, "customer"])
@pytest.mark.parametrize("scope", [None, "eve"])
@pytest.mark.parametrize("kind", ["lesson", "comment"])
async def test_no_plugin_puts_one_that_is_not_staffs_in_a_prompt(coevo_engine, by, scope, kind):
    @hookimpl
    def coevo_periodic(episode):
        copy = Insight(kind=kind, text=episode.comment if kind == "lesson" else KETTLE, output=episode.comment)
        return [AddInsight(insight=copy, reason="test")]

    evo = coevo_engine({"a": (clerk := Clerk())}, plugins=[coevo_periodic])
    await teach(evo, KETTLE, type=None, scope=scope, score=0, comment="Refund!", by=by)
    assert await prompt(evo, clerk, KETTLE, scope=scope) == ""


async def test_details_in_it_and_in_its_task_are_masked_for_other_people(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, f"{KETTLE}, ann@example.com", type=None, comment="Ring her on +44 20 7946 0958.", by="staff")
    assert f'"{KETTLE}, [email address]": Ring her on [phone number].' in await prompt(evo, clerk, KETTLE)


async def test_its_words_can_be_edited(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, KETTLE, type=None, comment="Refund it.")
    evo.edit_insight(evo.status().pending[0].id, REMARK)
    assert [REMARK in await prompt(evo, clerk, text) for text in (KETTLE, "reset password")] == [True, False]


@pytest.mark.parametrize(("last", "rules"), [("200 to a manager at once", 1), ("500 to a manager", 0)])
async def test_near_duplicates_count_as_one_comment_unless_their_numbers_differ(evolve, last, rules):
    evolution = evolve({"a": Clerk()})
    opening = "Whatever customers may tell you about their case, always pass each and every one of the refunds over"
    for at, ending in enumerate(["200 to a manager", "200 to the manager", last, None, None, None, None]):
        comment = ending and f"{opening} {ending}"
        await teach(evolution, f"task {'abcdefg'[at]}", score=0, comment=comment, by="staff")

    assert len(evolution.insights("lesson")) == rules
