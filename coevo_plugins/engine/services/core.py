"""What all the parts of one `Evolution` share."""

import difflib
import json
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from cachetools import LRUCache

from coevo_plugins import forks
from coevo_plugins.engine.agents.registry import AgentRegistry
from coevo_plugins.engine.plugins.hooks import Hooks, PluginError
from coevo_plugins.engine.plugins.policy_loading import amended
from coevo_plugins.engine.plugins.redaction import redacted
from coevo_plugins.engine.runtime.hook_timeout import paused
from coevo_plugins.engine.runtime.loops import OwnerLoop
from coevo_plugins.engine.runtime.stall_timeout import StallTimeout
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.engine.services.write_buffer import WriteBuffer
from coevo_plugins.memory.embedder import Embedder
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.models.endpoint import OpenAIModel
from coevo_plugins.models.local import LocalModel
from coevo_plugins.models.local_embedder import LOAD_SECONDS
from coevo_plugins.records.adapter import Model
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import ModelError, SetupError
from coevo_plugins.records.policy import Policy
from coevo_plugins.store import history
from coevo_plugins.store.database import Database, Transaction
from coevo_plugins.store.finder import Finder

T = TypeVar("T")

LOOK_UP_SECONDS = 5.0
FEEDBACK_SECONDS = 10.0
EMBEDDING_SECONDS = 10.0
_AMENDMENTS_KEPT = 32
_ROLES = {"reflection", "judge", "meta", "world"}  # plugins may have others

log = logging.getLogger("coevo_plugins")
log.addHandler(logging.NullHandler())


class Core:
    def __init__(
        self,
        database: Database,
        policy: Policy,
        hooks: Hooks,
        embedder: Embedder,
        models: dict[str, Model],
        scorer: Callable[..., Any] | None,
        seed: int,
        learning: str,
        retention: int | None,
        traces: bool,
        verifier: Callable[..., Any] | None,
        extract: Callable[[Any], Any] | None,
        read_only: frozenset[str],
    ) -> None:
        self.database = database
        self.policy = policy
        self.hooks = hooks
        self.recorder = WriteBuffer(database)
        self.knowledge = Knowledge(database, embedder, self.recorder.add)
        self.models = models
        self.scorer = scorer
        self.verifier = verifier
        self.extract = extract
        self.read_only = read_only
        self.seed = seed
        self.learning = learning
        self.retention = retention
        self.traces = traces
        self.paused_until = 0.0
        """Learning calls no model before this time, because a provider has asked for a pause."""
        self._amended = LRUCache[str, Hooks](_AMENDMENTS_KEPT)
        self.loop = OwnerLoop("loop:model")
        self.agents = AgentRegistry()
        self.registered: set[tuple[str, str | None]] = set()
        self.prompts: dict[str, str | None] = {}
        """By seat, its own prompt. None once it has come with two."""
        self.finder = Finder()
        self._last_number = 0
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self.open: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        """Turns that haven't been recorded yet, by episode id."""
        self.spending_now: tuple[Any, ...] = ()
        """The meters of the learning jobs that are running. The store counts their calls once they end."""
        self.has_room = True
        self.lookups = StallTimeout(LOOK_UP_SECONDS)
        self.ratings = StallTimeout(FEEDBACK_SECONDS)
        self._embeddings = {
            True: StallTimeout(EMBEDDING_SECONDS),
            False: StallTimeout(EMBEDDING_SECONDS + LOAD_SECONDS),
        }
        """By whether the embedder is ready."""
        self._lock = threading.Lock()

    def on_a_copy(self, first: object) -> "Core":
        """The same engine on a private copy of what was learned, with one more plugin. It never learns."""
        self.recorder.flush()
        hooks, own = Hooks([first, *self.policy.plugins], self.hooks.seconds), (self.verifier, self.extract)
        shared = (self.knowledge.embedder, self.models, self.scorer, self.seed)
        return Core(self.database.private_copy(), self.policy, hooks, *shared, "off", None, True, *own, self.read_only)

    def next_number(self, recorded: int) -> int:
        """The number that a starting episode can expect, known without a write."""
        with self._lock:
            self._last_number = max(self._last_number, recorded) + 1 if len(self.open) > 1 else recorded + 1
            return self._last_number

    def hooks_for(self, amendment: dict[str, Any] | None) -> Hooks:
        if not amendment:
            return self.hooks
        with self._lock:
            hooks = self._amended.get(key := json.dumps(amendment, sort_keys=True))
        if hooks is None:
            hooks = Hooks(amended(self.policy, Policy(**amendment)).plugins, self.hooks.seconds)
            _ = hooks.structures
            with self._lock:
                self._amended[key] = hooks
        return hooks

    def bind_loops(self) -> None:
        for loop in (self.loop, *(binding.loop for binding in self.agents.latest().values())):
            loop.bind_if_unset()

    def read_now(self, query: Callable[[Transaction], T], last: int | None = None) -> T:
        """With `last`, it sees only that many of the latest episodes."""
        with self.database.read() as tx:
            tx.horizon = max(0, history.last_number(tx) - last) if last else 0
            return query(tx)

    def write_now(self, change: Callable[[Transaction], T]) -> T:
        with self.database.write() as tx:
            return change(tx)

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await in_thread(self.read_now, query)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        return await in_thread(self.write_now, change)

    async def embed_in_time(self, work: Callable[[], T]) -> T:
        """For serving, which can do without an embedder that has stalled."""
        embedder = self.knowledge.embedder
        timeout = self._embeddings[embedder.ready]
        with paused():
            if embedded := await timeout.attempt(work):
                return embedded.result()
        raise ModelError(f"The embedder {embedder.name}, or its index, hasn't replied in {timeout.seconds:g} seconds.")

    async def announce(self, events: Iterable[Event]) -> None:
        for event in events:
            log.debug("%s: %s", event.kind, event.reason)
            for impl in self.hooks.impls("coevo_on_event"):
                try:
                    await self.hooks.invoke("coevo_on_event", impl, {"event": event})
                except Exception as error:
                    named = PluginError.of(error, impl.plugin_name, "coevo_on_event")
                    log.warning("%s", named, exc_info=error)
                    # Not announced, or a watcher that always fails would never be done.
                    failure = Event(kind="failure", reason=str(named), plugin=impl.plugin_name, episode=event.episode)
                    with suppress(PluginError):
                        failure = await redacted(self.hooks, failure)
                        await self.recorder.wait(self.recorder.add(partial(history.add_event, event=failure)))


def resolve_models(given: str | Model | Mapping[str, str | Model] | None) -> dict[str, Model]:
    """Models by role. A role that has none of its own uses the reflection model."""
    by_role = given if isinstance(given, Mapping) else {} if given is None else {"reflection": given}
    for role in by_role.keys() - _ROLES:
        if close := difflib.get_close_matches(role, _ROLES, n=1, cutoff=0.75):
            raise SetupError(f"model= has the role {role!r}. Did you mean {close[0]!r}?")
    return {role: _model(model) for role, model in by_role.items()}


def _model(given: str | Model) -> Model:
    if isinstance(given, str):
        return LocalModel(given.removeprefix("local:")) if given.startswith("local:") else OpenAIModel(given)
    if not callable(given):
        raise SetupError(
            f"model= takes a model's name or a function from chat messages to text, not a {type(given).__name__}. "
            "Pass a framework's own client to that framework's coevolve() instead."
        )
    return given
