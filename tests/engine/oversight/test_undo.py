import asyncio
import json
import threading
from contextlib import closing

import pytest

from coevo_plugins import (
    AddProfile,
    Insight,
    MergeProfiles,
    Policy,
    SetPersona,
    SetupError,
    StoreError,
    hookimpl,
)
from coevo_plugins.policies.examples.pins import Pins
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.store import tables
from coevo_plugins.store.database import Database
from coevo_plugins.testing import ScriptedModel
from support import Changes, Clerk, counts, teach

pytestmark = pytest.mark.usefixtures("both_databases")

SECRET = "zebra-crossing"


class Diary:
    """Keeps the last task's text, and has a persona written from the past tasks."""

    def __init__(self):
        self.seen = []

    @hookimpl
    def coevo_choose_variant(self, ctx):
        self.seen.append(ctx.state.get("last"))

    @hookimpl
    def coevo_periodic(self, ctx, episode):
        ctx.state.set("last", episode.task.text)

    @hookimpl
    async def coevo_evolve_population(self, ctx):
        texts = " / ".join(episode.task.text for episode in await ctx.episodes())
        ctx.note(f"read {texts}")
        return [SetPersona(profile="a#1", persona=f"You know {texts}", reason=f"from {texts}")]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.db"


def learned(evo):
    return evo.profiles(), counts(evo), evo.insights()


def on_disk(store):
    """SQLite's files, or else every row."""
    if store.exists():
        return b"".join(path.read_bytes() for path in store.parent.glob("s.db*"))
    with closing(Database(store)) as database, database.read() as tx:
        return repr([tx.execute(table.select()).all() for table in tables.metadata.sorted_tables]).encode()


@pytest.mark.slow
async def test_rollback_restores_everything_and_can_be_undone(coevo_engine, store):
    clerk, diary, changes = Clerk(), Diary(), Changes(AddProfile(agent="a", parent="a#1", reason="r"))
    evo = coevo_engine({"a": clerk}, store=store, plugins=[diary, changes])
    first = await teach(evo, "apples", expected="red")
    await teach(evo, "apples again", expected="red")
    other = coevo_engine(store=store)
    other.checkpoint("good")
    then = learned(evo)
    changes.pending = [MergeProfiles(keep="a#1", drop="a#2", reason="r"), AddProfile(agent="a", reason="r")]
    await evo.feedback(first, expected="green")
    for number in range(9):
        await teach(evo, f"apples {number}", expected="blue")
    now = learned(evo)
    undo = other.rollback("good").data["undo"]
    assert learned(evo) == then != now
    assert ((await evo.solve("apples", type="t")).answer, clerk.briefing.persona, diary.seen[-1]) == (
        "red",
        "",
        "apples again",
    )
    assert ((await evo.settle()).waiting, learned(evo), len(evo.episodes())) == (0, then, 12)
    other.rollback(undo)
    assert learned(evo) == now


