"""Model replies, kept on disk, so that a run resumes and arms that ask the same thing get the same reply."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from coevo_plugins import LocalModel, OpenAIModel, Reply, SetupError, Usage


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

    def __call__(self, messages: list[dict[str, str]]) -> Reply:
        key = hashlib.sha256(json.dumps([self._settings, messages], sort_keys=True).encode()).hexdigest()
        if not self._execute("SELECT 1 FROM replies WHERE key = ?", key):
            self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", key, self._model(messages).model_dump_json())
        reply = Reply.model_validate_json(self._execute("SELECT reply FROM replies WHERE key = ?", key)[0][0])
        self.used += reply.usage
        return reply

    def __deepcopy__(self, memo: object) -> "CachedModel":
        return self  # DSPy copies its LMs, and the count must stay whole

    def _execute(self, statement: str, *values: str) -> list[tuple[str]]:
        with closing(sqlite3.connect(self._cache, timeout=30)) as connection, connection:
            return connection.execute(statement, values).fetchall()
