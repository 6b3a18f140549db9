"""Learning never retires or contradicts what the operator wrote."""

import pytest

from coevo_plugins import DataKey, Policy, UpdateInsight
from rule_support import FREE
from support import Changes, Clerk, lesson, reasons, teach

MINE, AGAINST = "Refunds over 200 go to a manager.", "Refunds over 200 go out without a manager."


async def shown(evo, clerk, scope=None):
    await evo.solve("task", type="t", scope=scope)
    return [one.text for one in clerk.briefing.lessons]


async def operated(make, **options):
    evo = make({"a": (clerk := Clerk())}, **{"policy": FREE, **options})
    await evo.solve("start")
    return evo, clerk, evo.add_insight(MINE)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("scope", [None, "ann"])
async def test_a_conflict_waits_until_a_person_accepts_it(coevo_engine, pinned, scope):
    evo, clerk, mine = await operated(coevo_engine)
    evo.pin_insight(mine.id, pinned)
    await teach(evo, "task", scope=scope, rule=AGAINST, replaces=MINE)
    await teach(evo, "task", scope=scope, rule=AGAINST, replaces=MINE)
    (conflict,) = evo.status().pending
    assert (await shown(evo, clerk, scope), conflict.text) == ([MINE], AGAINST)
    assert conflict.evidence.verdict == f"it contradicts the operator's rule {mine.id}"
    evo.approve_insight(conflict.id)
    await teach(evo, "task", scope=scope, score=1)
    assert await shown(evo, clerk, scope) == [AGAINST]
    assert (await shown(evo, clerk, "bob"), evo.status().pending) == ([MINE if scope else AGAINST], [])


async def test_no_plugin_retires_replaces_or_hides_it(coevo_engine):
    settings = {"expiry": {"lesson_days": 1e-12}}
    evo, clerk, mine = await operated(
        coevo_engine, plugins=[changes := Changes()], policy=Policy(extends="adaptive", settings=settings)
    )
    changes.pending = [
        UpdateInsight(insight=mine.id, status="retired", reason="test"),
        lesson("Replace it.", "a", replaces=(mine.id,)),
        lesson("Hide it.", "a", data={DataKey.RIVALS: [mine.id]}),
    ]
    await teach(evo, "task", score=0)
    assert (await shown(evo, clerk), [one.text for one in evo.status().pending]) == ([MINE], ["Hide it."])


async def test_a_models_rule_like_it_is_rejected(coevo_engine, coevo_model):
    coevo_model.default = {"add": ["Refunds over 200 never go to a manager."], "remove": [1]}
    evo, clerk, _ = await operated(coevo_engine)
    for number in range(3):
        await teach(evo, f"task {number}", score=0)
    assert reasons(evo, "insight_rejected") == ["a person has already given a rule like it"]
    assert await shown(evo, clerk) == [MINE]


async def test_a_correction_of_the_operators_example_waits(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "badge", expected="desk")
    evo.edit_insight(evo.insights()[0].id, answer="security")
    await teach(evo, "badge", score=1)
    await teach(evo, "badge", expected="reception")
    assert [[one.answer for one in own] for own in (evo.insights(), evo.status().pending)] == [
        ["security"],
        ["reception"],
    ]
    evo.approve_insight(evo.status().pending[0].id)
    assert [one.answer for one in evo.insights()] == ["reception"]


async def test_it_comes_back_when_the_rule_that_replaced_it_is_forgotten(coevo_engine):
    evo, clerk, _ = await operated(coevo_engine)
    episode = await evo.solve("task", scope="ann")
    await evo.feedback(episode, rule=AGAINST, replaces=MINE, share=True)
    await evo.settle()
    evo.approve_insight(evo.status().pending[0].id)
    assert [one.text for one in evo.insights("lesson")] == [AGAINST]
    evo.forget(scope="ann")
    assert await shown(evo, clerk) == [MINE]


@pytest.mark.parametrize(
    ("by", "pinned", "answers"),
    [
        ("customer", False, ["escalate"]),
        ("customer", True, ["escalate"]),
        ("staff", False, ["gold"]),
        ("staff", True, ["escalate"]),
    ],
)
async def test_a_scopes_correction_displaces_only_a_shared_example_of_its_own_rank(coevo_engine, by, pinned, answers):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "mug broke", expected="escalate", share=True)
    evo.pin_insight(evo.insights()[0].id, pinned)
    await teach(evo, "mug broke", scope="bob", by=by, expected="gold")
    await evo.solve("mug broke", type="t", scope="bob")
    assert [one.answer for one in clerk.briefing.examples] == answers
    waiting = evo.status().pending
    assert len(waiting) == (by == "staff" and pinned)
    for one in waiting:
        evo.approve_insight(one.id)
        await evo.solve("mug broke", type="t", scope="bob")
        assert [one.answer for one in clerk.briefing.examples] == ["gold"]
