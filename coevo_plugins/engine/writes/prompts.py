"""Noticing that an agent's own prompt has changed, since a rule that was written for the old one may contradict it."""

from collections.abc import Iterable
from functools import partial

from coevo_plugins.engine.services.core import Core
from coevo_plugins.records.adapter import Seat
from coevo_plugins.records.changes import Event
from coevo_plugins.records.premises import digest, undated
from coevo_plugins.records.profile import Profile
from coevo_plugins.store import history, learned
from coevo_plugins.store.database import Transaction


def notice(core: Core, seats: Iterable[Seat]) -> None:
    """The store is asked at most twice a process for each seat. A prompt that is built for each task isn't followed."""
    for seat in (one for one in seats if one.description):
        if seat.name in core.prompts and core.prompts[seat.name] in (seat.description, None):
            continue
        prompt = None if seat.name in core.prompts else seat.description
        code = prompt and digest(undated(prompt).split())
        agent = core.read_now(partial(_agent, name=seat.name))
        if agent and agent.prompt != code:
            core.write_now(partial(_record, name=seat.name, code=code))
        core.prompts[seat.name] = prompt


def looked_at(tx: Transaction, id: str) -> bool:
    """Take a rule off the lists to recheck. Returns whether it was on one."""
    agents = [one for one in learned.every(tx, learned.Agent, mentioning=id) if id in one.recheck]
    for agent in agents:
        learned.put(tx, agent.model_copy(update={"recheck": tuple(one for one in agent.recheck if one != id)}))
    return bool(agents)


def _agent(tx: Transaction, name: str) -> learned.Agent | None:
    return learned.get(tx, learned.Agent, name)


def _record(tx: Transaction, name: str, code: str | None) -> None:
    if (agent := _agent(tx, name)) is None or agent.prompt == code:
        return
    ids = agent.recheck if code else ()
    if agent.prompt and code:
        own = [one for one in learned.every(tx, Profile, mentioning=name) if one.agent == name]
        ids = tuple(one.id for one in learned.lessons(tx) if one.in_use and any(map(one.held_by, own)))
        if ids and ids != agent.recheck:
            reason = f"{name}'s own prompt changed, so its {len(ids)} rules are listed for review"
            history.add_event(tx, Event(kind="prompt_changed", reason=reason, data={"agent": name}))
    learned.put(tx, agent.model_copy(update={"prompt": code, "recheck": ids}))
