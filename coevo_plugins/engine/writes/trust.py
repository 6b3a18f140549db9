"""Who may teach what, and to whom. These limits hold whatever the policy is."""

from collections.abc import Sequence

from coevo_plugins.engine.services.stages import SHARING
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.privacy import personal_detail, quotes, words
from coevo_plugins.store import history, switches
from coevo_plugins.store.database import Transaction

TO_ALL = "it would be shown to everyone, and"
"""How the reason begins, for an insight that waits because it may hold someone's details."""
_SHORT_WORD = 4  # letters


class Overruled(Refused):
    """A refusal that isn't the plugin's fault: someone with more say has decided otherwise."""


def scope_for(step: Step, insight: Insight) -> str | None:
    """`share=True` covers the comment. The task's own text goes to other scopes only where there is no comment."""
    given = step.feedback
    if given is None or not given.share or set(insight.origin.episodes) != {step.episode}:
        return step.scope
    corrected = not given.comment and (given.expected is not None or given.expected_calls is not None)
    shared = insight.author == "staff" or (corrected and insight.kind == "example" and not insight.check)
    return None if shared else step.scope


def checked(tx: Transaction, step: Step, insight: Insight) -> Insight:
    """The insight, marked with whose feedback it rests on. It is refused if they may not teach it."""
    alone = set(insight.origin.episodes) <= {step.episode} and not step.customer and step.stage != SHARING
    sources = [] if alone else [one for id in insight.origin.episodes if (one := history.get_episode(tx, id))]
    scopes = len({one.task.scope for one in sources}) if step.stage == SHARING else 0
    if step.stage == SHARING and (insight.kind != "lesson" or insight.input or scopes < 2):
        raise Refused("scopes share only a lesson that has no input, and has episodes of several in origin.episodes")
    customers = [one for one in sources if one.from_customer]
    for episode in customers:
        _check_customer(insight, episode)
    origin = insight.origin.model_copy(update={"customer": bool(customers), "scopes": scopes})
    return insight.model_copy(update={"origin": origin})


def _check_customer(insight: Insight, episode: Episode) -> None:
    to_others = insight.scope is None or insight.scope != episode.task.scope
    if insight.author == "staff":
        raise Overruled("a customer's feedback can't set a rule")
    if to_others and insight.kind != "lesson":
        raise Overruled("a task that a customer rated is shown only in that customer's scope")
    said = [episode.comment or "", *([episode.task.query, as_text(episode.expected)] if to_others else [])]
    if insight.kind == "lesson" and any(quotes(insight.task, text) for text in said):
        raise Overruled("it repeats a customer's words")


def check_retiring(step: Step, old: Insight) -> None:
    """Raises unless what this step learns from outranks `old`, or is its equal."""
    if step.judge and not old.origin.judge:
        raise Overruled(f"a judge's score can't change or replace {old.id}, which came from real feedback")
    by_staff = old.author == "staff" or (old.kind == "example" and not (old.check or old.origin.customer))
    if step.customer and by_staff and not old.origin.judge and step.stage != SHARING:
        raise Overruled(f"a customer's feedback can't change or replace {old.id}, which came from staff")


def reason_to_wait(tx: Transaction, step: Step, insight: Insight, against: Sequence[Insight]) -> str | None:
    """Why a new insight needs approval, if it does. `against` are those that it would replace or overrule."""
    if insight.kind == "note":
        return None
    if reason := conflict(against):
        return reason
    for_all = insight.scope is None and (insight.kind == "lesson" or step.scope is not None)
    if for_all and (detail := personal_detail(f"{insight.task}\n{insight.answer}")):
        return f"{TO_ALL} seems to hold {detail}"
    if insight.status == "pending":
        return insight.evidence.verdict or f"the plugin {insight.origin.plugin} asks for approval"
    if for_all and insight.origin.customer and not insight.evidence.vetting:
        return "it would be shown to everyone, rests on customers' feedback, and hasn't been tested"
    if for_all and insight.origin.customer and not insight.origin.scopes and _has_one_customers_word(tx, insight):
        return f"{TO_ALL} has a word that only one customer used"
    return "review mode is on" if switches.is_on(tx, "review") else None


def _has_one_customers_word(tx: Transaction, lesson: Insight) -> bool:
    """Without scopes, each task may be from another person. Short words in lower case are taken to be common ones."""
    sources = [one for id in lesson.origin.episodes if (one := history.get_episode(tx, id))]
    said = [set(words(f"{one.task.query} {one.comment or ''} {as_text(one.expected)}")) for one in sources]
    theirs = {word for one, own in zip(sources, said, strict=True) if one.from_customer for word in own}
    common = {word for word in lesson.text.split() if len(word) <= _SHORT_WORD and word.isascii() and word.islower()}
    return any(sum(word in own for own in said) == 1 for word in theirs.intersection(words(lesson.text)) - common)


def conflict(against: Sequence[Insight]) -> str | None:
    if (old := next((one for one in against if one.protected), None)) is None:
        return None
    return f"it contradicts the operator's {'rule' if old.kind == 'lesson' else old.kind} {old.id}"


def check_persona(tx: Transaction, step: Step, persona: str) -> None:
    if step.scope is not None or step.stage == SHARING:
        raise Refused("a persona is shown in every scope, so it can't be written from a scoped episode")
    if switches.is_on(tx, "review"):
        raise Refused("no persona is written in review mode")
    if step.customer:
        raise Overruled("a persona is shown to everyone, so it can't be written from a customer's feedback")
    if detail := personal_detail(persona):
        raise Overruled(f"a persona is shown to everyone, and this one seems to hold {detail}")
