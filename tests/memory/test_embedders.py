import os
import subprocess
import sys
import uuid

import pytest

from coevo_plugins import Evolution
from coevo_plugins.memory.embedder import DEFAULT_MODEL, Embedder, resolve_embedder
from coevo_plugins.models.local_embedder import LocalEmbedder
from coevo_plugins.testing import bag_of_words
from support import Clerk, teach

MODELS = [DEFAULT_MODEL, "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
PAIRS = [
    ("Book me a flight to Rome", "I need a plane ticket to Oslo"),
    ("What is 12 times 7?", "What is 9 multiplied by 8?"),
    ("How long do I roast a chicken?", "How hot should the oven be to roast a duck?"),
    ("I want a refund for my order", "Please give me my money back for this order"),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
async def test_the_same_thresholds_tell_tasks_apart_with_each_model(evolve, model):
    evo = evolve({"a": Clerk()}, embedder=model)
    first, second = [[(await evo.solve(text)).task.type for text in texts] for texts in zip(*PAIRS, strict=True)]
    assert (len(set(first)) >= 3, second) == (True, first)
    assert ("calibrated" in resolve_embedder(model).name) == ("e5" in model)


@pytest.mark.slow
def test_a_header_of_ids_doesnt_hide_what_follows_it():
    header = " ".join(str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))) for n in range(12))
    printer, badge = resolve_embedder(None).embed([f"{header} {text}" for text in ("jammed printer", "lost badge")])
    assert printer @ badge < 0.999


async def test_a_text_that_is_too_long_for_the_embedder_holds_up_nothing(coevo_engine):
    def hosted(texts):
        if max(map(len, texts)) > 1000:
            raise ValueError("too long")
        return bag_of_words(texts)

    evo = coevo_engine({"a": Clerk()}, embedder=hosted)
    for text, label in (("where is parcel " * 150, "logistics"), ("reset my password", "login")):
        await teach(evo, text, expected=label)
    assert [(await evo.solve(text, type="t")).answer for text in ("where is parcel", "my password")] == [
        "logistics",
        "login",
    ]


def test_an_embedder_that_is_down_is_not_taken_for_one_that_refuses_a_text():
    def down(texts):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        Embedder("down", down).embed(["long " * 500])


@pytest.mark.slow
def test_an_embeddings_endpoint_needs_no_torch(server):
    script = """
import sys
from coevo_plugins import Evolution

def clerk(task, briefing):
    return briefing.examples[-1].answer

with Evolution(clerk, store=":memory:", embedder="openai:e") as evo:
    evo.add_examples([("where is parcel", "logistics"), ("reset my password", "login")])
    print(evo.solve_sync("my password").answer, "torch" in sys.modules)
"""
    env = os.environ | {"OPENAI_BASE_URL": server.url}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "login False\n"


def test_the_model_starts_loading_once_there_is_an_agent(monkeypatch):
    started = []
    monkeypatch.setattr(LocalEmbedder, "start", lambda self: started.append(self))
    with Evolution(store=":memory:") as evo:
        assert not started
        evo.bind({"a": Clerk()})
        assert started
