"""An insight's source and evidence, and a verdict, in words."""

from collections.abc import Sequence

from coevo_plugins.records.changes import Event
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import HISTORY, PERSON, Insight
from coevo_plugins.records.trace import ToolCall

OUTCOMES = {"accept": "accepted", "reject": "rejected", "continue": "undecided"}


def source_of(insight: Insight) -> str:
    origin = insight.origin
    if insight.author == "staff" or (insight.kind == "comment" and insight.author == "plugin"):
        maker = "in feedback" if insight.kind == "comment" else "by staff"
    elif origin.plugin == HISTORY:
        maker = f"from {HISTORY}"
    else:
        maker = f"by {PERSON}" if insight.author == "operator" else f"by the plugin {origin.plugin}"
    parts = (
        maker,
        origin.scopes and f"in {origin.scopes} scopes",
        origin.customer and "from customers' feedback",
        (teacher := teacher_of(insight)) and f"from {teacher}",
        origin.number and f"at episode {origin.number}",
        origin.judge and f"scored by {origin.judge}, not by real feedback",
    )
    return " ".join(part for part in parts if part)


def teacher_of(insight: Insight) -> str | None:
    """The profile whose work it came from. What a person said was taught by no agent."""
    return insight.origin.profile if insight.author == "plugin" else None


def evidence_of(insight: Insight, repeats: int = 0) -> str:
    evidence = insight.evidence
    withheld = [score for _, _, shown, score in evidence.trial if not shown]
    shown = evidence.shown and f"{evidence.total:.4g} of {evidence.shown} right with it"
    parts = (
        repeats and f"given {repeats + 1} times",
        f"{shown}, {sum(withheld):.4g} of {len(withheld)} without" if shown and withheld else shown,
        evidence.judged_shown and f"judges gave {evidence.judged_total:.4g} of {evidence.judged_shown} with it",
        evidence.vetting not in evidence.verdict and evidence.vetting,
        evidence.verdict,
        insight.candidate and f"candidate {insight.candidate}",
    )
    return "; ".join(part for part in parts if part)


def outcome_of(episode: Episode) -> str:
    if episode.score is not None:
        return f"{episode.score:.2g}" + f", from {episode.judge}" * bool(episode.judge)
    return "has feedback" if episode.feedback else "not rated"


def calls_text(calls: Sequence[ToolCall]) -> str:
    return "\n".join(map(str, calls)) or "none"


def reason_of(event: Event) -> str:
    """A verdict's reason says "it", so the candidate is named first."""
    if event.kind != "verdict":
        return event.reason
    title, rules = event.data.get("candidate"), event.data.get("rules")
    quoted = "".join(f' "{rule}"' for rule in (rules if isinstance(rules, list) else ()) if rule != title)
    return f"{OUTCOMES[str(event.data['outcome'])]} ({title}{quoted and ':'}{quoted}): {event.reason}"
