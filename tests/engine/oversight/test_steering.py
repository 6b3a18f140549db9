import pytest

from coevo_plugins import SetPersona, SetupError, UpdateInsight
from coevo_plugins.testing import ScriptedModel
from support import Changes, Clerk, counts, reasons, teach

pytestmark = pytest.mark.usefixtures("both_databases")

RULE = "Convert every amount to euros before adding."


def lessons(clerk):
    return [one.text for one in clerk.briefing.lessons]


async def test_a_lesson_is_added_edited_and_retired_from_another_process(coevo_engine, tmp_path):
    clerk = Clerk()
    evo, desk = coevo_engine({"a": clerk}, store=tmp_path / "s.db"), coevo_engine(store=tmp_path / "s.db")

    async def shown(**tags):
        await evo.solve("sum", **{"type": "t", **tags})
        return lessons(clerk)

    added = desk.add_insight("Use {braces} in euros.", type="t", scope="ann")
    assert [await shown(scope="ann"), await shown(scope="bob"), await shown(), await shown(scope="ann", type="u")] == [
        [added.text],
        [],
        [],
        [],
    ]
    edited = desk.edit_insight(added.id, RULE)
    assert await shown(scope="ann") == [RULE]
    desk.retire_insight(edited.id)
    assert await shown(scope="ann") == []


async def test_an_examples_answer_is_edited_and_still_forgotten_with_its_episode(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode = await teach(evo, "badge", expected="facilities")
    evo.edit_insight(evo.insights()[0].id, answer="personnel")
    assert (await evo.solve("badge", type="t")).answer == "personnel"
    evo.forget(episode)
    assert evo.insights(retired=True) == []


async def test_a_pinned_insight_is_always_shown_and_no_plugin_retires_it(coevo_engine):
    clerk, changes = Clerk(), Changes()
    evo = coevo_engine({"a": clerk}, plugins=[changes], may_fail=True)
    await teach(evo, "badge", expected="security")
    pinned = evo.pin_insight(evo.insights()[0].id)
    changes.pending = [UpdateInsight(insight=pinned.id, status="retired", reason="r")]
    for _ in range(2):
        await teach(evo, "anything", score=0)
        assert [one.id for one in clerk.briefing.examples] == [pinned.id]
    assert "is pinned" in reasons(evo, "refused")[0]
    evo.pin_insight(pinned.id, False)
    changes.pending = [UpdateInsight(insight=pinned.id, status="retired", reason="r")]
    await teach(evo, "anything", score=0)
    assert evo.insights() == []


async def test_in_review_nothing_new_is_shown_until_it_is_approved(coevo_engine):
    clerk, changes = Clerk(), Changes()
    evo = coevo_engine({"a": clerk}, plugins=[changes], model=ScriptedModel(default={"lesson": RULE}), may_fail=True)
    await teach(evo, "badge", expected="old")
    evo.review()
    changes.pending = [SetPersona(profile="a#1", persona="You are new.", reason="r")]
    await teach(evo, "badge", expected="new", comment="Use euros.")
    assert ((await evo.solve("badge", type="t")).answer, lessons(clerk), clerk.briefing.persona) == ("old", [], "")
    assert [evo.approve_insight(one.id).status for one in evo.insights(status="pending")] == ["active", "active"]
    await evo.solve("badge", type="t")
    assert [one.answer for one in clerk.briefing.examples] == ["new"]


async def test_a_frozen_store_serves_what_it_knows_and_learns_after_the_thaw(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "badge", expected="old")
    evo.freeze()
    await teach(evo, "badge", expected="new")
    assert ((await evo.solve("badge", type="t")).answer, counts(evo)["a#1", "t"][1], evo.status().waiting) == (
        "old",
        1,
        1,
    )
    evo.freeze(False)
    await evo.settle()
    assert (await evo.solve("badge", type="t")).answer == "new"


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda evo, id: evo.add_insight(" "), "can't be empty"),
        (lambda evo, id: evo.add_insight(RULE, agents="clark"), "Did you mean 'clerk'"),
        (lambda evo, id: evo.edit_insight(id, answer="x"), "any other a new text"),
        (lambda evo, id: evo.approve_insight(id), "isn't waiting"),
        (lambda evo, id: evo.pin_insight("nope"), "no insight 'nope'"),
        (lambda evo, id: evo.insights("lessons"), "Did you mean 'lesson'"),
    ],
)
def test_mistakes_are_named(coevo_engine, act, message):
    evo = coevo_engine({"clerk": Clerk()})
    id = evo.add_insight(RULE).id
    with pytest.raises(SetupError, match=message):
        act(evo, id)


async def test_learning_undoes_neither_a_retirement_nor_a_pin(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "badge", expected="bad")
    evo.retire_insight(evo.insights()[0].id)
    await teach(evo, "badge", expected="bad")
    await teach(evo, "badge", expected="good")
    evo.pin_insight(evo.insights()[0].id)
    await teach(evo, "badge", expected="other")
    assert ([one.answer for one in evo.insights()], len(reasons(evo, "insight_rejected"))) == (["good"], 1)
    assert [one.answer for one in evo.status().pending] == ["other"]
