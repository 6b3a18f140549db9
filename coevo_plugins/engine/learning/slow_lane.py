"""The jobs that call a model. They step aside for cheap ones, and run side by side up to a limit."""

import asyncio
from dataclasses import dataclass

from coevo_plugins.engine.runtime.hook_timeout import paused
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.services.job_requirements import BUDGET, ROOM
from coevo_plugins.engine.work.meter import Meter
from coevo_plugins.store.jobs import CREDIT, Job


@dataclass(eq=False)
class Place:
    """One job's standing with the slow lane."""

    job: Job
    meter: Meter
    aside: asyncio.Future[None]
    """Done once the job has left the main lane."""
    started: bool = False
    ending: bool = False

    def follows(self, other: "Place") -> bool:
        """One episode's jobs keep their order, and so do those that waited for the budget, so that runs repeat."""
        return self.job.episode == other.job.episode or BUDGET in (*self.job.needs, *other.job.needs)


class SlowLane:
    """Used only on the learning loop."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._places: list[Place] = []
        self._every: list[Place] = []
        """Also the main lane's."""
        self._main_busy = False
        self._changed = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return sum(one.job.stage == CREDIT for one in self._places) < self._core.policy.model_jobs

    def admit(self, place: Place) -> None:
        """For each job as it begins, in the main lane."""
        self._every.append(place)
        self._core.spending_now += (place.meter,)

    def main_lane(self, *, busy: bool) -> None:
        self._main_busy = busy
        self._wake()

    async def wait_for_turn(self, place: Place, calling: bool) -> None:
        """Before a job calls a model, or asks about a budget that an earlier job of its episode may yet spend."""
        if place.started:
            return
        if not place.aside.done():
            if not calling and not any(map(place.follows, self._places)):
                return
            # Each plugin has one job at a time, but any number of credit jobs could pile up here.
            if place.job.stage == CREDIT and not self.has_room:
                raise JobDeferred(ROOM)
            self._enter(place)
        with paused():
            while not place.started and not self._may_start(place):
                await self._changed.wait()
        self._start(place)

    def take(self, place: Place) -> None:
        """For a job that is slow in its own code, or in the user's scorer. It runs on."""
        if not place.aside.done() and (place.job.stage != CREDIT or self.has_room):
            self._enter(place)
            self._start(place)

    def leave(self, place: Place) -> None:
        self._every.remove(place)
        self._core.spending_now = tuple(one.meter for one in self._every)  # other threads read it, so it is replaced
        if place in self._places:
            self._places.remove(place)
            self._wake()

    def _enter(self, place: Place) -> None:
        self._places.append(place)
        place.aside.set_result(None)
        self._wake()

    def _start(self, place: Place) -> None:
        place.started = True
        self._wake()

    def _may_start(self, place: Place) -> bool:
        places = self._places
        ready = (one for at, one in enumerate(places) if not one.started and not any(map(one.follows, places[:at])))
        room = sum(one.started for one in places) < self._core.policy.model_jobs
        return room and not self._main_busy and next(ready, None) is place

    def _wake(self) -> None:
        self._core.has_room = self.has_room
        self._changed.set()
        self._changed = asyncio.Event()
