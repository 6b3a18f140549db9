"""An OpenAI-compatible server on loopback that refuses a conversation as one real provider does."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from typing import Any, NamedTuple, Self

Messages = Sequence[Mapping[str, Any]]

_OWN = "own"  # begins the ids of its own calls


class _Strictness(NamedTuple):
    source: str
    error: str
    refuses: Callable[[Messages], bool]


def _composed(messages: Messages) -> list[Mapping[str, Any]]:
    """The messages with calls that it didn't make. Sending back what it made is the framework's own duty."""
    return [one for one in messages if any(not call["id"].startswith(_OWN) for call in one.get("tool_calls") or ())]


def _this_turn(messages: Messages) -> Messages:
    return messages[max(at for at, one in enumerate(messages) if one["role"] == "user") :]


STRICT_PROVIDERS = {
    "gemini": _Strictness(
        "https://ai.google.dev/gemini-api/docs/thought-signatures",
        "Function call is missing a thought_signature in functionCall parts.",
        lambda sent: any(
            "thought_signature" not in json.dumps(one["tool_calls"][0]) for one in _composed(_this_turn(sent))
        ),
    ),
    "deepseek": _Strictness(
        "https://api-docs.deepseek.com/guides/thinking_mode",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        lambda sent: any("reasoning_content" not in one for one in _composed(sent)),
    ),
    "mistral": _Strictness(
        "https://github.com/mistralai/mistral-common/blob/main/src/mistral_common/protocol/instruct/validator.py",
        "Unexpected role 'user' after role 'tool'",
        lambda sent: any(
            not one.get("tool_call_id", _OWN).startswith(_OWN) and after["role"] == "user"
            for one, after in pairwise(sent)
        ),
    ),
    "claude": _Strictness(
        "https://docs.claude.com/en/docs/build-with-claude/extended-thinking",
        "Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
        lambda sent: bool(_composed(_this_turn(sent))),
    ),
}
"""By provider: the page that states its demand, its error, and which conversations get that."""


class StrictProvider(ThreadingHTTPServer):
    """A context manager. Its model calls one tool for each task that begins "where is", and then gives the final reply.

    Args:
        name: A key of `STRICT_PROVIDERS`.
        tool: The name of the tool, which takes no arguments and returns "found".
        final_reply: The assistant's last message, in OpenAI's form.

    Attributes:
        url: The base URL.
        requests: The messages of each request that it took, as JSON.
        refused: Those of each request that it refused.
    """

    def __init__(self, name: str, tool: str, final_reply: Mapping[str, Any]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[str] = []
        self.refused: list[str] = []
        self._strictness, self._tool, self._final, self._ids = STRICT_PROVIDERS[name], tool, final_reply, count()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def respond(self, messages: Messages) -> tuple[int, Mapping[str, Any]]:
        """Return the HTTP status and the body for a request's messages."""
        if self._strictness.refuses(messages):
            self.refused.append(json.dumps(messages))
            return 400, {"error": {"message": self._strictness.error}}
        self.requests.append(json.dumps(messages))
        id, sent = f"{_OWN}{next(self._ids):06}", self.requests[-1]
        call = {"id": id, "type": "function", "function": {"name": self._tool, "arguments": "{}"}}
        said = self._final if "found" in sent[sent.rfind("where is") :] else {"tool_calls": [call]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": None, **said}}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return 200, {
            "id": id,
            "object": "chat.completion",
            "created": 0,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }


class _Handler(BaseHTTPRequestHandler):
    server: StrictProvider

    def do_POST(self) -> None:
        status, body = self.server.respond(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
