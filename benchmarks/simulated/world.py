"""What the simulated situations share."""

import random
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from coevo_plugins import Attempt, Briefing, Call, Episode, Evolution, Model, Outcome, Policy, Seat, Task, Usage
from coevo_plugins.testing import SimulatedAgent, bag_of_words

RIGHT = SimulatedAgent.RIGHT
Facts = dict[str, float]


def gain(score: float, without: float) -> Facts:
    return {"score": score, "without": without, "gain": score - without}


def adaptive(*without: str, plugins: Sequence[Any] = (), **settings: dict[str, Any]) -> Policy:
    return Policy(extends="adaptive", plugins=tuple(plugins), without=without, settings=settings)


@asynccontextmanager
async def engine(agents: Any, seed: int, **options: Any) -> AsyncIterator[Evolution]:
    async with Evolution(
        agents, store=":memory:", embedder=bag_of_words, seed=seed, learning="manual", **options
    ) as evo:
        yield evo
        if failures := evo.events("failure"):
            raise RuntimeError(failures[0].reason)


async def step(evo: Evolution, number: int, type: str = "t", *, label: bool = False) -> Episode:
    """One task of a world whose right answer is always `RIGHT`, with a thumb or with that answer as its feedback."""
    episode = await evo.solve(f"task {number}", type=type)
    await rate(evo, episode, **({"expected": RIGHT} if label else {"score": episode.answer == RIGHT}))
    return episode


async def rate(evo: Evolution, episode: Episode, **feedback: Any) -> None:
    await evo.feedback(episode, **feedback)
    await evo.settle()


def pool(skills: Sequence[float | Mapping[str, float]], seed: int, **traits: Any) -> dict[str, SimulatedAgent]:
    return {f"a{at}": SimulatedAgent(skill, seed=f"{seed}/{at}", **traits) for at, skill in enumerate(skills)}


class Reflective:
    """A simulated agent with a model of its own, so that only an agent that knows a rule can teach it."""

    native, repeatable = False, True

    def __init__(self, name: str, agent: SimulatedAgent, model: Model) -> None:
        self.seats = [Seat(name=name)]
        self.agent = agent
        self._model = model

    async def run(self, call: Call) -> Outcome:
        name, usage = self.seats[0].name, Usage(calls=1)
        answer = await self.agent(call.task, call.briefings[name])
        return Outcome(answer, [Attempt(agent=name, answer=answer, usage=usage)], usage)

    def model(self, episode: str, seat: str) -> Model:
        return self._model


class Sorter:
    """Puts a topic in one of five bins. It mostly follows a lesson, or else an example on the topic, or it guesses."""

    BINS = ("red", "green", "blue", "amber", "grey")
    TOPICS = ("apples", "bolts", "candles", "drums", "easels")
    FOLLOWS = 0.95

    def __init__(self, seed: int) -> None:
        self.briefing = Briefing()
        self._rng = random.Random(f"sorter/{seed}")

    async def __call__(self, task: Task, briefing: Briefing) -> str:
        self.briefing, topic = briefing, task.text.split()[0]
        told = [one.text.split()[-2] for one in briefing.lessons if topic in one.text]
        seen = [one.answer for one in reversed(briefing.examples) if one.text.startswith(topic)]
        known = [*told, *seen]
        return known[0] if known and self._rng.random() < self.FOLLOWS else self._rng.choice(self.BINS)

    @staticmethod
    def task(topic: str, number: int) -> str:
        return f"{topic} {topic} {topic} order-{number}"
