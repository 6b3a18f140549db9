import threading

import pytest

from coevo_plugins.memory.embedder import Embedder, NotInMemory, from_memory
from coevo_plugins.testing import bag_of_words


def test_only_a_cached_text_is_embedded_from_memory():
    embedder = Embedder("words", bag_of_words)
    vector = embedder.embed(["a refund"])

    assert (from_memory(lambda: embedder.embed(["a refund"])) == vector).all()
    with pytest.raises(NotInMemory):
        from_memory(lambda: embedder.embed(["a refund", "a parcel"]))
    assert len(embedder.embed(["a parcel"])) == 1

    embedder.forget()
    with pytest.raises(NotInMemory):
        from_memory(lambda: embedder.embed(["a refund"]))


def test_a_cached_text_does_not_wait_for_a_stalled_model():
    stalled, resume = threading.Event(), threading.Event()

    def encode(texts):
        if texts == ["slow"]:
            stalled.set()
            resume.wait(10)
        return bag_of_words(texts)

    embedder = Embedder("words", encode)
    embedder.embed(["a refund"])
    (other := threading.Thread(target=embedder.embed, args=(["slow"],))).start()
    stalled.wait(10)
    embedder.embed(["a refund"])

    assert other.is_alive()
    resume.set()
    other.join()
