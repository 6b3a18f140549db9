"""`coevolve`, and the `dspy.Module` that it returns."""

import asyncio
import copy
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import dspy
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy import baking, corrections
from coevo_dspy.adapter import DSPyAdapter, Request, default_name, invoke
from coevo_dspy.cloning import mixed, plain_class
from coevo_dspy.connection import Connection, TaskText
from coevo_dspy.metrics import MetricScorer, is_metric
from coevo_dspy.models import as_model
from coevo_plugins import Evolution, FeedbackError, Model, SetupError, tagged
from coevo_plugins.kit import (
    FeedbackArguments,
    OpenTurn,
    Options,
    WithdrawalArguments,
    connect,
    feedback_method,
    find_episode,
    keep_tags,
    members_of,
)


class Evolving:
    """The methods that `coevolve` adds to the clone of the user's program."""

    _coevo: Connection

    @property
    def evolution(self) -> Evolution:
        """The engine, for seeing and changing what was learned."""
        return self._coevo.evolution

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._coevo_inside():
            return self._coevo_forward(*args, **kwargs)
        connection, request = self._coevo, Request(args, kwargs, self._coevo_target)
        turn = connection.pool.begin_sync(connection.task(request))
        request.alone = turn.call is not None
        return connection.deliver(turn.solve_sync(), request)

    def acall(self, *args: Any, **kwargs: Any) -> Any:
        """The call keeps the tags of this moment, even if it is awaited after their block has ended."""
        return keep_tags(super().acall(*args, **kwargs))  # type: ignore[misc]

    async def aforward(self, *args: Any, **kwargs: Any) -> Any:
        if self._coevo_inside():
            return await super().aforward(*args, **kwargs)  # type: ignore[misc]
        connection, request = self._coevo, Request(args, kwargs, self._coevo_target)
        turn = await connection.pool.begin(connection.task(request))
        request.alone = turn.call is not None
        adapter = turn.adapter
        if not isinstance(adapter, DSPyAdapter) or turn.call is None:
            return connection.deliver(await turn.solve(), request)
        program = self._coevo_target(adapter)[0]
        if not hasattr(plain_class(program), "aforward"):
            async with OpenTurn(turn):  # a thread can't be cancelled, but its turn can
                return connection.deliver(await dspy.asyncify(turn.solve_sync)(), request)
        run = adapter.start(program, turn.call)
        async with OpenTurn(turn, run.log):
            try:
                with run.active():
                    result = await (super().aforward if program is self else program.acall)(*args, **kwargs)  # type: ignore[misc]
            except AdapterParseError as error:
                result = error
            return connection.deliver(await turn.finish(adapter.conclude(run, result)), request)

    @feedback_method
    def feedback(self, prediction: Any = None, **given: Unpack[FeedbackArguments]) -> None:
        """Say how an answer turned out.

        Args:
            prediction: A prediction, an `AdapterParseError` or an episode's id. Leave it out to use `key`.
            **given: `score`, `expected`, `expected_calls`, `comment`, `rule`, `replaces`, `seat`, `by`, `share`,
                `key` and `scope`, as for `Evolution.feedback`. `expected` may be a dict of any predictors' output
                fields or a `dspy.Example`, and is checked against the signatures. With `seat`, a bare value is for
                that predictor's last field.

        Raises:
            FeedbackError: The episode can't be found, the feedback is invalid, or this program is a frozen copy.
        """
        connection, id = self._coevo, self._coevo_episode_of(prediction)
        if given.get("expected") is not None:
            with tagged(scope=given.get("scope")):
                episode = connection.evolution.episode(id, key=given.get("key"))
            given = corrections.checked(given, episode, connection.adapters, connection.metric is not None)
            if connection.metric:
                connection.metric.warn_if_broken()
        connection.evolution.feedback_sync(id, **given)

    def withdraw_feedback(self, prediction: Any = None, **given: Unpack[WithdrawalArguments]) -> None:
        """Take back the feedback on an answer, with what it taught. It takes `key`, `scope` and `by`."""
        self._coevo.evolution.withdraw_feedback_sync(self._coevo_episode_of(prediction), **given)

    def bake(self, *, lessons: int = 5, examples: int = 8) -> Any:
        """Write the best unscoped insights into a plain copy of the program.

        A model's lesson that is still on trial is left out, and so is whatever rests only on a judge's scores.
        Once the store has scopes, only shared examples are included. Examples of tool calls go into the instructions.

        Args:
            lessons: The most of a model's rules to add to each predictor. People's are all added.
            examples: The most examples to add to each predictor's demos.

        Returns:
            A `dspy.Module` that runs without this library, and learns nothing more.
        """
        connection = self._coevo
        return baking.bake(
            connection, [self._coevo_target(adapter)[0] for adapter in connection.adapters], lessons, examples
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied: Any = object.__new__(type(self))
        memo[id(self)] = copied
        copied.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return copied

    def __copy__(self) -> Any:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _coevo=copy.deepcopy(self._coevo))
        return copied

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A store can't be pickled, so a saved program is the baked one.
        return copy.copy, (self.bake(),)

    def _coevo_episode_of(self, prediction: Any) -> str | None:
        if self._coevo.frozen:
            raise FeedbackError("A copy of a wrapped program is frozen and learns nothing. Call coevolve on it again.")
        return prediction if prediction is None or isinstance(prediction, str) else episode_id(prediction)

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


