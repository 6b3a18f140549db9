"""A wrapper's connection to its engine: turning a call into a task, and an episode back into a result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dspy

from coevo_dspy import fields
from coevo_dspy.adapter import DSPyAdapter, Request
from coevo_dspy.metrics import MetricScorer
from coevo_dspy.models import provider_runs_tools
from coevo_plugins import Episode, Evolution, Pool, Task, carry_tags
from coevo_plugins.kit import attach_episode, current_tags

TaskText = str | Callable[[dict[str, Any]], str] | None

log = logging.getLogger("coevo_plugins")


_TAGS = "coevo_tags"

# DSPy's threads (batch, Evaluate, Parallel) keep its own settings and drop ours. A lost scope would leak a customer.
carry_tags(lambda tags: dspy.context(**{_TAGS: dspy.settings.get(_TAGS, {}) | tags}))


@dataclass(frozen=True)
class Connection:
    evolution: Evolution
    pool: Pool
    adapters: Sequence[DSPyAdapter]
    task_text: TaskText
    metric: MetricScorer | None
    frozen: bool = False

    def __deepcopy__(self, memo: Any) -> "Connection":
        """Optimisers copy a program and run it many times over. None of that may teach it."""
        return replace(self, pool=self.pool.frozen(), frozen=True)

    def task(self, request: Request) -> Task:
        names = self.adapters[0].input_names()
        positional = {names[at] if at < len(names) else f"arg{at}": value for at, value in enumerate(request.args)}
        inputs = positional | {
            name: value
            for name, value in request.kwargs.items()
            if name not in ("config", "lm", "demos", "signature") or name in names
        }
        histories = [value for value in inputs.values() if isinstance(value, dspy.History)]
        turns = [{name: turn[name] for name in inputs if name in turn} for one in histories for turn in one.messages]
        data = fields.encode(inputs)
        predictors = (one for adapter in self.adapters for one in adapter.predictors.values())
        whole = len(request.args) <= len(names) and fields.survives(inputs, data, self.adapters[0].annotations)
        return Task(
            **dspy.settings.get(_TAGS, {}) | current_tags(),
            text=self._text(inputs),
            earlier=tuple(self._text(turn) for turn in turns if turn),
            input=request,
            data=data,
            replayable=whole and not any(provider_runs_tools(one, request.kwargs) for one in predictors),
        )

    def deliver(self, episode: Episode, request: Request) -> Any:
        result = episode.result
        if not request.alone:
            self._adopt(episode, request)
        carrier = result[0] if isinstance(result, tuple) and result else result
        if isinstance(carrier, dspy.Example | Exception):
            attach_episode(carrier, None if self.frozen else episode.id, as_attribute=True)
            vars(carrier)["coevo_recalled"] = episode.recalled  # an attribute, and not a field
        if isinstance(result, Exception):
            raise result
        return result

    def _text(self, inputs: dict[str, Any]) -> str:
        try:
            if isinstance(self.task_text, str):
                return str(inputs[self.task_text])
            if self.task_text:
                return str(self.task_text(inputs))
        except Exception:
            log.exception("task_text= failed, so the usual text is embedded")
        return fields.task_text(inputs)

    def _adopt(self, episode: Episode, request: Request) -> None:
        """The winner's trace and history become the caller's, and fields that it lost the vote on are replaced."""
        trace, values = request.traces[id(episode.result)]
        if (parent := dspy.settings.trace) is not None and (most := dspy.settings.max_trace_size) > 0:
            parent.extend(trace)
            del parent[:-most]
        for given, own in zip((*request.args, *request.kwargs.values()), values, strict=True):
            if isinstance(given, dspy.History):
                given.messages[:] = own.messages
        mine = episode.runs[episode.chosen].answer
        if isinstance(episode.answer, dict) and isinstance(mine, dict) and isinstance(episode.result, dspy.Example):
            voted = {name: value for name, value in episode.answer.items() if value != mine.get(name)}
            for name, value in fields.decode(voted, self.adapters[0].annotations).items():
                episode.result[name] = value
