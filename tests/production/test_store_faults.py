import socket
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

from coevo_plugins import StoreError
from coevo_plugins.engine.services import core
from coevo_plugins.engine.services import write_buffer as recorder
from coevo_plugins.memory import search
from coevo_plugins.models import local_embedder
from coevo_plugins.records import limits
from coevo_plugins.testing import bag_of_words
from support import Clerk, teach, until


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
async def store(evolve, tmp_path):
    """It knows one example."""
    async with evolve({"a": Clerk()}, store=tmp_path / "s.db") as evo:
        await teach(evo, "refund please", expected="refund")
        await evo.solve("refund", type="t")
    return tmp_path / "s.db"


@pytest.mark.slow
async def test_on_a_full_disk_it_answers_and_records_once_there_is_room(evolve, store, caplog):
    evo = evolve({"a": Clerk()}, store=store)
    engine, pages = evo._core.database._engine, [1]
    sa.event.listen(engine, "checkout", lambda raw, *_: raw.execute(f"PRAGMA max_page_count={pages[0]}"))
    episodes = [await evo.solve(f"refund {n} {'long ' * 5000}", type="t") for n in range(3)]
    assert [episode.answer for episode in episodes] == ["refund"] * 3
    assert "disk is full" in caplog.text
    assert "disk is full. 3 writes are held" in evo.status().warnings[0]
    with pytest.raises(StoreError, match="full"):
        await evo.feedback(episodes[0], comment="long " * 5000)
    pages[0] = 10**6
    await evo.settle()
    assert ([e.id for e in evo.episodes(3)], evo.status().warnings) == ([e.id for e in episodes], [])


@pytest.mark.slow
def test_a_store_in_a_read_only_folder_still_briefs(script, store):
    code = """
        import logging, shutil, tempfile
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        def serve(path, name="a"):
            with Evolution({name: Clerk()}, store=path, embedder=bag_of_words) as evo:
                print(evo.solve_sync("refund", type="t").answer)
        with tempfile.TemporaryDirectory() as folder:
            serve(copy := shutil.copy(store, folder))  # imports, while it can read them
            os.chmod(copy, 0o444)
            os.chmod(folder, 0o555)
            me = os.geteuid()
            os.seteuid(me or 65534)  # root may write anywhere
            serve(copy)
            serve(copy, "newcomer")
            os.seteuid(me)
    """
    lines = script(code, store)
    assert [line for line in lines if line in ("refund", "no idea")] == ["refund", "refund", "no idea"]
    assert "readonly" in lines[1]


