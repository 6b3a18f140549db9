"""One run of an agent: what its model calls are told, what they cost, and ending its turn."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

from coevo_plugins import Briefing, Call, Context, Insight, Turn, Usage
from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.kit.conversations import Conversation, MessageForm
from coevo_plugins.records.checks import CheckFilter, OnlyCheck

M = TypeVar("M")


@contextmanager
def never_failing(what: str) -> Iterator[None]:
    """Log and suppress an error in an integration's own work, which must not stop the user's answer."""
    try:
        yield
    except Exception:
        logging.getLogger("coevo_plugins").exception("%s failed, and the agent went on without it", what)


def warn(turn: Turn, topic: str, message: str | None) -> None:
    """Have `status` and the report show a warning, until the next one on this topic. None takes it away.

    Call it before the turn is finished. The message must quote no task.
    """
    with never_failing("A warning"):
        cast(Context, turn._step.caller.context("(adapter)")).warn(topic, message)


class RunLog:
    """The model calls of one run, by seat. It may be used from several threads.

    Args:
        call: What the engine asked for. With None, nothing is briefed and usage is still counted.
    """

    def __init__(self, call: Call | None) -> None:
        self.call = call
        self._usage: defaultdict[str | None, Usage] = defaultdict(Usage)
        self._conversations: dict[str, Conversation] = {}
        self._lock = threading.Lock()

    def record_model_call(self, seat: str | None, usage: Usage) -> None:
        """Report a finished model call. `seat` is None for one that no seat made, such as a speaker selection."""
        with self._lock:
            self._usage[seat] += usage

    def usage(self, seat: str | None) -> Usage:
        """Return what one seat has used so far."""
        with self._lock:
            return self._usage.get(seat, Usage())

    @property
    def total(self) -> Usage:
        """What the whole run has used so far."""
        with self._lock:
            return sum(self._usage.values(), Usage())

    def briefing(self, seat: str | None) -> Briefing | None:
        """Return a seat's briefing, or None if it runs as the user wrote it. Read it again for each model call."""
        return self.call.briefings.get(seat) if self.call and seat else None

    def check_filter(self, seat: str | None) -> CheckFilter:
        """Return what takes the model's check out of the seat's next reply. See `Seat.hides_checks`."""
        return CheckFilter(self.has_checks(seat))

    def continued(
        self,
        seat: str | None,
        messages: Sequence[M],
        form: MessageForm[M],
        tools: Collection[str] | None = None,
        instructions: str | None = None,
    ) -> tuple[Briefing, list[M]]:
        """Brief a request so that it begins with the whole of the conversation's last one. Call it for each request.

        Args:
            seat: Whose briefing to add.
            messages: The conversation, without the system prompt. The list is not changed.
            form: How to read and make those messages.
            tools: The names of the tools on offer, if known. A note leaves out an example that calls any other.
            instructions: The agent's own system prompt. With it, examples are chosen as by `Briefing.fitting`.

        Returns:
            The briefing to put before the conversation, which is that of its first turn. Then the messages, with a
            note at each later turn that needed something new.
        """
        if self.call is None or seat is None or seat not in self.call.briefings:
            return Briefing(), list(messages)
        with self._lock:
            return self._conversation(seat).brief(messages, form, tools, instructions)

    def add_briefing(
        self,
        seat: str | None,
        messages: Sequence[M],
        *,
        read_system: Callable[[M], str | None],
        make_system: Callable[[str], M],
        make_example: Callable[[Insight], Iterable[M]],
        form: MessageForm[M] | None = None,
        tools: Collection[str] | None = None,
    ) -> Sequence[M]:
        """Put a seat's briefing into a request: advice in the system message, examples before the conversation.

        Args:
            seat: Whose briefing to add.
            messages: The framework's own messages. The list is not changed.
            read_system: Gives the text of a system message, and None for any other message.
            make_system: Makes a system message from text.
            make_example: Makes the messages that show one example.
            form: For an agent that keeps a conversation, whose requests then only grow. See `continued`.
            tools: As for `continued`.

        Returns:
            The messages to send. Don't keep them in the agent's history.
        """
        if self.call is None or (briefing := self.briefing(seat)) is None:
            return messages
        briefed = list(messages)
        start = next((at for at, message in enumerate(briefed) if read_system(message) is None), len(briefed))
        prompt = [read_system(message) or "" for message in briefed]
        if form is None:
            briefing = briefing.fitting(prompt)
        else:
            briefing, briefed[start:] = self.continued(seat, briefed[start:], form, tools, "\n".join(prompt))
        briefed[start:start] = [message for example in briefing.example_turns for message in make_example(example)]
        if not (advice := briefing.system(task=self.call.task)):
            return briefed
        # Several providers refuse a second system message.
        for at, message in enumerate(briefed):
            if (own := read_system(message)) is not None:
                return [*briefed[:at], make_system(briefing.system(own, self.call.task)), *briefed[at + 1 :]]
        return [make_system(advice), *briefed]

    @contextmanager
    def retry_on_overflow(self, seat: str | None, unless: Callable[[Exception], bool] | None = None) -> Iterator[None]:
        """Suppress an overflow or a bad request, and shorten the briefing. Use it around a model call, in `while True`.

        Any other error is raised, and so are those once only a person's rules are left.

        Args:
            seat: Whose briefing to shorten.
            unless: Returns True where the call must not be repeated, as when a stream has already yielded text.
        """
        try:
            yield
        except Exception as error:
            # A reply that was only a check has shown the caller no text.
            final = unless and not isinstance(error, OnlyCheck) and unless(error)
            if final or self.call is None or seat is None:
                raise
            with self._lock:
                if not self._conversation(seat).recover(error):
                    raise

    def _conversation(self, seat: str) -> Conversation:
        assert self.call is not None
        if seat not in self._conversations:
            self._conversations[seat] = Conversation(self.call, seat)
        return self._conversations[seat]

    def has_checks(self, seat: str | None) -> bool:
        """Return whether a seat has been shown a worked example, in any turn. Its model may then write a check."""
        if seat is None or (briefing := self.briefing(seat)) is None:
            return False
        with self._lock:
            return briefing.has_checks or self._conversation(seat).has_checks


class OpenTurn:
    """A context manager, sync or async, that makes sure that a turn ends. It yields the turn's `RunLog`.

    Finish or solve the turn inside the block. If the block ends first, by an error, a cancellation or a return, the
    turn is abandoned: its cost is kept, and no episode is recorded. The error is raised unchanged.

    Args:
        turn: From `Pool.begin`.
        log: The log to use, if it is already made.
    """

    def __init__(self, turn: Turn, log: RunLog | None = None) -> None:
        self._turn = turn
        self._log = log or RunLog(turn.call)

    def __enter__(self) -> RunLog:
        return self._log

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._turn._ended:
            run_sync(self._turn.abandon(error, self._log.total))

    async def __aenter__(self) -> RunLog:
        return self._log

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._turn._ended:
            await asyncio.shield(self._turn.abandon(error, self._log.total))
