"""Model replies, kept on disk, so that a run resumes and arms that ask the same thing get the same reply."""

import hashlib
import json
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from coevo_plugins import LocalModel, OpenAIModel, Reply, Tool, Usage
from coevo_plugins.records.chat import read_call

_ABOUT = "Recorded replies of a large model, unedited, by the SHA-256 of the prompt. They are model-written."
_SECONDS = 1800  # a small server may be answering several runs at once


class CachedModel:
    """A cached reply is counted at the price of the call that it stands for. `calls.jsonl` lists every call."""

    def __init__(
        self, name: str, base_url: str | None, max_tokens: int, cache: Path, temperature: float = 0, sample: int = 0
    ) -> None:
        self.name = name
        self.used = Usage()
        self._cache = cache
        self._settings = [name, max_tokens, temperature, sample]
        self._model: LocalModel | OpenAIModel
        self._base_url, self._asked = base_url, Counter[str]()
        if not name.startswith("local:"):
            self._model = OpenAIModel(
                name, base_url=base_url, max_tokens=max_tokens, temperature=temperature, timeout=_SECONDS
            )
        else:
            self._model = LocalModel(name.removeprefix("local:"), max_tokens=max_tokens, temperature=temperature)
        self._max_tokens = max_tokens
        self._execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")

    def __call__(self, messages: list[dict[str, Any]], tools: Sequence[Tool] = ()) -> Reply:
        asked = [self._settings, [_comparable(one) for one in messages], *(tool.as_openai() for tool in tools)]
        key = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
        if not self._execute("SELECT 1 FROM replies WHERE key = ?", key):
            new = self._model(messages, tools) if isinstance(self._model, OpenAIModel) else self._model(messages)
            self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", key, new.model_dump_json())
        reply = Reply.model_validate_json(self._execute("SELECT reply FROM replies WHERE key = ?", key)[0][0])
        self.used += reply.usage
        with self._cache.with_name("calls.jsonl").open("a", encoding="utf-8") as log:
            print(json.dumps({"messages": messages, "reply": reply.text}), file=log)
        return reply

    def sampling(self, temperature: float) -> Callable[..., Reply]:
        """The same model at a temperature. A prompt gets a new sample each time that this run asks it."""

        def model(messages: list[dict[str, Any]], tools: Sequence[Tool] = ()) -> Reply:
            self._asked[prompt := json.dumps(messages)] += 1
            own = CachedModel(
                self.name, self._base_url, self._max_tokens, self._cache, temperature, self._asked[prompt]
            )
            reply = own(messages, tools)
            self.used += own.used
            return reply

        return model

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


class RecordedModel:
    """Replays a large model's recorded replies. The file holds each prompt's hash, since a prompt quotes the stream.

    To record: a prompt that has no reply is written to the output folder, and the run waits for a reply beside it.
    """

    def __init__(self, recording: Path, out: Path) -> None:
        self._recording, self._out = recording, out

    def __call__(self, messages: list[dict[str, str]]) -> Reply:
        prompt = "\n\n".join(message["content"] for message in messages)
        key = hashlib.sha256(prompt.encode()).hexdigest()[:16]
        kept: dict[str, Any] = {"about": _ABOUT, "replies": {}}
        if self._recording.exists():
            kept = json.loads(self._recording.read_text())
        if key not in kept["replies"]:
            asked, answered = (self._out / f"{key}.{part}.txt" for part in ("prompt", "reply"))
            asked.write_text(prompt)
            print(f"Give {asked} to a large model, and save its first reply as {answered}.", file=sys.stderr)
            while not answered.exists() or not answered.read_text():
                time.sleep(1)
            kept["replies"][key] = answered.read_text()
            self._recording.parent.mkdir(exist_ok=True)
            self._recording.write_text(json.dumps(kept, indent=1) + "\n")
        return Reply(text=kept["replies"][key])
