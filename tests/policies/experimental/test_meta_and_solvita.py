import random
from math import exp, log

import pytest

from coevo_plugins import Policy, SetupError, hookimpl
from coevo_plugins.policies.experimental.solvita import _gradient
from support import Clerk, reasons, teach


def amending(*policies):
    waiting = list(policies)

    @hookimpl
    def coevo_amend_policy():
        return waiting.pop(0) if waiting else None

    return coevo_amend_policy


async def test_an_amendment_holds_for_its_conversation_and_for_learning_elsewhere(coevo_engine, tmp_path):
    amendment = Policy(plugins=["solvita"], without=["examples"], settings={"retrieval": {"examples": 0}})
    evo = coevo_engine(
        {"a": (clerk := Clerk())}, store=tmp_path / "s.db", plugins=[amending(amendment)], learning="off"
    )
    evo.add_examples([("one", "1")])
    first = await teach(evo, "one", score=1)
    assert (clerk.briefing.examples, "amended" in evo.explain(first).why[1]) == ([], True)
    await coevo_engine({"a": Clerk()}, store=tmp_path / "s.db").settle()
    assert [one.kind for one in evo.insights()] == ["example", "note"]
    assert (await evo.solve("two", type="t")).plan.amendment is None

    evo = coevo_engine({"a": clerk}, plugins=[amending(amendment)])
    turns = [await evo.solve(text, type="t", conversation="c") for text in ("one", "two")]
    assert turns[1].plan.amendment == turns[0].plan.amendment is not None


@pytest.mark.parametrize(
    ("amendment", "message"),
    [
        (Policy(without=["exampels"]), "Did you mean"),
        (Policy(plugins=[Clerk()]), "by name"),
        (Policy(profiles=3), "only"),
    ],
)
async def test_a_bad_amendment_is_named_and_passed_over(coevo_engine, amendment, message):
    evo = coevo_engine({"a": Clerk()}, plugins=[amending(amendment)], may_fail=True)
    assert ((await evo.solve("one", type="t")).plan.amendment, message in reasons(evo, "failure")[0]) == (None, True)


def tuned(choices, **settings):
    return Policy(
        extends="meta",
        without=["examples", "codream"],
        settings={"meta": {"choices": choices, "window": 5, **settings}},
    )


async def test_meta_keeps_a_change_on_evidence_and_rolls_it_back_when_it_harms(coevo_engine, tmp_path):
    async def until(outcome, helps):
        for _ in range(150):
            episode = await evo.solve("task", type="t", scope="ann")
            await evo.feedback(episode, score=0.9 * (bool(clerk.briefing.examples) != helps))
            await evo.settle()
            if any(outcome in reason for reason in reasons(evo, "note")):
                return
        pytest.fail(f"Nothing {outcome}.")

    async def amended(engine):
        return sum([(await engine.solve("task", type="t")).plan.amendment is not None for _ in range(20)])

    clerk, store = Clerk(), tmp_path / "s.db"
    evo = coevo_engine({"a": clerk}, policy=tuned({"retrieval": [False]}, holdout=0.2), store=store)
    evo.add_examples([("task", "done")])
    evo.checkpoint("start")
    await until("retrieval = false is kept", helps=True)
    assert await amended(evo) > 12
    assert await amended(coevo_engine({"a": clerk}, policy=tuned({}), store=store)) == 0  # the bounds have narrowed
    undo = evo.rollback("start").data["undo"]
    assert await amended(evo) == 0
    evo.rollback(undo)
    await until("is rolled back", helps=False)


@pytest.mark.parametrize("by", ["staff", "customer"])
async def test_no_customer_tunes_the_policy(coevo_engine, by):
    evo = coevo_engine({"a": Clerk()}, policy=tuned({"retrieval.examples": [1]}))
    for _ in range(12):
        await teach(evo, "task", score=0.5, by=by, scope="ann")
    assert any("is tried on" in reason for reason in reasons(evo, "note")) == (by == "staff")


async def test_meta_tries_nothing_while_the_score_is_perfect_and_again_after_a_shift(coevo_engine):
    evo = coevo_engine({"a": Clerk()}, policy=tuned({"retrieval.lessons": [3, 6]}))
    for _ in range(12):
        await teach(evo, "task", score=1)
    assert not any("tried" in reason for reason in reasons(evo, "note"))
    for _ in range(4):
        await teach(evo, "task", type="new", score=0.93)
    assert "shifted, so retrieval.lessons = 6 is tried on 30%" in reasons(evo, "note")[-1]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"retrieval": [3]}, "true and false"),
        ({"retrieval.lesons": [3]}, "'meta'.*Did you mean 'lessons'"),
        ({"retrieval.lessons": [3, -1]}, "'meta'.*greater than"),
        ({"nope": [True, False]}, "No installed plugin is called 'nope'"),
        ({"solvita.places": [2]}, "no plugin 'solvita'"),
        ({"solvita": [True], "solvita.places": [0]}, "places"),
    ],
)
def test_metas_bounds_are_checked_before_any_task(coevo_engine, choices, message):
    with pytest.raises(SetupError, match=message):
        coevo_engine(policy=tuned(choices))


def test_solvitas_gradient_is_that_of_its_draw():
    def log_chance(logits):
        odds = {id: exp(logit) for id, logit in logits.items()}
        return sum(log((own := odds.pop(id)) / (own + sum(odds.values()))) for id in "cae")

    rng = random.Random(0)
    logits = {id: rng.gauss(0, 1) for id in "abcdef"}
    slopes = {id: (log_chance(logits | {id: logits[id] + 1e-6}) - log_chance(logits)) / 1e-6 for id in logits}
    assert _gradient(logits, list("cae")) == pytest.approx(slopes, abs=1e-3)


async def test_solvita_never_brings_back_what_was_retired_or_is_another_scopes(coevo_engine):
    clerk = Clerk()
    evo = coevo_engine({"a": clerk}, policy=Policy(extends="solvita", without=["examples", "codream"]))
    lessons = [evo.add_insight(f"Rule {n}.", scope="ann" if n < 2 else None) for n in range(6)]
    for _ in range(25):
        episode = await evo.solve("task", type="t", scope="ann")
        await evo.feedback(episode, score=any(one.id == lessons[0].id for one in clerk.briefing.lessons))
        await evo.settle()
    assert lessons[0].id in episode.attempts[0].insights
    assert not {one.id for one in lessons[:2]} & set(
        (await evo.solve("task", type="t", scope="bob")).attempts[0].insights
    )
    evo.retire_insight(lessons[0].id)
    assert lessons[0].id not in (await evo.solve("task", type="t", scope="ann")).attempts[0].insights


async def test_solvita_is_not_trained_on_a_judges_scores(coevo_engine, coevo_model):
    coevo_model.default = "<score>10</score>"
    evo = coevo_engine(
        {"a": Clerk()}, policy=Policy(extends="judge", plugins=["solvita"], settings={"judge": {"share": 1}})
    )
    episode = await evo.solve("refund", type="t")
    await evo.settle()
    assert (evo.status().judged, evo.insights("note")) == (1, [])
    await evo.feedback(episode, score=1)
    await evo.settle()
    assert len(evo.insights("note")) == 1
