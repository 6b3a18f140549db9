"""Forgetting reaches tasks that are still running, and answers that repeated the text."""

import pytest

from coevo_plugins import FeedbackError, SetupError, Task
from coevo_plugins.records.errors import StoreUnavailable
from coevo_plugins.store import tombstones
from support import Clerk, counts, teach

pytestmark = pytest.mark.usefixtures("both_databases")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.db"


def stored(evo, tmp_path):
    evo.export_store(tmp_path / "all.json")
    return (tmp_path / "all.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("what", ["scope", "itself", "earlier turn"])
async def test_a_running_task_is_answered_and_not_recorded(coevo_engine, store, tmp_path, what, elsewhere):
    evo = coevo_engine({}, store=store)
    pool = evo.bind({"a": Clerk("ok")})

    def begin(text, scope="ann@shop", **more):
        return pool.begin(Task(text=text, scope=scope, **more))

    first = await (await begin("hello", conversation="c")).solve()
    turn, bobs = await begin("I am Ann Vogel", conversation="c"), await begin("hello", "bob")
    await evo.feedback(turn.id, expected="Hello, Vogel", rule="Call her Vogel.")
    operator = coevo_engine(store=store) if elsewhere else evo
    operator.forget(scope="ann@shop") if what == "scope" else operator.forget(turn.id if what == "itself" else first)
    assert [(await one.solve()).answer for one in (turn, bobs)] == ["ok", "ok"]
    assert "Vogel" not in (text := stored(evo, tmp_path))
    assert ("ann@shop" in text) == (what == "itself")
    assert await pool.forgotten([turn.id, bobs.id]) == {turn.id}
    with pytest.raises(FeedbackError):
        await evo.feedback(turn.id, score=1)
    await (await begin("back again")).solve()
    assert [one.task.text for one in evo.episodes()][-2:] == ["hello", "back again"]


@pytest.mark.slow
async def test_a_scopes_very_first_task_in_another_process_is_reached(coevo_engine, store):
    turn = await (evo := coevo_engine({}, store=store)).bind({"a": Clerk()}).begin(Task(text="hello", scope="ann"))
    with pytest.raises(SetupError, match="won't be recorded"):
        coevo_engine(store=store).forget(scope="ann")
    await turn.solve()
    assert evo.episodes() == []


async def test_a_write_that_is_held_in_memory_is_dropped(coevo_engine, store, monkeypatch):
    def locked(**_):
        raise StoreUnavailable("It is locked.")

    evo = coevo_engine({"a": Clerk()}, store=store)
    await evo.solve("hello", scope="ann")
    with monkeypatch.context() as patch:
        patch.setattr(evo._core.database, "write", locked)
        for scope in ("ann", "bob"):
            await evo.solve(f"I am {scope}", scope=scope)
        coevo_engine(store=store).forget(scope="ann")
    await evo.settle()
    assert [one.task.text for one in evo.episodes()] == ["I am bob"]


async def test_a_running_task_that_was_shown_the_text_loses_its_answer(coevo_engine, store, tmp_path):
    evo = coevo_engine({}, store=store)
    pool = evo.bind({"a": Clerk()})
    first = await (await pool.begin(Task(text="parcel one"))).solve()
    await evo.feedback(first, expected="Sent to Ann Vogel")
    await evo.settle()
    turn = await pool.begin(Task(text="parcel two"))
    coevo_engine(store=store).forget(first)
    assert (await turn.solve()).answer == "Sent to Ann Vogel"
    await evo.feedback(turn.id, score=1)
    await evo.settle()
    assert ("Vogel" in stored(evo, tmp_path), evo.episode(turn.id).score) == (False, 1)


@pytest.mark.parametrize(
    ("answer", "secret"),
    [("Sent to Ann Vogel", "Vogel"), ("Bo Li", "Bo Li"), ("包裹已寄给张伟", "张伟"), ({"order": 47110}, "47110")],
)
async def test_echoes_go_with_their_examples_and_feedback_stays(coevo_engine, tmp_path, answer, secret):
    evo = coevo_engine({"a": Clerk()})
    first = await teach(evo, "where is the red parcel", expected=answer)
    await teach(evo, "where is the blue parcel", score=1, rule="Never guess.")
    evo.retire_insight(evo.insights("example")[0].id)  # so that the next is an echo of an echo
    await teach(evo, "where is the green parcel", score=1, comment="Good.", by="staff")
    corrected = await teach(evo, "where is the pink parcel", expected="At the depot")
    evo.checkpoint("tainted")
    evo.forget(first)
    evo.rollback("tainted")
    assert secret not in stored(evo, tmp_path)
    assert [one.answer or one.text for one in evo.insights()] == ["Never guess.", "Good.", "At the depot"]
    assert (len(evo.episodes()), counts(evo)) == (3, {("a#1", "t"): (2, 3)})
    assert evo.episode(corrected.id).expected == "At the depot"


@pytest.mark.parametrize(("label", "tasks"), [("billing", 3), ("late parcel", 7)])
async def test_a_label_that_every_answer_has_is_no_echo(coevo_engine, label, tasks):
    evo = coevo_engine({"a": Clerk(label)})
    first, *_ = [await teach(evo, f"question {at}", score=1) for at in range(tasks)]
    evo.forget(first)
    assert [one.answer for one in (*evo.insights(), *evo.episodes())] == [label] * 2 * (tasks - 1)


async def test_words_that_an_answer_had_from_elsewhere_are_no_echo(coevo_engine):
    evo = coevo_engine({"a": lambda task, briefing: f"Thanks for asking. We are tracing the {task.text}."})
    episodes = [await teach(evo, f"parcel for {name}", score=1) for name in ("Adams", "Vogel", "Brown", "Vogel's aunt")]
    evo.forget(episodes[1])
    assert [one.answer for one in evo.episodes()] == [episodes[at].answer for at in (0, 2, 3)]
    assert len(evo.insights()) == 3


async def test_a_rule_from_a_later_turn_stays_and_a_comment_goes(coevo_engine, tmp_path):
    evo = coevo_engine({"a": Clerk()})
    first, second = [await evo.solve(text, conversation="c") for text in ("I am Ann Vogel", "and then?")]
    await evo.feedback(first, rule="Greet Vogel by name.", comment="Vogel is a regular.", by="staff")
    await evo.feedback(second, rule="Be brief.")
    await evo.settle()
    evo.forget(first)
    assert ("Vogel" in stored(evo, tmp_path), [one.text for one in evo.insights()]) == (False, ["Be brief."])


@pytest.mark.slow
@pytest.mark.parametrize("what", ["scope", "episode"])
async def test_a_thread_can_tell_its_forgotten_turns_however_much_retention_has_trimmed(coevo_engine, what):
    evo = coevo_engine({}, retention=10)
    pool, task = evo.bind({"a": Clerk()}), Task(text="I have gout", scope="ann", conversation="c")
    episode = await (await pool.begin(task)).solve()
    evo.forget(scope="ann") if what == "scope" else evo.forget(episode)
    for _ in range(12):
        await (await pool.begin(Task(text="hello"))).solve()
    await evo.settle()
    gone, other = (tombstones.of_turn(task, text) for text in (task.text, "any cake?"))
    assert (bool(evo.events("trimmed")), await pool.forgotten([gone, other])) == (True, {gone})