class EvolvingProgram(Evolving, dspy.Module):
    """What `coevolve` returns: a `dspy.Module` that also has `feedback`, `bake` and `evolution`.

    A wrapped program is still an instance of its own class, with the same attributes and saved state.
    """


class ProgramPool(EvolvingProgram):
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
    **options: Unpack[Options[dspy.BaseLM]],
) -> EvolvingProgram:
    """Wrap a DSPy module so that it learns from feedback. The original is not changed.

    In the demo from a correction, a text field that `expected` leaves out is marked as not supplied. Any other field
    keeps the predictor's own value, so that the demo parses. A call whose inputs JSON can't restore is not rehearsed,
    and a program whose LM has the provider run tools is never run again.

    Args:
        program: A module. With a list of them, the policy chooses which answers each task.
        name: Its identity in the store. By default, its class, with the signature for DSPy's own modules.
        version: Change it when the program changes. Its insights are kept, and its skills are measured again.
        task_text: The input field that is used to find similar tasks, or a function from the inputs to that text.
        answer: The output field that is scored, or a function from the prediction to the value to score.
        metric: A DSPy metric, which scores feedback that has `expected`. `scorer=` takes one too. A wrong answer
            becomes an example only if its label has the name of an output field.
        **options: The options of `Evolution`, such as `store=`, or `evolution=` to share an existing one.
            `model=` may be a `dspy.LM`.

    Returns:
        A module that is called like the original.

    Raises:
        SetupError: The object can't be wrapped, or an option is unknown or invalid.
    """
    listed = isinstance(program, list | tuple)
    for member in program if listed else [program]:
        if isinstance(member, ProgramPool):
            raise SetupError("This is already a wrapped list. Use it as it is, or wrap its `.members`.")
        if isinstance(member, type) and issubclass(member, dspy.Signature):
            raise SetupError("coevolve takes a dspy.Module, not a signature. Wrap it in dspy.Predict first.")
    members = members_of(program, dspy.Module, "a dspy.Module")
    if metric is None and callable(options.get("scorer")) and is_metric(options["scorer"]):
        metric = options.pop("scorer")
    adapters = [
        DSPyAdapter(member, name=own, answer=answer, whole=bool(metric), unnamed=name is None)
        for member, own in zip(members, _identities(members, name) if listed else [name], strict=True)
    ]
    scorer = None if metric is None else MetricScorer(metric, adapters)
    if scorer is not None:
        if "scorer" in options:
            raise SetupError("Give metric= or scorer=, not both.")
        options["scorer"] = scorer
    evolution, pool = connect(coevolve, adapters, options, version=version, as_model=_as_model)
    if listed:
        wrapper: EvolvingProgram = ProgramPool([adapter.program for adapter in adapters])
    else:
        wrapper = adapters[0].program
        if clash := sorted({"feedback", "withdraw_feedback", "bake", "evolution"} & vars(wrapper).keys()):
            warnings.warn(f"The program's own `{clash[0]}` hides the wrapper's. Rename it to use ours.", stacklevel=2)
        wrapper.__class__ = mixed(EvolvingProgram, type(wrapper))
    wrapper._coevo = Connection(evolution, pool, adapters, task_text, scorer)
    return wrapper


def episode_id(prediction: Any) -> str:
    """Return the id of the episode that produced a prediction. Keep it to give feedback later.

    Args:
        prediction: A `Prediction` that a wrapped program returned, or an `AdapterParseError` that it raised.

    Raises:
        FeedbackError: It is something else, or came from a frozen copy of the program.
    """
    carrier = prediction[0] if isinstance(prediction, tuple) and prediction else prediction
    return find_episode(carrier)


def _identities(members: list[Any], name: str | None) -> list[str]:
    """Members that would share a name are told apart by their own LM, and failing that by their order."""
    names = []
    for member in members:
        lms = {one.lm.model for one in member.predictors() if one.lm is not None}
        own = default_name(member) + (f"@{lms.pop()}" if len(lms) == 1 else "")
        names.append((f"{name}/{own}" if name else own).replace("#", "-"))
    return [f"{own}-{names[: at + 1].count(own)}" if own in names[:at] else own for at, own in enumerate(names)]


def _as_model(given: Any) -> Model | None:
    return as_model(lambda: given) if isinstance(given, dspy.BaseLM) else None
