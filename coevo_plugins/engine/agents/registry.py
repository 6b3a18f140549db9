"""Which of the user's objects learning may call.

A server may build an agent for each request, with that customer's details in its prompt and their key in its client.
Such an agent must never be given another customer's task.
"""

import threading
from collections.abc import Iterable
from dataclasses import replace

from cachetools import FIFOCache

from coevo_plugins import forks
from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.records.adapter import Seat
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.likeness import Likeness, is_described

_KEPT = 256


class AgentRegistry:
    def __init__(self) -> None:
        self._latest: dict[str, Binding] = {}
        self._served = FIFOCache[tuple[str, str | None, str], Binding](_KEPT)
        self._common: dict[str, Binding] = {}
        self._first: dict[str, Seat] = {}
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def latest(self) -> dict[str, Binding]:
        """The most recent binding of each seat, by name."""
        with self._lock:
            return dict(self._latest)

    def claim(self, seat: Seat) -> None:
        """Raise `SetupError` if an unnamed seat is unlike the first that this engine had under its name."""
        if not is_described(seat):
            return
        with self._lock:
            first = self._first.setdefault(seat.name, seat)
        if seat.unnamed and seat != first:
            Likeness.of(seat).check(Likeness.of(first), seat.name)

    def add(self, bindings: Iterable[Binding], *, common: bool) -> None:
        """Agents are common to all scopes if they came with their `Evolution`, and weren't bound to it later."""
        with self._lock:
            for binding in bindings:
                self._latest.update((seat.name, binding) for seat in binding.adapter.seats)
                if common:
                    self._common[binding.lead] = binding

    def serving(self, bindings: Iterable[Binding], scope: str | None) -> None:
        with self._lock:
            for binding in bindings:
                self._latest.update((seat.name, binding) for seat in binding.adapter.seats)
                binding.scopes.update([scope] if len(binding.scopes) < 2 else [])
                if len(binding.scopes) > 1:
                    self._common[binding.lead] = binding
                else:
                    self._served.pop(key := (binding.lead, scope, binding.fingerprint), None)
                    self._served[key] = binding

    def for_episode(self, episode: Episode, scope: str | None) -> list[Binding]:
        """The pool as it served the episode, as nearly as we still have it. One from another scope is unusable."""
        with self._lock:
            pool = dict.fromkeys(self._latest[seat] for seat in episode.pool if seat in self._latest)
            return [self._best_match(latest, scope, episode.plan.fingerprints.get(latest.lead)) for latest in pool]

    def for_all_scopes(self, episode: Episode) -> list[Binding]:
        """The episode's pool. Only agents that are common to all scopes are usable."""
        return self.for_episode(episode, "")  # which no scope is called

    def has_agent_for(self, lead: str, scope: str | None) -> bool:
        with self._lock:
            return bool(self._safe_for(lead, scope))

    def _best_match(self, latest: Binding, scope: str | None, fingerprint: str | None) -> Binding:
        fit = self._safe_for(latest.lead, scope)
        if not fit:
            return replace(latest, usable=False)
        found = next((binding for binding in fit if binding.fingerprint == fingerprint), fit[0])
        return found if found is latest or found.loop.ready else replace(found, loop=latest.loop)

    def _safe_for(self, lead: str, scope: str | None) -> list[Binding]:
        """The bindings that may be called for this scope, the newest first."""
        fit = [self._served[key] for key in self._served if key[:2] == (lead, scope)][::-1]
        fit += [self._common[lead]] if lead in self._common else []
        latest = self._latest.get(lead)
        # One that has yet to serve may be for a customer, whose text the unscoped tasks are shown to anyway.
        return fit or ([latest] if latest and scope is None and not latest.scopes else [])
