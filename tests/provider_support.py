"""A provider on loopback that calls tools, streams in pieces, keeps conversations, and refuses as real ones do."""

import itertools
import json

from support import Raw, Server

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
TOO_LONG = Raw(400, json.dumps({"error": {"message": "Too long.", "code": "context_length_exceeded"}}))


def call(name, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def unpaired(messages):
    waiting = []
    for one in messages:
        if one["role"] == "tool" and one["tool_call_id"] in waiting:
            waiting.remove(one["tool_call_id"])
        elif waiting or one["role"] == "tool":
            return True
        else:
            waiting = [made["id"] for made in one.get("tool_calls") or ()]
    return bool(waiting)


class Provider(Server):
    """`reply(messages)` gives text, a `call`, a list of those, or a `Raw`. It speaks both of OpenAI's APIs."""

    def __init__(self):
        super().__init__()
        self.reply, self.kept, self._ids = lambda messages: "fine", {}, itertools.count()

    @property
    def last(self):
        return json.dumps(self.requests[-1])

    def _respond(self, body, authorization):
        id, responses_api = next(self._ids), "input" in body
        messages = self._conversation(body) if responses_api else body["messages"]
        if unpaired(messages):
            return Raw(422, json.dumps({"error": {"message": "A tool call lacks its result."}}))
        reply = self.reply(messages)
        if isinstance(reply, Raw):
            return reply
        parts = reply if isinstance(reply, list) else [reply]
        text = "".join(one for one in parts if isinstance(one, str))
        made = [one for one in parts if isinstance(one, dict)]
        calls = [{"id": f"call_{id}_{at}", "type": "function", "function": one} for at, one in enumerate(made)]
        return (self._response if responses_api else self._completion)(body, id, text, calls)

    def _completion(self, body, id, text, calls):
        head = {"id": f"chatcmpl-{id}", "created": 0, "model": body["model"]}
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        if not body.get("stream"):
            said = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
            choices = [end | {"message": said}]
            return Raw(200, json.dumps(head | {"object": "chat.completion", "choices": choices, "usage": USAGE}))
        deltas = [{"content": text[at : at + 3]} for at in range(0, len(text), 3)]
        deltas += [{"tool_calls": [{"index": at, **one}]} for at, one in enumerate(calls)]
        chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", **one}}]} for one in deltas]
        chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": USAGE}]
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | one) for one in chunks]
        data = "".join(f"data: {one}\n\n" for one in [*events, "[DONE]"])
        return Raw(200, data, {"Content-Type": "text/event-stream"})

    def _items(self, body):
        return [*self.kept.get(body.get("previous_response_id"), ()), *body["input"]]

    def _conversation(self, body):
        """As the Responses API does, it carries over earlier items, and not earlier instructions."""
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for one in self._items(body):
            if one.get("type") == "function_call":
                messages.append({"role": "assistant", "tool_calls": [{"id": one["call_id"]}]})
            elif one.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": one["call_id"], "content": one["output"]})
            else:
                messages.append({"role": one["role"], "content": text_of(one)})
        return messages

    def _response(self, body, id, text, calls):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [{"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}] * bool(text)
        output += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": one["id"], **one["function"]} for one in calls
        ]
        if body.get("store", True):
            self.kept[f"resp_{id}"] = [*self._items(body), *output]
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        head = {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": body["model"], "usage": usage}
        return Raw(200, json.dumps(head | {"status": "completed", "output": output}))
