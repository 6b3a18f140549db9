"""Has every lesson that a model writes tested before it is trusted."""

from coevo_plugins import hookimpl
from coevo_plugins.gates import SequentialGate


class DefaultGate(SequentialGate):
    """Accepts or rejects every candidate, by the e-values `proof` and `harm`, within `limit` live tasks."""

    name = "gate"

    @hookimpl(trylast=True)
    def coevo_choose_gate(self) -> SequentialGate:
        return self
