import os
import subprocess
import sys

import numpy as np
import pytest

from coevo_plugins import Policy
from coevo_plugins.memory import index
from coevo_plugins.memory.embedder import resolve_embedder, unit
from support import Changes, Clerk, lesson, teach


async def test_filters_apply_before_the_limit(evolve):
    theirs = [lesson(f"Refund request number {n} needs a receipt.", "b") for n in range(40)]
    clerk = Clerk()
    evo = evolve({"a": clerk, "b": clerk}, plugins=[Changes(*theirs, lesson("Water the plants.", "a#1"))])
    await teach(evo, "hello", score=0)
    while (await evo.solve("refund request", type="t")).team[0].agent != "a":
        pass
    assert [one.text for one in clerk.briefing.lessons] == ["Water the plants."]


async def test_vectors_are_stored_and_made_again_only_for_another_embedder(evolve, tmp_path):
    embedded = []

    async def texts_embedded_by(name):
        def encode(texts):
            embedded.extend(texts)
            return resolve_embedder(None).embed(texts)[:, : 100 + len(name)]

        encode.name = name
        embedded.clear()
        evo = evolve({"a": Clerk()}, store=tmp_path / "s.db", embedder=encode)
        if not evo.insights():
            await teach(evo, "refund please", expected="refund")
        assert (await evo.solve("money back", type="t")).answer == "refund"
        return sorted(embedded)

    assert await texts_embedded_by("one") == ["money back", "refund please"]
    assert await texts_embedded_by("one") == ["money back"]
    assert await texts_embedded_by("another") == ["money back", "refund please"]


@pytest.mark.slow
def test_texts_that_differ_only_after_a_long_start_embed_apart():
    start = "You are a helpful assistant who answers with care. " * 40
    a, b = resolve_embedder(None).embed([start + "You bake bread. " * 30, start + "You fix engines. " * 30])
    assert a @ b < 0.97
    assert a @ a == pytest.approx(1)


async def test_types_are_discovered_and_capped(evolve):
    texts = ["What is 12 times 7?", "Book me a flight to Rome", "What is 9 times 8?", "Book a flight to Oslo"]
    evo = evolve({"a": Clerk()})
    assert [(await evo.solve(text)).task.type for text in texts] == ["type-1", "type-2", "type-1", "type-2"]
    capped = evolve({"a": Clerk()}, policy=Policy(extends="adaptive", settings={"types": {"max_types": 1}}))
    assert {(await capped.solve(text)).task.type for text in texts} == {"type-1"}


@pytest.mark.parametrize("command", ["--help", "status"])
@pytest.mark.slow
async def test_importing_the_library_and_asking_for_help_or_status_load_nothing_heavy(evolve, tmp_path, command):
    await teach(evolve({"a": Clerk()}, store=tmp_path / "s.db"), "hello", expected="hi")
    heavy = {"torch", "faiss", "sentence_transformers", "openai", "dspy", "autogen_core", "alembic", "ray", "psycopg"}
    script = f"import atexit, sys, coevo_plugins.cli; atexit.register(lambda: print({heavy!r} & sys.modules.keys()))"
    arguments = [sys.executable, "-c", f"{script}; coevo_plugins.cli.main()", command]
    out = subprocess.check_output(arguments, env={**os.environ, "COEVO_STORE": str(tmp_path / "s.db")}, text=True)
    assert out.splitlines()[-1] == "set()"


def test_a_large_index_shortlists_and_still_filters_first(monkeypatch):
    monkeypatch.setattr(index, "_EXACT_ROWS", 100)
    rng = np.random.default_rng(0)
    vectors = unit((rng.normal(size=(6000, 12)) @ rng.normal(size=(12, 256)) + 3).astype(np.float32))
    found, odd = index.Index(), np.arange(1, 6000, 2)
    found.expect(3000, 256)
    for rows in (np.arange(3000, 6000), np.arange(3000)):
        found.add(rows, vectors[rows])
    assert found._signs.ntotal == 6000
    for query in vectors[:20]:
        assert [row for row, _ in found.nearest(query, odd, 5)] == odd[np.argsort(-vectors[odd] @ query)[:5]].tolist()
