"""The simple methods that anything cleverer has to beat."""

from collections import Counter, defaultdict

import numpy as np
from pydantic import JsonValue

from benchmarks.real.work import Outcome, Work, chat
from coevo_plugins import Task, Usage, answer_key
from coevo_plugins.memory.embedder import resolve_embedder


class Solved:
    """Earlier tasks with their right answers, by type."""

    def __init__(self) -> None:
        self.by_type: dict[str | None, list[tuple[str, JsonValue]]] = defaultdict(list)

    def add(self, task: Task, answer: JsonValue) -> None:
        self.by_type[task.type].append((task.text, answer))

    def nearest(self, task: Task, count: int) -> list[tuple[str, JsonValue]]:
        """The nearest comes last."""
        known = self.by_type[task.type]
        vectors = resolve_embedder(None).embed([task.text, *(text for text, _ in known)])
        return [known[at] for at in np.argsort(vectors[1:] @ vectors[0], kind="stable")[-count:]]


def frozen(work: Work) -> Outcome:
    model = work.answering()
    return work.play(lambda task: work.ask(model, task)).costing(model.used)


def few_shot(work: Work) -> Outcome:
    model, solved = work.answering(), Solved()
    return work.play(lambda task: work.ask(model, task, solved.by_type[task.type][:3]), solved.add).costing(model.used)


def voting(work: Work) -> Outcome:
    voters = [work.answering(temperature=0.7, sample=3 * work.seed + number) for number in range(3)]

    def vote(task: Task) -> str:
        answers = [voter(chat(task)).text for voter in voters]
        votes = Counter(filter(None, map(answer_key, answers)))
        return max(answers, key=lambda answer: votes[answer_key(answer) or ""])

    return work.play(vote).costing(sum((voter.used for voter in voters), Usage()))


def nearest_neighbour(work: Work) -> Outcome:
    solved = Solved()
    return work.play(lambda task: next((said for _, said in solved.nearest(task, 1)), ""), solved.add)


def example_retrieval(work: Work) -> Outcome:
    model, solved = work.answering(), Solved()
    return work.play(lambda task: work.ask(model, task, solved.nearest(task, 3)), solved.add).costing(model.used)
