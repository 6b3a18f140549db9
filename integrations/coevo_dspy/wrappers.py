"""`coevolve`, and the `dspy.Module` that it returns."""

import asyncio
import copy
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy import baking
from coevo_dspy.adapter import DSPyAdapter, Request, default_name, invoke
from coevo_dspy.cloning import mixed, plain_class
from coevo_dspy.link import Link, TaskText
from coevo_dspy.models import as_model, as_scorer, is_metric
from coevo_plugins import Evolution, FeedbackError, SetupError

_COPIED = "A copy of a wrapped program is a frozen snapshot, which learns nothing. Call coevolve on it again."

_wrapped: weakref.WeakValueDictionary[tuple[str, str, str | None], DSPyAdapter] = weakref.WeakValueDictionary()


class Evolving:
    """Mixed into the clone of the user's program, which so keeps its class, attributes and saved state."""

    _coevo: Link

    @property
    def evolution(self) -> Evolution:
        return self._coevo.evolution

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._coevo_inside():
            return self._coevo_forward(*args, **kwargs)
        link, request = self._coevo, Request(args, kwargs, self._coevo_target)
        turn = link.pool.begin_sync(link.task(request))
        request.alone = turn.call is not None
        return link.deliver(turn.solve_sync(), request)

    async def aforward(self, *args: Any, **kwargs: Any) -> Any:
        if self._coevo_inside():
            return await super().aforward(*args, **kwargs)  # type: ignore[misc]
        link, request = self._coevo, Request(args, kwargs, self._coevo_target)
        turn = await link.pool.begin(link.task(request))
        request.alone = turn.call is not None
        adapter = turn.adapter
        if not isinstance(adapter, DSPyAdapter) or turn.call is None:
            return link.deliver(await turn.solve(), request)
        program = self._coevo_target(adapter)[0]
        if not hasattr(plain_class(program), "aforward"):
            return link.deliver(await dspy.asyncify(turn.solve_sync)(), request)
        run = adapter.start(program, turn.call)
        try:
            with run.active():
                result = await (super().aforward if program is self else program.acall)(*args, **kwargs)  # type: ignore[misc]
        except AdapterParseError as error:
            result = error
        except Exception as error:
            await turn.abandon(error, run.total)
            raise
        return link.deliver(await turn.finish(adapter.conclude(run, result)), request)

    def feedback(
        self,
        prediction: Any = None,
        *,
        key: str | int | None = None,
        score: float | bool | None = None,
        expected: Any = None,
        comment: str | None = None,
    ) -> None:
        """Say how an answer turned out. `prediction` is a prediction, an `AdapterParseError` or an episode's id."""
        link = self._coevo
        if link.frozen:
            raise FeedbackError(_COPIED)
        id = prediction if prediction is None or isinstance(prediction, str) else episode_id(prediction)
        if expected is not None:
            expected = link.expected(expected, link.evolution.episode(id, key=key))
        link.evolution.feedback_sync(id, key=key, score=score, expected=expected, comment=comment)

    def bake(self, *, lessons: int = 5, examples: int = 8) -> Any:
        """A plain program with the best insights written into it, which runs without this library."""
        link = self._coevo
        return baking.bake(link, [self._coevo_target(adapter)[0] for adapter in link.adapters], lessons, examples)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin: Any = object.__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _coevo=copy.deepcopy(self._coevo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A store can't be pickled, so a saved program is the baked one.
        return copy.copy, (self.bake(),)

    def _coevo_inside(self) -> bool:
        """In a replay, or where a program calls itself, the episode has already begun."""
        run = dspy.settings.get("coevo_run")
        return run is not None and run.program is self

    def _coevo_target(self, adapter: DSPyAdapter) -> tuple[Any, Callable[..., Any]]:
        return self, self._coevo_forward

    def _coevo_forward(self, *args: Any, **kwargs: Any) -> Any:
        if hasattr(plain_class(self), "forward"):
            return super().forward(*args, **kwargs)  # type: ignore[misc]
        return asyncio.run(super().aforward(*args, **kwargs))  # type: ignore[misc]


class ProgramPool(Evolving, dspy.Module):
    """A wrapped list."""

    def __init__(self, members: list[Any]) -> None:
        self.members = members

    def _coevo_target(self, adapter: DSPyAdapter) -> tuple[Any, Callable[..., Any]]:
        member = self.members[self._coevo.adapters.index(adapter)]
        return member, invoke(member)


def coevolve(
    program: Any,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    task_text: TaskText = None,
    answer: str | Callable[[Any], Any] | None = None,
    metric: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Wrap a DSPy module, or a list of them, which makes a pool. The original is left as it is.

    Args:
        name: Its identity in the store. By default, its class, with the signature for DSPy's own modules.
        version: Change it when the program changes. Its insights stay, and its skills become uncertain again.
        task_text: The input field that is embedded and compared, or a function from the inputs to that text.
        answer: The output field that is scored, or a function from the prediction to what is.
        metric: A DSPy metric, which scores feedback that has `expected`. `scorer=` takes one too.
        options: `Evolution`'s, or `evolution=` to share one. `model=` may be a `dspy.LM`.
    """
    listed = isinstance(program, list | tuple)
    members = [_checked(member) for member in (program if listed else [program])]
    if not members:
        raise SetupError("coevolve was given an empty list.")
    if metric is None and callable(options.get("scorer")) and is_metric(options["scorer"]):
        metric = options.pop("scorer")
    adapters = [
        DSPyAdapter(
            member, name=own, version=None if version is None else str(version), answer=answer, whole=bool(metric)
        )
        for member, own in zip(members, _identities(members, name) if listed else [name], strict=True)
    ]
    if metric is not None:
        if "scorer" in options:
            raise SetupError("Give metric= or scorer=, not both.")
        options["scorer"] = as_scorer(metric, adapters[0].annotations, adapters[0].settings)
    if "model" in options:
        options["model"] = _models(options["model"])
    evolution, pool = Evolution.for_wrapper(adapters, options)
    if name is None and options.get("store", ":memory:") != ":memory:":
        _warn_of_namesakes(str(options["store"]), adapters)
    if listed:
        wrapper = ProgramPool([adapter.program for adapter in adapters])
    else:
        wrapper = adapters[0].program
        if clash := sorted({"feedback", "bake", "evolution"} & vars(wrapper).keys()):
            warnings.warn(f"The program's own `{clash[0]}` hides the wrapper's. Rename it to use ours.", stacklevel=2)
        wrapper.__class__ = mixed(Evolving, type(wrapper))
    wrapper._coevo = Link(evolution, pool, adapters, task_text, has_metric=metric is not None)
    return wrapper


def episode_id(prediction: Any) -> str:
    """The episode of a prediction, or of an `AdapterParseError`. Keep it to give feedback later."""
    carrier = prediction[0] if isinstance(prediction, tuple) and prediction else prediction
    own = getattr(carrier, "__dict__", {})
    for attribute in ("_coevo_episode", "coevo_episode"):
        if attribute in own:
            if own[attribute] is None:
                raise FeedbackError(_COPIED)
            return str(own[attribute])
    raise FeedbackError(
        f"This {type(prediction).__name__} carries no episode. Only a Prediction that a wrapped program returned does. "
        "For anything else, call the program inside `with tagged(key=...)`, and give feedback by key=."
    )


def _warn_of_namesakes(store: str, adapters: list[DSPyAdapter]) -> None:
    """Instructions aren't part of the name, or editing them would lose all that was learned."""
    for adapter in adapters:
        seat = adapter.seats[0]
        other = _wrapped.setdefault((store, seat.name, seat.version), adapter).seats[0]
        if other.description != seat.description:
            warnings.warn(
                f"Another program on {store} is also called {seat.name!r}, and has other instructions. They will share "
                "examples and lessons. If they do different work, give each a name=.",
                stacklevel=3,
            )


def _checked(member: Any) -> Any:
    if isinstance(member, ProgramPool):
        raise SetupError("This is already a wrapped list. Use it as it is, or wrap its `.members`.")
    if isinstance(member, dspy.Module):
        return member
    if isinstance(member, type):
        advice = (
            "Wrap it in dspy.Predict first" if issubclass(member, dspy.Signature) else "Pass an instance, not the class"
        )
    elif any(kind.__module__.startswith("autogen") for kind in type(member).__mro__):
        advice = "For an AutoGen agent or team, use coevo_autogen.coevolve"
    else:
        advice = "For a plain function, use coevo_plugins.Evolution"
    raise SetupError(f"coevo_dspy.coevolve takes a dspy.Module, not a {type(member).__name__}. {advice}.")


def _identities(members: list[Any], name: str | None) -> list[str]:
    """Members that would share a name are told apart by their own LM, and failing that by their order."""
    names = []
    for member in members:
        lms = {one.lm.model for one in member.predictors() if one.lm is not None}
        own = default_name(member) + (f"@{lms.pop()}" if len(lms) == 1 else "")
        names.append((f"{name}/{own}" if name else own).replace("#", "-"))
    return [f"{own}-{names[: at + 1].count(own)}" if own in names[:at] else own for at, own in enumerate(names)]


def _models(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {role: _models(model) for role, model in given.items()}
    return as_model(lambda: given) if isinstance(given, dspy.BaseLM) else given
