"""A tool stream, and a scripted model that calls the tool which the last example called."""

import json

from coevo_plugins import Reply
from support import Raw


def tool(name):
    parameters = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    return {"type": "function", "function": {"name": name, "description": f"Do a {name}.", "parameters": parameters}}


TOOLS = [tool("refund"), tool("escalate")]


def rows(count):
    return [
        {
            "text": f"The parcel never came for order A{n}",
            "type": "t",
            "instructions": "Use one tool.",
            "tools": TOOLS,
            "expected_calls": [{"name": "escalate", "arguments": {"order": f"A{n}"}}],
            "comment": "Lost parcels go to a manager.",
        }
        for n in range(count)
    ]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def copy_last_call(messages):
    if not (asked := messages[-1]["content"]).startswith("The parcel"):
        return "NONE"
    shown = [call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()]
    function = {"name": (shown or ["refund"])[-1], "arguments": json.dumps({"order": asked.split()[-1].lower()})}
    said = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": function}]}
    choices = [{"index": 0, "message": said, "finish_reason": "tool_calls"}]
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    head = {"id": "1", "created": 0, "model": "m", "object": "chat.completion"}
    return Raw(200, json.dumps(head | {"choices": choices, "usage": usage}))


def refunder(result="No such order", name="refund"):
    """A function agent that makes one tool call, and then replies."""

    def agent(task, briefing):
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": '{"order": "A1"}'}}
        messages = [
            *briefing.messages(task, system="You handle orders."),
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": result() if callable(result) else result},
        ]
        return Reply(text="Refunded.", messages=messages, tools=TOOLS)

    return agent
