"""The statistics by which scores become decisions. Nothing here reads the store or calls a model."""

from coevo_plugins.gates.default import SequentialGate, figures
from coevo_plugins.gates.sequential import change_point, evidence_of, fall, log_evidence_of_difference

__all__ = ["SequentialGate", "change_point", "evidence_of", "fall", "figures", "log_evidence_of_difference"]
