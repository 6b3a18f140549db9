"""Model replies, kept on disk, so that a run resumes and arms that ask the same thing get the same reply."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from coevo_plugins import LocalModel, OpenAIModel, Reply, SetupError, Tool, Usage
from coevo_plugins.records.chat import read_call


class CachedModel:
    """A cached reply is counted at the price of the call that it stands for."""

    def __init__(
        self, name: str, base_url: str | None, max_tokens: int, cache: Path, temperature: float = 0, sample: int = 0
    ) -> None:
        self.name = name
        self.used = Usage()
        self._cache = cache
        self._settings = [name, max_tokens, temperature, sample]
        self._model: LocalModel | OpenAIModel
        if not name.startswith("local:"):
            self._model = OpenAIModel(name, base_url=base_url, max_tokens=max_tokens, temperature=temperature)
        elif temperature:
            raise SetupError(f"{name} decodes greedily, so it can't be sampled for a vote. Serve it from an endpoint.")
        else:
            self._model = LocalModel(name.removeprefix("local:"), max_tokens=max_tokens)
        self._execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")

    def __call__(self, messages: list[dict[str, Any]], tools: Sequence[Tool] = ()) -> Reply:
        asked = [self._settings, [_comparable(one) for one in messages], *(tool.as_openai() for tool in tools)]
        key = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        if not self._execute("SELECT 1 FROM replies WHERE key = ?", key):
            new = self._model(messages, tools) if isinstance(self._model, OpenAIModel) else self._model(messages)
            self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", key, new.model_dump_json())
        reply = Reply.model_validate_json(self._execute("SELECT reply FROM replies WHERE key = ?", key)[0][0])
        self.used += reply.usage
        return reply

    def __deepcopy__(self, memo: object) -> "CachedModel":
        return self  # DSPy copies its LMs, and the count must stay whole

    def _execute(self, statement: str, *values: str) -> list[tuple[str]]:
        with closing(sqlite3.connect(self._cache, timeout=30)) as connection, connection:
            return connection.execute(statement, values).fetchall()


def _comparable(message: dict[str, Any]) -> dict[str, Any]:
    """Without what each framework writes in its own way: the ids of tool calls, and the spacing of their JSON."""
    calls = [str(read_call(call)) for call in message.get("tool_calls") or ()]
    rest = {name: value for name, value in message.items() if name not in ("tool_calls", "tool_call_id")}
    return rest | ({"tool_calls": calls} if calls else {})
