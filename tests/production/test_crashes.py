from collections import Counter

import pytest

from coevo_plugins.store import jobs
from coevo_plugins.store.database import Database
from support import Asker, Clerk, Tally, counts, reasons, teach

KILLING = """
    import itertools, random, signal, time
    from coevo_plugins.store import jobs

    jobs.LEASE_SECONDS = 0.05  # or each life would wait for the last one's job

    def engine(store):
        return Evolution({"a": Clerk()}, store=store, embedder=bag_of_words, plugins=[Tally()])

    def live(life, ready):
        evo = engine(store)
        for n in itertools.count():
            episode = evo.solve_sync(f"task {life} {n}", type="t")
            os.write(ready, b".")
            evo.feedback_sync(episode, score=0, expected=f"answer {life} {n}")
            os.write(1, f"{episode.id}\\n".encode())
            if n % 2:
                evo.settle_sync()

    with engine(":memory:") as warm:  # so that no life is spent on imports
        for text in ("one", "two"):
            warm.feedback_sync(warm.solve_sync(text, type="t"), expected=text)
            warm.settle_sync()

    rng = random.Random(0)
    for life in range(LIVES):
        heard, ready = os.pipe()
        if not (child := os.fork()):
            try:
                live(life, ready)
            finally:
                os._exit(1)
        os.close(ready)
        if life % 10:  # the others are killed while they open the store, or create it
            assert os.read(heard, 1)
        time.sleep(rng.uniform(0, 0.06))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        os.close(heard)
"""


@pytest.mark.slow
def test_after_many_kills_each_acknowledged_feedback_took_effect_exactly_once(evolve, script, any_store):
    acknowledged = script(KILLING.replace("LIVES", "25" if "://" in any_store else "100"), any_store)
    evo = evolve({"a": Clerk()}, store=any_store, plugins=[Tally()])
    evo.settle_sync()  # which parks a job that was killed six times running
    settled = evo.settle_sync(retry=True)
    rated = [episode for episode in evo.episodes() if episode.feedback]
    ids = Counter(episode.id for episode in rated)
    assert (settled.waiting, settled.parked) == (0, 0)
    assert set() < set(acknowledged) <= set(ids)
    assert counts(evo) == {("a#1", "t"): (0, len(rated))}
    assert Counter(event.episode for event in evo.events("credited")) == ids
    assert Counter(one.origin.episodes[0] for one in evo.insights("example", retired=True)) == ids
    assert sorted(map(int, (e.reason for e in evo.events("note") if e.plugin == "Tally"))) == [*range(1, len(ids) + 1)]


async def test_a_job_whose_process_keeps_dying_is_parked(evolve, tmp_path, monkeypatch):
    await teach(evolve({"a": Clerk()}, store=tmp_path / "s.db", learning="off"), "hello", score=1)
    monkeypatch.setattr(jobs, "LEASE_SECONDS", 0.0)
    with Database(tmp_path / "s.db").write() as tx:
        assert all(jobs.claim(tx, {"agent:a", "plugin:proof", "plugin:credit"}) for _ in range(6))
    monkeypatch.undo()
    evo = evolve({"a": Clerk()}, store=tmp_path / "s.db")
    assert ((await evo.settle()).parked, "keeps dying" in reasons(evo, "failure")[0]) == (1, True)
    await evo.settle(retry=True)
    assert counts(evo) == {("a#1", "t"): (1, 1)}


@pytest.mark.slow
def test_a_script_exits_with_a_model_call_hanging_and_loses_nothing(evolve, script, tmp_path):
    code = """
        import threading
        called = threading.Event()
        def hangs(messages):
            called.set()
            threading.Event().wait()
        evo = Evolution({"a": Clerk()}, store=store, embedder=bag_of_words, plugins=[Asker()], model=hangs)
        for n in range(5):
            evo.feedback_sync(evo.solve_sync(f"task {n}", type="t"), score=1)
        called.wait()
    """
    script(code, tmp_path / "s.db")
    evo = evolve({"a": Clerk()}, store=tmp_path / "s.db", plugins=[Asker()], model=lambda messages: "rule")
    with evo._core.database.read() as tx:
        assert not any(row.lease for row in tx.execute(jobs.jobs.select()))
    assert evo.settle_sync().waiting == 0
    assert (counts(evo), len(evo.insights("lesson")) > 0) == ({("a#1", "t"): (5, 5)}, True)
