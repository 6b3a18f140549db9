"""Calling DSPy's LMs for learning, out of sight of the user's traces and streams."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dspy

from coevo_plugins import Model, ModelError, Reply, Usage
from coevo_plugins.kit import unshaped, without_provider_tools


@contextmanager
def untraced(settings: Mapping[str, Any]) -> Iterator[Callable[[], Usage]]:
    """Keep LM calls out of the user's trace, stream and history. Yields a function that gives their usage."""
    quiet: dict[str, Any] = {"trace": [], "send_stream": None, "disable_history": True, "coevo_run": None}
    with dspy.context(**settings, **quiet), dspy.track_usage() as tracker:

        def usage() -> Usage:
            calls = [entry for entries in tracker.usage_data.values() for entry in entries]
            counts = ([one.get(f"{part}_tokens") for part in ("prompt", "completion", "total")] for one in calls)
            return sum((Usage.of_call(*own) for own in counts), Usage())

        yield usage


def provider_runs_tools(predictor: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether a call with these arguments lets the provider run tools, such as a web search or an MCP server's."""
    lm, config = kwargs.get("lm", predictor.lm) or dspy.settings.lm, kwargs.get("config")
    settings = {**getattr(lm, "kwargs", {}), **predictor.config, **(config if isinstance(config, Mapping) else {})}
    return without_provider_tools(settings) != settings


def as_model(find_lm: Callable[[], Any]) -> Model:
    def model(messages: list[dict[str, str]]) -> Reply:
        if (lm := find_lm()) is None:
            raise ModelError("Learning needs a language model, and DSPy has none. Call dspy.configure or pass model=.")
        if (free := unshaped(own := getattr(lm, "kwargs", {}))) != own:
            lm = copy.copy(lm)
            lm.kwargs = free
        with untraced({}) as usage:
            # Uncached, or an unusable reply would come back for ever.
            output = lm("\n\n".join(message["content"] for message in messages), cache=False)[0]
        text = output.get("text") if isinstance(output, dict) else output
        return Reply(text=text or "", usage=usage().model_copy(update={"calls": 1}))

    return model
