"""Putting the shared model behind OpenAI's own client, so that a framework's real client can call it."""

import json
from typing import Any

import httpx2

from benchmarks.real.replies import CachedModel
from coevo_plugins import Tool
from coevo_plugins.records.chat import call_messages, text_only

URL = "http://localhost/v1"
"""Nothing connects to it."""


def http_client(model: CachedModel) -> Any:
    def respond(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        messages = [{"content": None} | text_only(one) for one in body["messages"]]
        reply = model(messages, [Tool.model_validate(one) for one in body.get("tools", ())])
        said = {"role": "assistant", "content": reply.text}
        choice: dict[str, Any] = {"index": 0, "finish_reason": "length" if reply.truncated else "stop"}
        choice["message"] = call_messages(reply.tool_calls, reply.text, "call", 0)[0] if reply.tool_calls else said
        usage = reply.usage.model_dump(exclude={"calls"}) | {"total_tokens": reply.usage.tokens}
        head = {"id": "1", "object": "chat.completion", "created": 0, "model": model.name}
        return httpx2.Response(200, json=head | {"choices": [choice], "usage": usage})

    return httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
