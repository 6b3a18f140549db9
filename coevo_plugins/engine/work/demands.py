"""Remembering what each seat's provider demands, so that it refuses only once, and saying what was left out."""

from collections.abc import Mapping

from coevo_plugins.engine.work.state import State
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.adapter import Call, left_out
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.premises import digest
from coevo_plugins.records.status import WARNINGS
from coevo_plugins.store.learned import Entry

_OWNER = "(providers)"


def known(step: Step, seat: str) -> frozenset[str]:
    entry = step.knowledge.entry(_OWNER, None, _key(step, seat))
    stored = entry.value if entry and isinstance(entry.value, list) else []
    return step.demands.get(seat, frozenset()) | frozenset(map(str, stored))


def remember(step: Step, call: Call) -> None:
    for seat, briefing in call.briefings.items():
        if not briefing.demands <= (before := known(step, seat)):
            step.demands[seat] = before | briefing.demands
            entry = Entry(plugin=_OWNER, scope=None, key=_key(step, seat), value=[*sorted(step.demands[seat])])
            step.staged.entries.append(entry)


def report(step: Step, call: Call, planned: Mapping[str, Briefing]) -> None:
    """The warning stays until a briefing with examples goes through whole."""
    warnings = State(step, WARNINGS)
    for seat, sent in call.briefings.items():
        full, key = planned.get(seat, sent), f"{_OWNER}/{seat}"
        if sent is not full and (sent.insights != full.insights or sent.system() != full.system()):
            said = f"The prompt of {seat} overflowed or was refused, so it was asked again {left_out(full, sent)}"
            step.staged.note("note", said)
            warnings.set(key, f"{said}. People's rules are always sent.")
        elif sent.examples and warnings.get(key):
            warnings.set(key, None)


def _key(step: Step, seat: str) -> str:
    return digest([seat, step.seats[seat].model])
