"""Writing changes to the population."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import cycle, islice

from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.writes import prompts
from coevo_plugins.records.adapter import Seat
from coevo_plugins.records.changes import AddProfile, Event, MergeProfiles, RetireProfile, SetPersona, SetSpecialties
from coevo_plugins.records.errors import StoreError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.likeness import Likeness, is_described
from coevo_plugins.records.profile import ROLE, Profile, Skill, profile_id
from coevo_plugins.store import credits, history, learned
from coevo_plugins.store.database import Transaction


class Refused(Exception):
    """A change that would break a rule. It is logged, and the others go ahead."""


def register_seats(core: Core, seats: Iterable[Seat], *, native: bool) -> None:
    """Give new agents their first profiles, and notice new versions. The store is asked once a process.

    Raises:
        SetupError: An unnamed seat is unlike the agent that has its name.
    """
    seats = list(seats)
    identities = {(f"{seat.name}#{seat.unnamed}", seat.version) for seat in seats}
    if not identities <= core.registered:
        _register(core, seats, native)
        core.registered |= identities
    with suppress(StoreError):  # a store that can only be read still serves
        prompts.notice(core, seats)


def _register(core: Core, seats: list[Seat], native: bool) -> None:
    with core.database.read() as tx:
        known = [learned.get(tx, learned.Agent, seat.name) for seat in seats]
    same = all(
        agent and agent.version == seat.version and agent.likeness == _likeness(seat, agent)
        for agent, seat in zip(known, seats, strict=True)
    )
    workers, have = [seat for seat in seats if not seat.selects], {one.name: one.profiles for one in known if one}
    groups = [[seat.name] for seat in workers] if native else [[seat.name for seat in workers]]

    def lacking(group: list[str]) -> int:
        return max(0, core.policy.profiles - sum(have[name] for name in group))

    if not same or any(map(lacking, groups)):
        with core.database.write() as tx:
            have = {seat.name: _register_seat(tx, seat) for seat in seats}
            for name in (name for group in groups for name in islice(cycle(group), lacking(group))):
                _first_profile(tx, name)


def for_role(tx: Transaction, role: str) -> str:
    """The id of the role's profile, which is made on first use."""
    return for_agent(tx, ROLE + role)


def for_agent(tx: Transaction, name: str) -> str:
    """The id of an agent's first profile, which is made if the store has never seen it."""
    if learned.get(tx, learned.Agent, name) is None:
        _register_seat(tx, Seat(name=name))
    return profile_id(name)


def add(tx: Transaction, change: AddProfile, episodes: tuple[str, ...]) -> Profile:
    agent = learned.get(tx, learned.Agent, change.agent)
    if agent is None:
        raise Refused(f"there is no agent {change.agent!r}")
    parent = _active(tx, change.parent) if change.parent else None
    profile = Profile(
        id=profile_id(agent.name, agent.profiles + 1),
        agent=agent.name,
        persona=change.persona,
        episodes=(*(parent.episodes if parent else ()), *episodes) if change.persona else (),
        role=agent.name.removeprefix(ROLE) if agent.name.startswith(ROLE) else None,
        parent=change.parent,
    )
    learned.put(tx, agent.model_copy(update={"profiles": agent.profiles + 1}))
    learned.put(tx, profile)
    for type, prior in change.priors.items():
        learned.put(tx, Skill(profile=profile.id, type=type, prior=prior))
    if parent:
        _share_insights(tx, parent.id, profile.id)
    return profile


def merge(tx: Transaction, change: MergeProfiles) -> None:
    keep, drop = _active(tx, change.keep), _active(tx, change.drop)
    if keep.id == drop.id or keep.agent != drop.agent:
        raise Refused("only two profiles of the same agent can merge")
    learned.put(tx, drop.model_copy(update={"active": False, "merged_into": keep.id}))
    _share_insights(tx, drop.id, keep.id)
    credits.move(tx, drop.id, keep.id)


def retire(tx: Transaction, change: RetireProfile) -> None:
    profile = _active(tx, change.profile)
    if sum(other.active for other in _profiles_of(tx, profile.agent)) == 1:
        raise Refused(f"{profile.id} is the last profile of its agent")
    learned.put(tx, profile.model_copy(update={"active": False}))


def set_persona(tx: Transaction, change: SetPersona, episodes: tuple[str, ...]) -> None:
    profile = _active(tx, change.profile)
    sources = tuple(dict.fromkeys((*profile.episodes, *episodes)))
    learned.put(tx, profile.model_copy(update={"persona": change.persona, "episodes": sources}))


def set_specialties(tx: Transaction, change: SetSpecialties) -> None:
    learned.put(tx, _active(tx, change.profile).model_copy(update={"specialties": change.types}))


def _register_seat(tx: Transaction, seat: Seat) -> int:
    agent = learned.get(tx, learned.Agent, seat.name)
    likeness = _likeness(seat, agent)
    if agent is None:
        learned.put(tx, learned.Agent(name=seat.name, version=seat.version, likeness=likeness))
        _first_profile(tx, seat.name)
        return 1
    learned.put(tx, agent := agent.model_copy(update={"likeness": likeness}))
    if agent.version != seat.version:
        learned.put(tx, agent.model_copy(update={"version": seat.version, "since": history.last_number(tx)}))
        credits.reset(tx, seat.name)
        for profile in _profiles_of(tx, seat.name):
            credits.reset(tx, profile.id)
            learned.put(tx, profile.model_copy(update={"specialties": ()}))
        reason = f"{seat.name} went from version {agent.version} to {seat.version}, so its skills are uncertain again"
        history.add_event(tx, Event(kind="agent_changed", reason=reason, data={"agent": seat.name}))
    return agent.profiles


def _likeness(seat: Seat, agent: learned.Agent | None) -> Likeness | None:
    """A seat that was given the default name takes it over, whatever it is like."""
    before = agent.likeness if agent else None
    if not seat.unnamed:
        return Likeness.of(seat) if before and is_described(seat) else before
    (likeness := Likeness.of(seat)).check(before, seat.name)
    return likeness


def _first_profile(tx: Transaction, agent: str) -> None:
    change = AddProfile(agent=agent, reason="the starting population")
    profile = add(tx, change, ())
    history.add_event(tx, Event(kind="profile_added", reason=change.reason, data={"profile": profile.id}))


def _profiles_of(tx: Transaction, agent: str) -> list[Profile]:
    return [profile for profile in learned.every(tx, Profile, mentioning=agent) if profile.agent == agent]


def _active(tx: Transaction, id: str) -> Profile:
    profile = learned.get(tx, Profile, id)
    if profile is None or not profile.active:
        raise Refused(f"there is no active profile {id!r}")
    return profile


def _share_insights(tx: Transaction, source: str, target: str) -> None:
    for insight in learned.every(tx, Insight, mentioning=source):
        if source in insight.holders and target not in insight.holders:
            learned.put(tx, insight.model_copy(update={"holders": (*insight.holders, target)}))
