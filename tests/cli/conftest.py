import json
import sys

import pytest

from coevo_plugins.cli import main
from coevo_plugins.memory import embedder
from coevo_plugins.testing import bag_of_words


@pytest.fixture
def stream(tmp_path):
    """Eight tasks about two things, which copying the nearest example answers."""
    asked = [("Where is refund {}?", "refund"), ("Reset password {}", "login")] * 4
    rows = [
        {"text": text.format(n), "expected": label, "type": "t", "instructions": "Route it."}
        for n, (text, label) in enumerate(asked)
    ]
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def real_embedder():
    """A test that asks for this has the command load its default embedding model."""


@pytest.fixture
def coevo(monkeypatch, capsys, request):
    """Runs the command in this process, and returns its exit code, output and errors."""
    if "real_embedder" not in request.fixturenames:
        monkeypatch.setattr(embedder, "_named", lambda name: embedder.resolve_embedder(bag_of_words))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["coevo", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def run(coevo, stream, server, tmp_path):
    def run(*extra):
        status, out, err = coevo(
            "run", stream, "--store", tmp_path / "s.db", "--model", "m", "--base-url", server.url, "--json", *extra
        )
        return json.loads(out) if status == 0 else err

    return run
