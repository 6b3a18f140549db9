import asyncio
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from coevo_plugins import Policy
from coevo_plugins.testing import bag_of_words
from support import Clerk, Tally, teach, until

# Withholding would hide examples at random. The rest only cost time here.
IDLE = ("withholding", "codream", "proof", "growth", "specialists", "routing", "escalation", "focus", "conflicts")
SCOPES = [f"customer-{n}" for n in range(8)]


def check(evo, tasks):
    """Each scope's only example has the scope's name as its answer, so a stray briefing gives a wrong answer."""
    episodes = evo.episodes()
    assert [episode.number for episode in episodes] == [*range(1, len(SCOPES) + tasks + 1)]
    assert [episode.answer for episode in episodes[len(SCOPES) :]] == [e.task.scope for e in episodes[len(SCOPES) :]]
    assert sum(skill.count for skill in evo.skills()) == evo.usage()["serving"].calls == len(episodes)
    assert [int(e.reason) for e in evo.events("note") if e.plugin == "Tally"] == [*range(1, len(episodes) + 1)]
    assert len(evo.profiles()) == 1 + len(episodes) // 10
    assert evo.events("failure") == []


def options(store):
    policy = Policy(extends="adaptive", without=IDLE)
    return {"store": store, "plugins": [Tally(grows=True)], "policy": policy, "learning": "background"}


async def seeded(evolve, agent, store):
    evo = evolve({"a": agent}, **options(store))
    for scope in SCOPES:
        await teach(evo, "who am I", scope=scope, score=0, expected=scope)
    return evo


@pytest.mark.slow
async def test_200_tasks_in_flight_in_one_loop(evolve, any_store):
    gate, copy = asyncio.Barrier(200), Clerk()

    async def agent(task, briefing):
        if task.text != "who am I":
            await gate.wait()
        return copy(task, briefing)

    async def one(n):
        await evo.feedback(await evo.solve(f"who am I {n}", type="t", scope=SCOPES[n % 8]), score=0.7)

    evo = await seeded(evolve, agent, any_store)
    await asyncio.gather(*map(one, range(200)))
    await evo.settle()
    check(evo, 200)


@pytest.mark.slow
def test_16_threads(evolve, tmp_path):
    def one(n):
        evo.feedback_sync(evo.solve_sync(f"who am I {n}", type="t", scope=SCOPES[n % 8]), score=0.7)

    evo = asyncio.run(seeded(evolve, Clerk(), tmp_path / "s.db"))
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(one, range(96)))
    evo.settle_sync()
    check(evo, 96)


@pytest.mark.slow
def test_4_processes_forked_from_one_that_is_serving_and_then_leaves(evolve, script, any_store):
    code = f"""
        policy = Policy(extends="adaptive", without={IDLE})
        evo = Evolution({{"a": Clerk()}}, store=store, embedder=bag_of_words, plugins=[Tally(True)], policy=policy)
        def serve(count):
            for n in range(count):
                evo.feedback_sync(evo.solve_sync(f"who am I {{n}}", type="t", scope={SCOPES}[n % 8]), score=0.7)

        children = []
        for _ in range(4):
            serve(2)  # so that it is learning when it forks
            if not (child := os.fork()):
                serve(20)
                learned_here = evo.settle_sync().waiting == 0
                evo.close()
                os._exit(0 if learned_here else 1)
            children.append(child)
        evo.close()
        print([os.waitpid(child, 0)[1] for child in children])
    """
    asyncio.run(seeded(evolve, Clerk(), any_store)).close()
    assert script(code, any_store) == ["[0, 0, 0, 0]"]
    check(evolve(store=any_store), 88)


@pytest.mark.slow
def test_a_child_embeds_and_learns_in_the_background_after_the_parent_has_warmed_up(script, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    code = """
        import asyncio
        async def model(messages):
            return "rule"
        evo = Evolution({"a": Clerk()}, store=store, plugins=[Asker()], model=model)
        evo.warm()
        evo.solve_sync("Served by the parent")
        async def child():
            await evo.feedback(await evo.solve("Where is my refund?"), expected="refund")
            await until(lambda: evo.insights("example") and evo.insights("lesson"))
            print((await evo.solve("Has my refund come?")).answer, flush=True)
        if not os.fork():
            asyncio.run(child())
            os._exit(0)
        evo.close()
        os.wait()
    """
    assert script(code, tmp_path / "s.db") == ["refund"]


@pytest.mark.slow
async def test_no_event_loop_runs_the_embedder_or_a_statement(evolve, tmp_path):
    places = set()

    def note(what):
        places.add((what, asyncio._get_running_loop() is not None))

    def embedder(texts):
        note("embedding")
        return bag_of_words(texts)

    evo = evolve({"a": Clerk(), "b": Clerk()}, store=tmp_path / "s.db", embedder=embedder, learning="background")
    sa.event.listen(evo._core.database._engine, "before_cursor_execute", lambda *_: note("statement"))
    for n in range(12):
        await evo.feedback(await evo.solve(f"task {n}", conversation=n // 2), expected="x")
        await evo.settle()
    await evo.aclose()
    assert places == {("embedding", False), ("statement", False)}


@pytest.mark.slow
async def test_a_host_sees_what_another_has_learned(evolve, any_store):
    serving = evolve({"a": Clerk()}, store=any_store, learning="off")
    evolve({"a": Clerk()}, store=any_store, learning="background")
    await serving.feedback(await serving.solve("refund please"), expected="refund")
    await until(serving.insights)
    assert (await serving.solve("refund now please")).answer == "refund"
    assert (await serving.solve("completely unrelated words")).task.type == "type-2"


@pytest.mark.slow
def test_a_second_process_carries_on_with_everything_learned(evolve, any_store):
    script = """
        import sys
        from coevo_plugins import Evolution
        from coevo_plugins.testing import bag_of_words
        evo = Evolution({"a": lambda task, briefing: "no idea"}, store=sys.argv[1], embedder=bag_of_words)
        evo.feedback_sync(evo.solve_sync("Where is my refund?"), expected="refund_status")
        evo.settle_sync()
        evo.solve_sync("I can't log in", key="ticket-7")
    """
    store = any_store
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), store], check=True)

    bare = evolve(store=store)
    bare.feedback_sync(key="ticket-7", expected="login")
    assert bare.settle_sync().model_dump() == {"done": 0, "waiting": 1, "parked": 0, "lacking": ["agent:a"]}

    evo = evolve({"a": Clerk()}, store=store)
    assert evo.settle_sync().waiting == 0
    refund = evo.solve_sync("Where is my other refund?")
    assert (refund.answer, refund.task.type) == ("refund_status", evo.episodes()[0].task.type)
    assert evo.solve_sync("I still can't log in").answer == "login"
    assert sum(skill.count for skill in evo.skills()) == 2