@pytest.mark.slow
async def test_a_locked_store_holds_up_no_answer_and_loses_no_episode(evolve, store, monkeypatch):
    monkeypatch.setattr(recorder, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(core, "LOOK_UP_SECONDS", 0.5)
    evo = evolve({"a": Clerk()}, store=store)
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        episodes = [await evo.solve("refund", type="t") for _ in range(3)]
        newcomer = await (await evo.bind({"b": Clerk()}).begin(episodes[0].task)).solve()  # it has to be enrolled
        assert [episode.answer for episode in (*episodes, newcomer)] == ["refund"] * 3 + ["no idea"]
        assert ("locked" in evo.status().warnings[0], evo.status().tasks) == (True, 2)
    await evo.feedback(episodes[0], score=1)
    await evo.settle()
    assert (evo.status().tasks, evo.episode(episodes[0].id).score) == (6, 1)


async def test_only_so_many_episodes_are_held(evolve, store, monkeypatch):
    monkeypatch.setattr(limits, "HELD_WRITES", 2)
    evo, sealed = evolve({"a": Clerk()}, store=store), [1]
    sa.event.listen(
        evo._core.database._engine, "checkout", lambda raw, *_: raw.execute(f"PRAGMA query_only={sealed[0]}")
    )
    assert [(await evo.solve("refund", type="t")).answer for _ in range(5)] == ["refund"] * 5
    assert "2 writes are held in memory. 3 more were dropped." in evo.status().warnings[0]
    sealed[0] = 0
    await evo.settle()
    await evo.solve("refund", type="t")
    assert [event.reason[:44] for event in evo.status().failures] == ["3 episodes were answered and not recorded, w"]


async def test_feedback_gives_up_on_a_locked_store_and_does_not_land_later(evolve, store, monkeypatch):
    monkeypatch.setattr(core, "FEEDBACK_SECONDS", 0.05)
    evo = evolve({"a": Clerk()}, store=store)
    (episode,) = evo.episodes(1)
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            with pytest.raises(StoreError, match="locked or silent"):
                await evo.feedback(episode, score=1)
    await until(lambda: evo._core.ratings.left > 0)
    assert evo.episode(episode.id).feedback is None


@pytest.mark.slow
async def test_an_embedder_that_stalls_holds_up_no_answer(evolve, store, monkeypatch):
    monkeypatch.setattr(core, "EMBEDDING_SECONDS", 0.5)
    going, calls = threading.Event(), []

    def remote(texts):
        calls.append(texts)
        going.wait(60 * ("stall" in texts[0]))
        return bag_of_words(texts)

    evo = evolve({"a": Clerk()}, store=store, embedder=remote)
    assert (await evo.solve("refund", type="t")).answer == "refund"
    assert [(await evo.solve(text, type="t")).answer for text in ("refund stall", "refund now")] == ["no idea"] * 2
    assert ("remote, or its index, hasn't replied" in evo.status().failures[-1].reason, calls[-1]) == (
        True,
        ["refund stall"],
    )
    going.set()
    await until(lambda: evo._core._embeddings[True].left > 0)


def test_a_libpq_string_is_not_taken_for_a_file(evolve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match="postgresql://") as refusal:
        evolve(store="host=127.0.0.1 dbname=a password=SECRET")
    assert ("SECRET" in str(refusal.value), list(tmp_path.iterdir())) == (False, [])


class Link:
    """A relay to the database server, which can be cut."""

    def __init__(self, url):
        self._target, self._open, self.up = (url.host, url.port or 5432), [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.set(host="127.0.0.1", port=self._listener.getsockname()[1]).render_as_string(False)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.up = False
        while self._open:
            with suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.up:
                    near.close()
                    continue
                self._open += [near, far := socket.create_connection(self._target)]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.mark.slow
async def test_a_server_that_is_down_at_the_start_and_again_later(evolve, postgres):
    async def back():
        link.up = True
        await until(lambda: not evo._core.recorder.trouble)

    with closing(Link(sa.make_url(postgres()))) as link:
        with pytest.warns(RuntimeWarning, match="without briefings"):
            evo = evolve({"a": Clerk()}, store=link.url)
        first = await evo.solve("refund please", type="t")
        await back()
        await evo.solve("anything", type="t")
        await evo.feedback(first, expected="refund")
        await evo.settle()
        link.cut()
        assert (await evo.solve("refund", type="t")).answer == "no idea"
        await back()
        assert ((await evo.solve("refund", type="t")).answer, len(evo.episodes())) == ("refund", 4)
        assert ["Can't use the store" in event.reason for event in evo.status().failures] == [True, True]
        await evo.aclose()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("delete from coevo_vectors", ""),
        ("update coevo_vectors set vector = x'0102'", "damaged"),
        ("update coevo_vectors set vector = zeroblob(length(vector))", "damaged"),
        (f"update coevo_vectors set vector = x'{'ff' * 128}'", "damaged"),
        ("drop table coevo_vectors", "can't be read"),
    ],
    ids=["missing", "short", "zero", "nan", "no table"],
)
async def test_a_missing_or_corrupt_index_is_made_again(evolve, store, caplog, damage, said):
    sound = sql(store, "select * from coevo_vectors")
    sql(store, damage)
    evo = evolve({"a": Clerk()}, store=store)
    episode = await evo.solve("refund please", type="t")
    assert (episode.answer, list(episode.attempts[0].similarities.values())) == ("refund", [1.0])
    assert (said in caplog.text, evo.episode(episode.id) is not None) == (True, True)
    assert "drop" in damage or sql(store, "select * from coevo_vectors") == sound


async def test_a_large_backlog_is_embedded_without_holding_up_a_task(evolve, store, monkeypatch):
    async with evolve({"a": Clerk()}, store=store) as evo:
        await teach(evo, "reset password", expected="login")
    monkeypatch.setattr(search, "_AT_ONCE", 1)

    def another(texts):
        return bag_of_words(texts)

    evo = evolve({"a": Clerk()}, store=store, embedder=another)
    await evo.solve("refund please", type="t")
    await until(lambda: len(sql(store, "select * from coevo_vectors where embedder = 'another'")) == 2)
    assert (await evo.solve("refund please", type="t")).answer == "refund"


@pytest.mark.slow
async def test_an_embedder_that_cannot_be_downloaded_is_tried_again_in_the_background(evolve, monkeypatch):
    tries, stuck = [], threading.Event()

    def download(load):
        tries.append(1)
        if len(tries) > 1:
            stuck.wait(60)
        raise OSError("the hub is out of reach")

    monkeypatch.setattr(local_embedder, "from_cache_first", download)
    monkeypatch.setattr(local_embedder, "_RETRY_SECONDS", 0)
    evo = evolve({"a": Clerk()}, embedder="nobody/nothing")
    answers = [(await evo.solve("hello")).answer for _ in range(4)]
    await until(lambda: len(tries) == 2)
    stuck.set()
    assert answers == ["no idea"] * 4
    assert "nobody/nothing: OSError: the hub is out of reach" in evo.status().failures[-1].reason
