"""An insight's source and evidence, in words."""

from coevo_plugins.records.insight import HISTORY, PERSON, Insight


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
    )
    return "; ".join(part for part in parts if part)
