"""A mistake that several scopes report, and having a model write the rule that would prevent it."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from coevo_plugins import Context, Episode, Insight, as_text, quotes, words
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.common.quoting import case, numbered, quote, setting
from coevo_plugins.policies.common.wording import objection
from coevo_plugins.policies.rules import book, edits

_PROMPT_CHARS = 12_000
_FEWEST = 3  # cases
_ALIKE = 0.4  # in cosine similarity
_ROUND = re.compile(r"\d{1,3}(,?000?)*")  # a limit such as 200 may also be one task's amount
_CODE = re.compile(r"\w(?:[\w@.+/:#-]*\w)?")


def key_of(episode: Episode) -> str:
    """The same for failures in which the same seats did the same thing, and should have done the same other thing."""
    faulty = at_fault(episode)
    done = book.action_of([call for one in faulty for call in one.tool_calls], episode.answer)
    seats = episode.blame.seats if episode.blame else episode.pool
    mistake = (book.named_type(episode.task), sorted(seats), done, _wanted(episode))
    return "a" + hashlib.sha256(repr(mistake).encode()).hexdigest()[:15]  # never all digits, which would be text


def _wanted(episode: Episode) -> str | None:
    calls = episode.feedback.expected_calls if episode.feedback else None
    return book.action_of(calls or (), episode.expected) or ("" if calls is not None else None)


async def like(ctx: Context, episode: Episode, failures: Sequence[Episode]) -> list[Episode]:
    """Without a short right answer to go by, the tasks or the comments have to be alike too."""
    key = key_of(episode)
    same = [one for one in failures if key_of(one) == key]
    if _wanted(episode) is not None or not same:
        return same
    vectors = await ctx.embed([text for one in (episode, *same) for text in (one.task.topic, one.comment or "")])
    tasks, comments = vectors[2::2] @ vectors[0], vectors[3::2] @ vectors[1]
    return [
        one
        for one, by_task, by_comment in zip(same, tasks, comments, strict=True)
        if (by_comment if episode.comment and one.comment else by_task) >= _ALIKE
    ]


async def write(
    ctx: Context,
    failures: Sequence[Episode],
    successes: Sequence[Episode],
    rules: Sequence[Insight],
    everything: Sequence[Episode],
) -> str | None:
    """A rule that holds no scope's details. The writer gets one chance to take them out."""
    cases, shown = [case(one, one.answer) for one in (*failures, *successes)], [*failures, *successes]
    while sum(map(len, cases)) > _PROMPT_CHARS and len(cases) > _FEWEST:
        cases.pop()
    texts = [f"({at}) {text}" for at, text in enumerate(cases, 1)]
    good = "\n\n".join(texts[len(failures) :])
    seats = {one.agent: one for one in at_fault(failures[0])}.values()
    lines = [line for seat in seats for line in setting(ctx, seat)]
    lines += ["Its rules so far:", numbered([one.task for one in rules])] if rules else []
    prompt = ctx.prompt(
        "sharing",
        setting="".join(f"{line}\n" for line in lines),
        failures="\n\n".join(texts[: len(failures)]),
        successes=good and ctx.prompt("codream_successes", cases=good) + "\n\n",
    )
    public = [ctx.prompt("sharing", setting="", failures="", successes=""), *(one.text for one in rules)]
    private = _private_terms(ctx, [*shown, *everything]) - _terms("\n".join(public))
    known, again = {book.wording_of(one.text) for one in rules}, ""
    for last in (False, True):
        reply = await ctx.ask_json(prompt + again, edits.Edits)
        written = [one.rule.strip() for one in reply.add] if reply else []
        if not (text := next((one for one in written if book.wording_of(one) not in known), None)):
            ctx.note("the writer proposed no rule for the mistake that several scopes report")
            return None
        if (reason := _objection(text, shown, private)) is None:
            return text
        if last or not await ctx.can_afford(1):
            ctx.reject(Insight(text=text), reason)
            break
        again = "\n\n" + ctx.prompt("sharing_again", rule=quote(text), objection=reason)
    return None


def _objection(text: str, shown: Sequence[Episode], private: set[str]) -> str | None:
    if found := sorted(term for term in _terms(text) & private if not _ROUND.fullmatch(term)):
        return f"it has words from one customer alone: {', '.join(map(quote, found))}"
    said = [part for one in shown if one.untrusted for part in (one.comment, one.task.query, one.expected)]
    if any(quotes(text, as_text(part)) for part in said):
        return "it repeats a customer's words"
    return objection(text, shown)


def _private_terms(ctx: Context, episodes: Sequence[Episode]) -> set[str]:
    """A word that two scopes use is no detail of either."""
    by_scope: dict[str | None, set[str]] = {}
    for episode in episodes:
        told = [line for attempt in at_fault(episode) for line in setting(ctx, attempt)]
        by_scope.setdefault(episode.task.scope, set()).update(_terms("\n".join([case(episode, episode.answer), *told])))
    return {term for term, count in Counter(term for own in by_scope.values() for term in own).items() if count == 1}


def _terms(text: str) -> set[str]:
    """Words, and also whole addresses and codes, whose parts may each be common."""
    text = re.sub(r"\\[nrt]", " ", text.casefold())
    return {*words(text), *_CODE.findall(text)}
