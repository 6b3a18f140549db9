"""Make AutoGen teams, DSPy programs and plain functions get better while in use, with no training."""

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.experiments.exercise import Exercise
from coevo_plugins.engine.experiments.grading import field_score, own_score, right_calls, uses_tools
from coevo_plugins.engine.experiments.past_tasks import Experiment
from coevo_plugins.engine.pool import Pool
from coevo_plugins.engine.serving.turn import Turn
from coevo_plugins.engine.work.all_scopes import AllScopes
from coevo_plugins.engine.work.context import Context
from coevo_plugins.hookspecs import Structure, hookimpl
from coevo_plugins.models.endpoint import OpenAIEmbedder, OpenAIModel
from coevo_plugins.models.local import LocalModel
from coevo_plugins.records.adapter import Adapter, Call, Model, Outcome, Proposal, Rehearser, Reply, Seat
from coevo_plugins.records.answers import answer_key, as_json, as_text, leaves, word_count
from coevo_plugins.records.base import Usage
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.candidate import Candidate, Draw, Gate, Pair, Trial, Verdict
from coevo_plugins.records.changes import (
    AddInsight,
    AddProfile,
    Change,
    Event,
    MergeProfiles,
    RecordControl,
    RecordPractice,
    RetireProfile,
    Reward,
    SetPersona,
    SetSpecialties,
    SetState,
    UpdateInsight,
    VoidScores,
)
from coevo_plugins.records.check import CheckFailed
from coevo_plugins.records.episode import Blame, Episode
from coevo_plugins.records.errors import CoevoError, FeedbackError, ModelError, SetupError, StoreError, UnknownEpisode
from coevo_plugins.records.gain import CONTROL, EVOLVED
from coevo_plugins.records.insight import Evidence, Insight, Origin
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.policy import Budget, Plugin, Policy
from coevo_plugins.records.privacy import quotes, words
from coevo_plugins.records.profile import Profile, Skill
from coevo_plugins.records.repairs import Repair
from coevo_plugins.records.rulebook import in_force
from coevo_plugins.records.run import Attempt, Run, Score
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.task import Task, carry_tags, tagged
from coevo_plugins.records.trace import Rehearsal, Setup, Tool, ToolCall, TraceStep
from coevo_plugins.report import write_insights, write_report, write_skill

__all__ = [
    "CONTROL",
    "EVOLVED",
    "Adapter",
    "AddInsight",
    "AddProfile",
    "AllScopes",
    "Attempt",
    "Blame",
    "Briefing",
    "Budget",
    "Call",
    "Candidate",
    "Change",
    "CheckFailed",
    "CoevoError",
    "Context",
    "DataKey",
    "Draw",
    "Episode",
    "Event",
    "Evidence",
    "Evolution",
    "Exercise",
    "Experiment",
    "FeedbackError",
    "Gate",
    "Insight",
    "LocalModel",
    "MergeProfiles",
    "Model",
    "ModelError",
    "OpenAIEmbedder",
    "OpenAIModel",
    "Origin",
    "Outcome",
    "Pair",
    "Plugin",
    "Policy",
    "Pool",
    "Profile",
    "Proposal",
    "RecordControl",
    "RecordPractice",
    "Rehearsal",
    "Rehearser",
    "Repair",
    "Reply",
    "RetireProfile",
    "Reward",
    "Run",
    "Score",
    "Seat",
    "SetPersona",
    "SetSpecialties",
    "SetState",
    "Setup",
    "SetupError",
    "Skill",
    "StoreError",
    "Structure",
    "Task",
    "Tool",
    "ToolCall",
    "TraceStep",
    "Trial",
    "Turn",
    "UnknownEpisode",
    "UpdateInsight",
    "Usage",
    "Verdict",
    "VoidScores",
    "answer_key",
    "as_json",
    "as_text",
    "carry_tags",
    "field_score",
    "hookimpl",
    "in_force",
    "leaves",
    "own_score",
    "quotes",
    "right_calls",
    "shorten",
    "tagged",
    "uses_tools",
    "word_count",
    "words",
    "write_insights",
    "write_report",
    "write_skill",
]