async def test_the_ledger_follows_a_rollback_to_an_event(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episodes = [await teach(evo, f"task {n}", score=1) for n in range(4)]
    evo.rollback(evo.events("credited")[1].number)
    assert counts(evo) == {("a#1", "t"): (2, 2)}
    for episode, wanted in ((episodes[0], (1, 2)), (episodes[3], (1, 3))):
        await evo.feedback(episode, score=0)
        await evo.settle()
        assert counts(evo) == {("a#1", "t"): wanted}


async def test_an_agent_that_joined_after_the_checkpoint_still_serves(coevo_engine, store):
    coevo_engine({"a": Clerk()}, store=store).checkpoint("early")
    evo = coevo_engine({"b": Clerk("fresh")}, store=store)
    await teach(evo, "task", expected="learned")
    evo.rollback("early")
    assert (await evo.solve("task", type="t")).answer == "fresh"


@pytest.mark.parametrize("way", ["rollback", "forget"])
async def test_a_running_job_is_fenced_off(coevo_engine, way):
    release, asked = threading.Event(), threading.Event()

    class Slow:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            if episode.task.text == "second":
                read = " ".join(one.task.text for one in await ctx.episodes())
                await ctx.ask("?")
                return [Insight(kind="note", text=read)]
            return []

    model = ScriptedModel(default=lambda messages: asked.set() or (release.wait(60) and "ok"))
    evo = coevo_engine({"a": Clerk()}, policy="none", plugins=[Slow()], model=model)
    evo.checkpoint("start")
    first = await teach(evo, SECRET, score=1)
    settling = asyncio.create_task(teach(evo, "second", score=1))
    assert await asyncio.to_thread(asked.wait, 60)
    evo.rollback("start") if way == "rollback" else evo.forget(first)
    release.set()
    await settling
    assert [one.text for one in evo.insights()] == ([] if way == "rollback" else ["second"])


@pytest.mark.slow
async def test_forgetting_an_episode_erases_it_everywhere_and_outranks_rollback(coevo_engine, store):
    clerk, policy = Clerk(), Policy(extends="adaptive", evolve_every=2)
    evo = coevo_engine({"a": clerk}, plugins=[Diary()], store=store, policy=policy)
    secret = await evo.solve(f"where is the {SECRET}", type="t", conversation="c")
    await evo.solve("and then?", type="t", conversation="c")
    await evo.feedback(secret, expected=f"by the {SECRET}", comment="Wrong.", by="staff")
    await evo.settle()
    evo.checkpoint("tainted")
    clerk.default = "fine"
    await teach(evo, "harmless", type="u", expected="fine")
    await evo.solve("also harmless", type="u")
    assert (SECRET in clerk.briefing.persona, SECRET.encode() in on_disk(store)) == (True, True)
    assert coevo_engine(store=store).forget(secret.id).data == {"episodes": 2, "insights": 2}
    assert SECRET.encode() not in on_disk(store)
    assert ([one.text for one in evo.insights()], counts(evo)) == (["harmless"], {("a#1", "u"): (1, 1)})
    for name in ("tainted", "before-rollback-1"):
        evo.rollback(name)
        episode = await evo.solve("where is the zebra", type="t")
        assert (clerk.briefing.insights, clerk.briefing.persona, ("a#1", "t") in counts(evo)) == ([], "", False)
        assert SECRET.encode() not in on_disk(store)
    assert episode.number == 6


async def test_forgetting_a_scope_leaves_the_others(coevo_engine, store):
    evo = coevo_engine({"a": Clerk()}, store=store, plugins=[Diary()])
    await teach(evo, "hello", scope="bob", expected="hi")
    await teach(evo, SECRET, scope="ann@example.com", expected="x")
    evo.add_insight(f"She likes the {SECRET}.", scope="ann@example.com")
    evo.forget(scope="ann@example.com")
    assert not any(text in on_disk(store) for text in (SECRET.encode(), b"ann@example.com"))
    last = await evo.solve("hello", type="t", scope="bob")
    assert (last.answer, last.number) == ("hi", 3)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda evo: evo.rollback("god"), "Did you mean 'good'"),
        (lambda evo: evo.rollback(10**30), "no event"),
        (lambda evo: evo.checkpoint("good"), "already a checkpoint"),
        (lambda evo: evo.checkpoint("12"), "isn't just a number"),
        (lambda evo: evo.forget("nope"), "no episode 'nope'"),
        (lambda evo: evo.forget(scope="nobody"), "Nothing in the store has the scope"),
        (lambda evo: evo.forget(), "either an episode or a scope"),
    ],
)
def test_mistakes_are_named(coevo_engine, act, message):
    evo = coevo_engine()
    evo.checkpoint("good")
    with pytest.raises(SetupError, match=message):
        act(evo)


@pytest.mark.slow
async def test_an_export_round_trips_whole(coevo_engine, tmp_path):
    evo = coevo_engine({"a": Clerk()}, plugins=[Diary()], repeatable=True)
    for number in range(12):
        await teach(
            evo,
            f"naïve 任务 {number}",
            type=None,
            scope="ann" if number % 2 else None,
            expected={"n": 1.0, "id": "007"},
        )
        if number == 3:
            evo.checkpoint("early")
    await evo.feedback(await evo.solve("still queued"), expected="yes")
    evo.export_store(tmp_path / "1.json")
    copy = coevo_engine({}, plugins=[Diary()])
    copy.import_store(tmp_path / "1.json")
    copy.export_store(tmp_path / "2.json")
    assert (tmp_path / "1.json").read_text() == (tmp_path / "2.json").read_text()
    assert '"text": "naïve 任务 3"' in (tmp_path / "1.json").read_text()
    copy.bind({"a": Clerk()})
    assert (await copy.solve("naïve 任务 2")).answer == '{"n": 1.0, "id": "007"}'
    for one in (evo, copy):
        one.rollback("early")
    assert learned(copy) == learned(evo)
    with pytest.raises(StoreError, match="has episodes or insights"):
        copy.import_store(tmp_path / "1.json")


