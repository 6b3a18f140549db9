"""Asks a model for a score, and parses replies that use tags such as <score>."""

import re
from dataclasses import dataclass

from pydantic import BaseModel, JsonValue

from coevo_plugins import Attempt, Context, Episode, Profile, Run, Task, as_text
from coevo_plugins.policies.common.judged_steps import judged_steps
from coevo_plugins.policies.common.quoting import numbered, quote

_NUMBER = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:/\s*10)?\.?\s*")
_UNREADABLE = 5


class _Read(BaseModel):
    score: float | None


@dataclass(frozen=True)
class Verdict:
    reply: str
    score: float | None
    """From 0 to 1, or None if the reply gave none."""

    @property
    def reason(self) -> str:
        return " ".join(re.sub(r"<score>.*?</score>", "", self.reply, flags=re.S).split())[:300]


def tagged_parts(reply: str, tag: str) -> list[str]:
    return [part.strip() for part in re.findall(rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", reply, re.S | re.I)]


def format_reward(reply: str, tag: str) -> float:
    """1 if the reply has exactly one such tag, 0.5 if it has several, and 0 if it has none."""
    return {0: 0.0, 1: 1.0}.get(len(tagged_parts(reply, tag)), 0.5)


def quote_untagged(value: JsonValue) -> str:
    """Quote a value and disable our tags in it, so that a model can't echo one as its own verdict."""
    return _untagged(quote(value))


def _untagged(text: str) -> str:
    return re.sub(r"<(/?(?:score|question|answer))>", r"(\1)", text, flags=re.I)


def task_with_steps(task: Task, run: Run, answer: JsonValue) -> str:
    """The task, then the run's steps if they led to this answer. It is one value, so overridden prompts show both."""
    return quote_untagged(task.query) + _untagged(judged_steps(task, run.attempts if run.answer == answer else ()))


def setting_of(ctx: Context, task: Task, agent: str) -> str:
    """Prompt lines for what an agent got besides the task: instructions, and inputs such as retrieved context."""
    told = task.instructions or (ctx.seats[agent].description if agent in ctx.seats else "")
    lines = [ctx.prompt("judge_instructions", instructions=quote_untagged(told))] if told else []
    inputs = inputs_of(task)
    if others := {name: value for name, value in inputs.items() if as_text(value) not in task.text}:
        lines += [ctx.prompt("judge_inputs", inputs=quote_untagged(others))] * (len(others) < len(inputs))
    return "".join(f"{line}\n" for line in lines)


def _house_rules(ctx: Context, task: Task, attempt: Attempt) -> str:
    """The rules that people gave the agent. A model's are left out, or its judge would confirm them."""
    given = ctx.rules(Profile(id=attempt.profile, agent=attempt.agent), task)
    rules = [
        _untagged(one.task if one.scope == task.scope else one.text) for one in given if one.id in attempt.insights
    ]
    return f"{ctx.prompt('judge_rules', rules=numbered(rules))}\n" if rules else ""


def inputs_of(task: Task) -> dict[str, JsonValue]:
    return task.data if isinstance(task.data, dict) else {}


def speaker(run: Run) -> Attempt:
    """The attempt that gave the run's final answer."""
    return next((one for one in reversed(run.attempts) if one.final), None) or Attempt(agent="", profile=run.profile)


def about_answer(ctx: Context, task: Task, run: Run, answer: JsonValue, guidance: str) -> str:
    return ctx.prompt(
        "judge",
        guidance=f"{guidance}\n" if guidance else "",
        setting=setting_of(ctx, task, speaker(run).agent) + _house_rules(ctx, task, speaker(run)),
        task=task_with_steps(task, run, answer),
        answer=quote_untagged(answer),
    )


async def on_episode(ctx: Context, episode: Episode, guidance: str) -> Verdict:
    return await ask(ctx, about_answer(ctx, episode.task, episode.runs[episode.chosen], episode.answer, guidance))


async def agrees(ctx: Context, episode: Episode, guidance: str) -> bool:
    """Whether the judge's score and the real score of a rated answer are on the same side of 0.5."""
    score = (await on_episode(ctx, episode, guidance)).score
    return score is not None and (score >= 0.5) == is_good(episode)


def can_test(episode: Episode) -> bool:
    """Whether a judge may be held to its score. The judge serves every scope, so no customer's rating counts."""
    return episode.rated and episode.score is not None and not episode.from_customer


def is_good(episode: Episode) -> bool:
    return (episode.score or 0) >= 0.5


async def ask(ctx: Context, prompt: str) -> Verdict:
    reply = await ctx.ask(prompt, role="judge")
    score = _score_in(reply)
    # A small model often gives its score in a sentence.
    if score is None and reply.strip() and not is_unreadable(ctx) and await ctx.can_afford(1):
        read = await ctx.ask_json(ctx.prompt("judge_score_only", reply=quote_untagged(reply)), _Read, role="judge")
        score = _score_in(str(read.score)) if read else None
    if score is None:
        ctx.note("the judge's reply gave no score from 1 to 10", reply=reply[:200])
    _count_unreadable(ctx, score is None)
    return Verdict(reply, score)


def is_unreadable(ctx: Context) -> bool:
    """Whether the judge's latest replies all lacked a score."""
    return bool(ctx.state.get("unreadable", 0) >= _UNREADABLE)


def _count_unreadable(ctx: Context, unreadable: bool) -> None:
    before = ctx.state.get("unreadable", 0)
    if (count := min(before + 1, _UNREADABLE) if unreadable else 0) != before:
        ctx.state.set("unreadable", count, shared=True)
    advice = "so few tasks are judged until one can. Give the judge a stronger model, as model={'judge': ...}."
    ctx.warn(
        "unreadable",
        f"No score could be read in the judge's last {count} replies, {advice}" if is_unreadable(ctx) else None,
    )


def _score_in(reply: str) -> float | None:
    """The last tagged score, scaled to 0 to 1. Small models omit tags, so a reply of just a number counts too."""
    numbers = [float(one[1]) for one in map(_NUMBER.fullmatch, tagged_parts(reply, "score") or [reply]) if one]
    return max(0.0, (numbers[-1] - 1) / 9) if numbers and numbers[-1] <= 10 else None
