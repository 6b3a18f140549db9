import random
from math import exp, log

import pytest

from coevo_plugins import Policy, SetupError, hookimpl
from coevo_plugins.policies.experimental.meta import _code
from coevo_plugins.policies.experimental.solvita import _gradient
from coevo_plugins.store import learned, upgrades
from support import Changes, Clerk, lesson, reasons, teach


def amending(*policies):
    waiting = list(policies)

    @hookimpl
    def coevo_amend_policy():
        return waiting.pop(0) if waiting else None

    return coevo_amend_policy


@pytest.mark.slow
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
    settings = {"meta": {"choices": choices, "window": 5, "share": 0.5, **settings}}
    return Policy(extends="meta", without=["examples", "codream"], settings=settings, evolve_every=2)


def verdicts(evo):
    return [(one.data["candidate"].partition(", so ")[2], one.data["outcome"]) for one in evo.events("verdict")]


async def until(evo, clerk, wanted, *, shown, hidden, **feedback):
    """Tasks are scored by whether the agent was shown an example, until a trial has this outcome."""
    for number in range(150):
        episode = await evo.solve("task", type="t", scope=f"scope {number % 4}")
        await evo.feedback(episode, score=shown if clerk.briefing.examples else hidden, **feedback)
        await evo.settle()
        if wanted in verdicts(evo):
            return
    pytest.fail(f"There were only {verdicts(evo)}.")


async def amended(evo):
    return sum([(await evo.solve("task", type="t", scope="new")).plan.amendment is not None for _ in range(5)])


OFF, BACK = "retrieval = false is tried", "taking back retrieval = false is tried"


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(0.9, 0), (0.5, 0.5)], ids=["its score falls", "the old way improves"])
async def test_meta_keeps_a_change_on_evidence_and_takes_it_back_when_it_harms(coevo_engine, tmp_path, before, after):
    clerk, store = Clerk(), tmp_path / "s.db"
    evo = coevo_engine({"a": clerk}, policy=tuned({"retrieval": [False]}), store=store)
    evo.add_examples([("task", "done")])
    evo.checkpoint("start")
    await until(evo, clerk, (OFF, "accept"), shown=0, hidden=before)
    assert await amended(evo) == 5
    assert await amended(coevo_engine({"a": clerk}, policy=tuned({}), store=store)) == 0  # the bounds have narrowed
    undo = evo.rollback("start").data["undo"]
    assert await amended(evo) == 0
    evo.rollback(undo)
    await until(evo, clerk, (BACK, "accept"), shown=1, hidden=after)
    assert await amended(evo) == 0


@pytest.mark.slow
async def test_meta_drops_a_harmful_change_and_doesnt_try_it_again(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, policy=tuned({"retrieval": [False]}))
    evo.add_examples([("task", "done")])
    await until(evo, clerk, (OFF, "reject"), shown=0.9, hidden=0)
    for _ in range(16):
        await teach(evo, "task", score=0.9)
    assert (verdicts(evo), await amended(evo)) == ([(OFF, "continue"), (OFF, "reject")], 0)


@pytest.mark.slow
async def test_no_customer_starts_or_decides_a_trial_of_the_policy(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, policy=tuned({"retrieval": [False]}))
    evo.add_examples([("task", "done")])
    for by, started in (("customer", []), ("staff", [(OFF, "continue")])):
        for _ in range(12):
            await teach(evo, "task", score=0.5, by=by, scope="ann")
        assert verdicts(evo) == started
    for _ in range(30):
        episode = await evo.solve("task", type="t")
        await evo.feedback(episode, score=not clerk.briefing.examples, by="customer")
        await evo.settle()
    assert verdicts(evo) == [(OFF, "continue")]


async def test_meta_tries_nothing_while_the_score_is_perfect_and_again_after_a_shift(coevo_engine):
    evo = coevo_engine({"a": Clerk()}, policy=tuned({"retrieval.examples": [3, 6]}))
    for _ in range(12):
        await teach(evo, "task", score=1)
    assert verdicts(evo) == []
    for _ in range(4):
        await teach(evo, "task", type="new", score=0.93)
    assert "shifted, so retrieval.examples = 6 is tried" in evo.events("verdict")[0].data["candidate"]


@pytest.mark.parametrize("format", ["0001", "0002"])
async def test_a_change_that_meta_kept_in_an_older_format_stays_in_force(coevo_engine, format):
    memory = {"kept": [_code(["retrieval", False])], "tried": [], "trying": 7, "rows": [], "recent": [[1, 2, 0.5]]}
    value = memory if format == "0001" else list(memory.values())
    evo = coevo_engine({"a": Clerk()}, policy=tuned({"retrieval": [False]}))
    with evo._core.database.write() as tx:
        learned.put(tx, learned.Entry(plugin="meta", scope=None, key="memory", value=value))
        upgrades.to_0003(tx)
    assert await amended(evo) == 5


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"retrieval": [3]}, "true and false"),
        ({"retrieval.lesons": [3]}, "'meta'.*Did you mean 'lessons'"),
        ({"retrieval.examples": [3, -1]}, "'meta'.*greater than"),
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


@pytest.mark.slow
async def test_solvita_never_brings_back_what_was_retired_or_is_another_scopes(coevo_engine):
    clerk, changes = Clerk(), Changes()
    policy = Policy(extends="solvita", without=["examples", "codream"])
    evo = coevo_engine({"a": clerk}, policy=policy, plugins=[changes])
    for scope, numbers in (("ann", range(2)), (None, range(2, 6))):
        changes.pending = [lesson(f"Rule {n}.", "a") for n in numbers]
        await teach(evo, "another", scope=scope, score=0)
    lessons = evo.insights("lesson")
    for _ in range(25):
        episode = await evo.solve("task", type="t", scope="ann")
        await evo.feedback(episode, score=any(one.id == lessons[0].id for one in clerk.briefing.lessons))
        await evo.settle()
    assert (lessons[0].id in episode.attempts[0].insights, len(clerk.briefing.lessons)) == (True, 3)
    assert not {one.id for one in lessons[:2]} & set(
        (await evo.solve("task", type="t", scope="bob")).attempts[0].insights
    )
    evo.retire_insight(lessons[0].id)
    assert lessons[0].id not in (await evo.solve("task", type="t", scope="ann")).attempts[0].insights


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("helpful", ["Replace it.", "Ask for a photograph."])
async def test_solvita_learns_which_comment_helps_when_there_is_room_for_one(coevo_engine, helpful):
    settings = {"comments": {"max_chars": 0}, "solvita": {"rate": 0.1}}
    policy = Policy(extends="solvita", without=["examples", "codream", "tuning"], settings=settings)
    evo = coevo_engine({"a": (clerk := Clerk())}, policy=policy)
    for comment in ("Replace it.", "Ask for a photograph."):
        await teach(evo, "red kettle", score=0, comment=comment, by="staff")
    helped = []
    for _ in range(40):
        episode = await evo.solve("kettle", type="t")
        (shown,) = clerk.briefing.comments
        helped.append(shown.answer == helpful)
        await evo.feedback(episode, score=helped[-1])
        await evo.settle()
    assert all(helped[-20:])
    await evo.solve("a kettle is not what this other long question asks about", type="t")
    assert clerk.briefing.comments == []
