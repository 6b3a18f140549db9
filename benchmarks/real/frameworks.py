"""An AutoGen team and a DSPy program, plain and wrapped, each through its framework's own client."""

import asyncio
import os
from typing import Any

from benchmarks.real.work import Outcome, Work, rules_of
from coevo_plugins import Evolution, Usage, tagged
from coevo_plugins.streams.reader import Item

_CHECK = "You check a colleague's label. Reply with the word APPROVE."


def autogen_team(work: Work, *, wrapped: bool) -> Outcome:
    return asyncio.run(_autogen_team(work, wrapped))


async def _autogen_team(work: Work, wrapped: bool) -> Outcome:
    """A classifier, then a checker. The team is rebuilt for each task, as a server would, with that task's labels."""
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    from coevo_autogen import coevolve

    info: Any = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
    client = OpenAIChatCompletionClient(
        model=work.models[0],
        base_url=work.base_url or "",
        api_key=_key(),
        model_info=info | {"family": "unknown"},
        temperature=0,
        max_tokens=work.max_tokens,
    )
    scores = []
    async with Evolution(store=":memory:", model=work.reflecting(), seed=work.seed) as evolution:
        for item in work.items():
            classifier = AssistantAgent("classifier", client, system_message=item.instructions)
            team: Any = RoundRobinGroupChat(
                [classifier, AssistantAgent("checker", client, system_message=_CHECK)], max_turns=2
            )
            team = coevolve(team, evolution=evolution, answer="classifier") if wrapped else team
            with tagged(type=item.type):
                result = await team.run(task=item.text)
            scores.append(work.score(item, result.messages[1].to_text()))
            if wrapped and (given := work.feedback_on(item, scores[-1])):
                await team.feedback(result, **given)
                await evolution.settle()
        spent = client.total_usage()
        plain = Usage(
            calls=2 * len(scores), prompt_tokens=spent.prompt_tokens, completion_tokens=spent.completion_tokens
        )
        usage = evolution.usage() if wrapped else {"serving": plain}
    await client.close()
    return Outcome(scores=scores, **usage)


def dspy_program(work: Work, *, wrapped: bool) -> Outcome:
    """One `Predict` for each type's labels, with an adapter that adds no markup: a 360M model can't keep to XML."""
    import dspy

    from coevo_dspy import coevolve
    from coevo_dspy.demo import BareAdapter

    class Classifier(dspy.Module):
        def __init__(self, items: list[Item]) -> None:
            self.by_type = {i.type: dspy.Predict(dspy.Signature("message -> label", i.instructions)) for i in items}

        def forward(self, message: str, type: str) -> Any:
            return self.by_type[type](message=message)

    options = {"temperature": 0, "max_tokens": work.max_tokens, "cache": False, "model_type": "chat"}
    lm = dspy.LM(f"openai/{work.models[0]}", api_base=work.base_url, api_key=_key(), **options)
    program = Classifier(work.items())
    if wrapped:
        own: dict[str, Any] = {
            "task_text": "message",
            "repeatable": True,
            "model": work.reflecting(),
            "seed": work.seed,
        }
        program = coevolve(program, store=":memory:", **own)
    scores = []
    with dspy.context(lm=lm, adapter=BareAdapter()), dspy.track_usage() as tracker:
        for item in work.items():
            with tagged(type=item.type):
                prediction = program(message=item.text, type=item.type)
            scores.append(work.score(item, prediction.label))
            if wrapped and (given := work.feedback_on(item, scores[-1])):
                label = {"expected": {"label": given["expected"]}} if "expected" in given else {}
                program.feedback(prediction, **given | label)
                program.evolution.settle_sync()
    if wrapped:
        with program.evolution:
            return Outcome(scores=scores, **program.evolution.usage())
    (spent,) = tracker.get_total_tokens().values()
    tokens = {name: spent[name] for name in ("prompt_tokens", "completion_tokens")}
    return Outcome(scores=scores, serving=Usage(calls=len(scores), **tokens))


def _key() -> str:
    return os.environ.get("OPENAI_API_KEY", "none")


def dspy_predict(work: Work, *, wrapped: bool) -> Outcome:
    """One `Predict` with DSPy's own adapter, on the cached model. It has the instructions of the first task."""
    import dspy

    from coevo_dspy import coevolve
    from coevo_dspy.demo import as_lm

    items, model, scores = work.items(), work.answering(), []
    skipped = len(items) // 2 if work.second_half and not wrapped else 0
    with Evolution(
        store=":memory:", model=work.writing() or work.reflecting(), seed=work.seed, learning="manual"
    ) as evolution:
        program: Any = dspy.Predict(dspy.Signature("task -> answer", items[0].instructions))
        program = coevolve(program, evolution=evolution) if wrapped else program
        for item in items[skipped:]:
            with dspy.context(lm=as_lm(model)), tagged(type=item.type):
                try:
                    prediction = program(task=item.text)
                except dspy.utils.exceptions.AdapterParseError as error:
                    prediction = error
                scores.append(work.score(item, getattr(prediction, "answer", "")))
                if wrapped and (given := work.feedback_on(item, scores[-1])):
                    program.feedback(prediction, **given)
                    evolution.settle_sync()
        usage = evolution.usage() if wrapped else {"serving": model.used}
        return Outcome(scores=scores, skipped=skipped, **usage, remarks={"rules": rules_of(evolution)})
