"""Who may teach what, and to whom. These limits hold whatever the policy is."""

from collections.abc import Iterable, Sequence

from coevo_plugins.engine.services.stages import ERRORS, SHARING
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes.outside_text import may_have_dictated
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.candidate import Trial
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.feedback import corrects
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.privacy import personal_detail, quotes
from coevo_plugins.records.run import VERIFIER
from coevo_plugins.store import history, switches
from coevo_plugins.store.database import Transaction

TO_ALL = "it would be shown to everyone, and"
"""How the reason begins, for an insight that waits because it may hold someone's details."""
IN_REVIEW = "review mode is on"
UNSIGNED = "the comment came with no by=, so it may be an end user's"


class Overruled(Refused):
    """A refusal that isn't the plugin's fault: someone with more say has decided otherwise."""


def scoped(step: Step, insight: Insight) -> Insight:
    """`share=True` covers the comment. The task's own text goes to other scopes only where there is no comment."""
    given, shared = step.feedback, False
    if given is not None and given.share and set(insight.origin.episodes) == {step.episode}:
        correction = insight.kind == "example" and corrects(given) and not (given.comment or insight.check)
        shared = correction or insight.kind == "comment"
    if given is not None and insight.is_route:
        shared = given.speaker_shared and set(insight.origin.episodes) == {step.episode}
    shared |= step.stage == ERRORS and insight.shared and DataKey.ARGUMENT in insight.data  # it quotes no task
    hidden = {"input": None} if shared and insight.kind == "comment" else {}
    return insight.model_copy(update={"scope": None if shared else step.scope, "shared": shared, **hidden})


def checked(tx: Transaction, step: Step, insight: Insight) -> Insight:
    """The insight, marked with whose feedback it rests on. It is refused if they may not teach it."""
    if insight.kind == "comment":
        if step.feedback is None or step.feedback.comment_by == "customer":
            raise Overruled("only a comment from staff is shown to an agent")
        return insight
    alone = set(insight.origin.episodes) <= {step.episode} and not step.untrusted and step.stage != SHARING
    sources = [] if alone else _sources(tx, insight)
    scopes = len({one.task.scope for one in sources}) if step.stage == SHARING else 0
    if step.stage == SHARING and (insight.kind != "lesson" or insight.input or scopes < 2):
        raise Refused("scopes share only a lesson that has no input, and has episodes of several in origin.episodes")
    if insight.author == "staff" and any(_has_from_staff(one, insight.text) for one in sources):
        sources = []  # whoever else rated those tasks
    if insight.is_route:
        sources = [one for one in sources if not one.named_by_staff]
    customers = [one for one in sources if (one.untrusted if insight.kind == "lesson" else one.from_customer)]
    for episode in customers:
        _check_customer(insight, episode)
    origin = insight.origin.model_copy(update={"customer": bool(customers), "scopes": scopes})
    return insight.model_copy(update={"origin": origin})


def _has_from_staff(episode: Episode, words: str) -> bool:
    return words == (episode.staff_comment or "").strip() or bool(episode.feedback and words in episode.feedback.rules)


def _sources(tx: Transaction, insight: Insight) -> list[Episode]:
    return [one for id in insight.origin.episodes if (one := history.get_episode(tx, id))]


def _check_customer(insight: Insight, episode: Episode) -> None:
    assert episode.feedback is not None
    to_others = episode.from_customer and (insight.scope is None or insight.scope != episode.task.scope)
    if insight.author == "staff":
        raise Overruled("only staff can set a rule")
    if to_others and insight.kind != "lesson":
        raise Overruled("a task that a customer rated is shown only in that customer's scope")
    said = [episode.comment or ""] if episode.feedback.comment_by == "customer" else []
    said += [episode.task.query, as_text(episode.expected)] if to_others else []
    if insight.kind == "lesson" and any(quotes(insight.task, text) for text in said):
        raise Overruled("it repeats a customer's words")


def check_retiring(step: Step, old: Insight) -> None:
    """Raises unless what this step learns from outranks `old`, or is its equal."""
    if step.judge and not old.origin.judge:
        raise Overruled(f"a judge's score can't change or replace {old.id}, which came from real feedback")
    if step.judge not in (None, VERIFIER) and old.origin.judge == VERIFIER:
        raise Overruled(f"a judge's score can't change or replace {old.id}, which the verifier passed")
    by_staff = (
        old.author == "staff"
        or old.kind == "comment"
        or (old.kind == "example" and not (old.check or old.origin.customer))
    )
    if step.customer and by_staff and not old.origin.judge and step.stage != SHARING:
        raise Overruled(f"a customer's feedback can't change or replace {old.id}, which came from staff")


def reason_to_wait(tx: Transaction, step: Step, insight: Insight, against: Sequence[Insight]) -> str | None:
    """Why a new insight needs approval, if it does. `against` are those that it would replace or overrule."""
    if insight.kind == "note":
        return None
    if reason := conflict(against):
        return reason
    if insight.kind == "lesson" and insight.scope is None and (detail := personal_detail(insight.task)):
        return f"{TO_ALL} seems to hold {detail}"
    if insight.status == "pending":
        return insight.evidence.verdict or f"the plugin {insight.origin.plugin} asks for approval"
    if insight.kind == "comment" and step.feedback and step.feedback.comment_by is None:
        return UNSIGNED
    if insight.kind == "lesson" and (reason := _could_be_dictated(tx, insight)):
        return reason
    return IN_REVIEW if switches.is_on(tx, "review") else None


def _could_be_dictated(tx: Transaction, lesson: Insight) -> str | None:
    """A test is no guard where the same person gave its right answers. Only agreement between scopes is."""
    sources = _sources(tx, lesson)
    if lesson.origin.scopes and not lesson.evidence.vetting:
        return "it is for all scopes, and couldn't be tested on past tasks"
    if lesson.origin.customer and not lesson.origin.scopes:
        theirs = [one.feedback for one in sources if one.untrusted and one.feedback]
        if lesson.scope is None or any(one.comment or corrects(one) for one in theirs):
            return "it rests on feedback that isn't staff's, and one person could have given all of that"
    if lesson.author == "plugin" and DataKey.ARGUMENT not in lesson.data and may_have_dictated(lesson.text, sources):
        return "its writer read what a tool returned or a page said, which anyone may have planted an order in"
    return None


def is_disputed(step: Step, trial: Trial) -> bool:
    """What a few scopes ask for gets no live trial in the others if past tasks speak against it, however weakly."""
    lead = sum(one.after - one.before for one in trial.pairs)
    could_gain = trial.candidate.claim == "helps" and any(one.before < 1 for one in trial.pairs)
    return step.stage == SHARING and (lead <= 0 if could_gain else lead < 0)


def conflict(against: Iterable[Insight]) -> str | None:
    """Why replacing these takes a person's approval, if it does."""
    if (old := next((one for one in against if one.protected or one.is_order), None)) is None:
        return None
    owner = "the operator's" if old.protected else "staff's"
    return f"it contradicts {owner} {'rule' if old.kind == 'lesson' else old.kind} {old.id}"


def check_persona(tx: Transaction, step: Step, persona: str) -> None:
    if step.scope is not None or step.stage == SHARING:
        raise Refused("a persona is shown in every scope, so it can't be written from a scoped episode")
    if switches.is_on(tx, "review"):
        raise Refused("no persona is written in review mode")
    if step.untrusted:
        raise Overruled("a persona is shown to everyone, so it can't be written from a customer's feedback")
    if detail := personal_detail(persona):
        raise Overruled(f"a persona is shown to everyone, and this one seems to hold {detail}")