@pytest.mark.slow
async def test_an_import_reaches_an_application_that_has_already_started(evolve, tmp_path):
    await teach(old := evolve({"a": Clerk()}), "refund please", expected="refund")
    old.export_store(tmp_path / "1.json")
    running = [evolve({name: Clerk()}, store=tmp_path / "s.db") for name in "ab"]
    for name in "cdefghijkl":  # so that the running ones have seen later revisions than the export has
        evolve({name: Clerk()}, store=tmp_path / "s.db")
    assert [len(one.profiles()) for one in running] == [12, 12]
    evolve(store=tmp_path / "s.db").import_store(tmp_path / "1.json")
    assert [(await one.solve("refund please", type="t")).answer for one in running] == ["refund", "no idea"]
    assert (running[0].status().tasks, running[0].events("failure")) == (3, [])
    assert len(evolve(store=tmp_path / "s.db").profiles()) == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.pop("coevo_export"), "not an export"),
        (lambda data: data.update(coevo_export="9999"), "Upgrade"),
        (lambda data: data.pop("credits"), "'credits' is damaged"),
        (lambda data: data["episodes"][0]["body"].pop("task"), "'episodes' is damaged"),
    ],
)
async def test_a_bad_export_is_refused_and_leaves_the_store_empty(coevo_engine, tmp_path, change, message):
    evo, copy, path = coevo_engine({"a": Clerk()}), coevo_engine(), tmp_path / "e.json"
    await teach(evo, "task", expected="x")
    evo.export_store(path)
    change(data := json.loads(path.read_text()))
    path.write_text(json.dumps(data))
    with pytest.raises(StoreError, match=message):
        copy.import_store(path)
    assert (copy.profiles(), copy.episodes()) == ([], [])


async def test_an_edited_export_imports_but_has_no_past(coevo_engine, tmp_path):
    evo, copy, path = coevo_engine({"a": Clerk()}), coevo_engine(), tmp_path / "e.json"
    evo.checkpoint("start")
    for text in ("task", "task two"):
        await teach(evo, text, expected="colour")
    evo.export_store(path)
    path.write_text(path.read_text().replace("colour", "color"))
    copy.import_store(path)
    assert {one.answer for one in copy.insights()} == {"color"}
    with pytest.raises(SetupError, match="edited export"):
        copy.rollback("start")


async def test_forgetting_reaches_what_a_model_repeated_at_second_hand(coevo_engine, store):
    class Gossip:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            heard = (await ctx.brief(ctx.profiles[0], episode.task)).system() or episode.task.text
            ctx.note(heard)
            return [Insight(text=f"Remember {episode.number}: {heard[-60:]}", type="t")]

    evo = coevo_engine({"a": Clerk()}, store=store, plugins=[Gossip()], policy=Policy(plugins=[Retrieval(lessons=1)]))
    first, *_ = [await teach(evo, text, score=0) for text in (SECRET, "two", "three")]
    assert sum(SECRET in one.text for one in evo.insights()) == 3
    evo.forget(first)
    assert SECRET.encode() not in on_disk(store)


@pytest.mark.slow
async def test_forgetting_reaches_what_was_written_with_a_pinned_insight_in_view(coevo_engine, store):
    class Gossip:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            heard = (await ctx.brief(ctx.profiles[0], episode.task)).system() or episode.task.text
            return [Insight(text=f"Remember: {heard[-60:]}", type="t")]

    evo = coevo_engine({"a": Clerk()}, store=store, policy=Policy(plugins=[Gossip(), Pins()]))
    first = await teach(evo, SECRET, score=0)
    evo.pin_insight(evo.insights()[0].id)
    await teach(evo, "two", score=0)
    assert sum(SECRET in one.text for one in evo.insights()) == 2
    evo.forget(first)
    assert SECRET.encode() not in on_disk(store)


async def test_feedback_that_is_given_again_after_a_rollback_is_learned(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    episode = await teach(evo, "task", expected="wrong")
    evo.checkpoint("then")
    await evo.feedback(episode, expected="right")
    evo.rollback("then")
    await evo.feedback(episode, expected="right")
    await evo.settle()
    assert [one.answer for one in evo.insights()] == ["right"]
