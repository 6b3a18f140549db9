"""Other libraries that learn without training: DSPy's GEPA and AutoGen's task-centric memory."""

import asyncio
import tempfile
from typing import Any
from unittest import mock

from pydantic import BaseModel

from benchmarks.real.work import Outcome, Work, chat
from coevo_plugins import Reply, Task
from coevo_plugins.memory.embedder import resolve_embedder
from coevo_plugins.models.replies import parse
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.runner import FeedbackKind

_GEPA_TRAIN, _GEPA_VALIDATE, _GEPA_METRIC_CALLS = 20, 10, 70


class _Reflection(BaseModel):
    new_instruction: str


def gepa(work: Work) -> Outcome:
    """It works offline, so it answers the first 30 tasks as written, is compiled on those, and answers the rest."""
    import dspy

    from coevo_dspy.demo import BareAdapter, as_lm

    serving, trying = work.answering(), work.answering()
    # Its instructions are long, so they get as much room as an answer.
    reflecting = work.answering() if work.max_tokens > work.reflection_tokens else work.reflecting()
    comments = {
        item.text: item.comment for item in work.items() if work.feedback in (FeedbackKind.comment, FeedbackKind.rule)
    }

    def reflect(messages: list[dict[str, str]]) -> Reply:
        # A small model seldom writes the JSON that GEPA asks for. Any other reply is taken as the instruction.
        reply = reflecting(messages)
        read, _ = parse(reply, _Reflection)
        return reply.model_copy(update={"text": (read or _Reflection(new_instruction=reply.text)).model_dump_json()})

    def metric(gold: Any, prediction: Any, trace: Any = None, name: Any = None, own_trace: Any = None) -> Any:
        score = work.score(Item(text=gold.task, expected=gold.answer, line=0), prediction.answer)
        comment = comments.get(gold.task) if score < 1 else None
        return dspy.Prediction(
            score=score, feedback=f"The right answer is {gold.answer}" + f". {comment}" * bool(comment)
        )

    program = dspy.Predict(dspy.Signature("request, task -> answer", "Follow the instructions."))
    seen: list[Any] = []

    def answer(task: Task) -> str:
        with dspy.context(lm=as_lm(serving), adapter=BareAdapter()):
            return str(program(request=task.instructions or "", task=task.text).answer)

    def learn(task: Task, right: str) -> None:
        nonlocal program
        example = dspy.Example(request=task.instructions or "", task=task.text, answer=right)
        seen.append(example.with_inputs("request", "task"))
        if len(seen) == _GEPA_TRAIN + _GEPA_VALIDATE:
            optimiser = dspy.GEPA(
                metric, reflection_lm=as_lm(reflect), max_metric_calls=_GEPA_METRIC_CALLS, num_threads=1, seed=work.seed
            )
            with dspy.context(lm=as_lm(trying), adapter=BareAdapter()):
                program = optimiser.compile(program, trainset=seen[:_GEPA_TRAIN], valset=seen[_GEPA_TRAIN:])

    played = work.model_copy(update={"second_half": False}).play(answer, learn)
    remarks = {"instruction": program.signature.instructions, "reflections": reflecting.used.calls}
    return played.costing(serving.used, trying.used + reflecting.used, **remarks)


def task_centric_memory(work: Work, *, model_steps: bool) -> Outcome:
    """Each right answer is stored as a task-solution pair. Its model steps rewrite tasks and validate memos."""
    from autogen_ext.experimental.task_centric_memory import MemoryController
    from autogen_ext.experimental.task_centric_memory.utils import PageLogger
    from chromadb.api.types import DefaultEmbeddingFunction

    from coevo_autogen.demo import as_client

    model, recalling, storing = work.answering(), work.reflecting(), work.reflecting()
    current = Task(text="")

    async def assign(text: str) -> tuple[str, str]:
        return model(chat(current.model_copy(update={"text": text}))).text, ""

    def answer(task: Task) -> str:
        nonlocal current
        current, memory.prompter.client = task, as_client(recalling)
        return asyncio.run(memory.assign_task(task.text))

    def learn(task: Task, right: str) -> None:
        memory.prompter.client = as_client(storing)
        asyncio.run(memory.add_task_solution_pair_to_memory(task.text, right))

    # Chroma's default is the same MiniLM, which it would download from a host of its own.
    embed = mock.patch.object(
        DefaultEmbeddingFunction, "__call__", lambda self, input: list(resolve_embedder(None).embed(input))
    )
    steps = dict.fromkeys(("generalize_task", "generate_topics", "validate_memos"), model_steps)
    with embed, tempfile.TemporaryDirectory() as folder:
        config: Any = {**steps, "MemoryBank": {"path": folder}} | ({} if model_steps else {"max_memos_to_retrieve": 3})
        memory = MemoryController(True, as_client(recalling), assign, config, PageLogger())
        played = work.play(answer, learn)
    return played.costing(model.used + recalling.used, storing.used)
