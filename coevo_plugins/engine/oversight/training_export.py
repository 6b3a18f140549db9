"""Rewarded replies, as a trainer reads them."""

from collections import defaultdict
from statistics import fmean, pstdev
from typing import Any

from coevo_plugins.records.changes import Event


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
            "prompt": one["messages"],
            "completion": one.get("completion") or [{"role": "assistant", "content": one["reply"]}],
            **({"tools": one["tools"]} if one.get("tools") else {}),
            "reward": one["reward"],
            "advantage": (one["reward"] - mean) / deviation if deviation > 1e-9 else 0.0,
            **{name: one[name] for name in ("role", "type", "profile", "round")},
        }

    return [row(one) for one in kept]
