"""Rewarded replies, as a trainer reads them."""

from collections import defaultdict
from statistics import fmean, pstdev
from typing import Any

from coevo_plugins.records.changes import Event
from coevo_plugins.records.chat import Message, read_call


def rows(events: list[Event]) -> list[dict[str, Any]]:
    """An advantage is a reward less its role's mean, over its role's standard deviation."""
    kept: list[dict[str, Any]] = [{**one.data, "round": one.episode} for one in events if "messages" in one.data]
    rewards = defaultdict(list)
    for one in kept:
        rewards[one["role"]].append(one["reward"])
    spreads = {role: (fmean(own), pstdev(own)) for role, own in rewards.items()}

    def row(one: dict[str, Any]) -> dict[str, Any]:
        mean, deviation = spreads[one["role"]]
        return {
            "prompt": _for_templates(one["messages"]),
            "completion": _for_templates(one.get("completion", [])) or [{"role": "assistant", "content": one["reply"]}],
            **({"tools": one["tools"]} if one.get("tools") else {}),
            "reward": one["reward"],
            "advantage": (one["reward"] - mean) / deviation if deviation > 1e-9 else 0.0,
            **{name: one[name] for name in ("role", "type", "profile", "round")},
        }

    return [row(one) for one in kept]


def _for_templates(messages: list[Message]) -> list[Message]:
    """transformers' chat templates take a call's arguments as an object, and would quote JSON text a second time."""

    def parsed(call: Message) -> Message:
        return call | {"function": read_call(call).model_dump(include={"name", "arguments"})}

    return [
        one | {"tool_calls": [*map(parsed, one["tool_calls"])]} if one.get("tool_calls") else one for one in messages
    ]
