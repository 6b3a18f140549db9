"""An agent that is right by chance, and whose chance depends only on its briefing."""

import random
from collections.abc import Mapping

from coevo_plugins import Briefing, Task


class SimulatedAgent:
    """A simulated agent that answers `RIGHT` or `WRONG` at random.

    Args:
        skill: Its chance of being right, for all types or for each.
        lessons: What a lesson that contains one of these phrases adds to that chance.
        examples: What being shown any example adds.
        seed: The seed of its random choices.
    """

    RIGHT, WRONG = "right", "wrong"

    def __init__(
        self,
        skill: float | Mapping[str, float],
        *,
        lessons: Mapping[str, float] | None = None,
        examples: float = 0.0,
        seed: int | str = 0,
    ) -> None:
        self.skill = skill
        self.lessons = dict(lessons or {})
        self.examples = examples
        self._rng = random.Random(seed)

    def chance(self, task: Task, briefing: Briefing) -> float:
        """Return its chance of being right on a task, given a briefing."""
        base = self.skill.get(task.type or "", 0.0) if isinstance(self.skill, Mapping) else self.skill
        read = " ".join(lesson.text for lesson in briefing.lessons)
        gain = sum(gain for phrase, gain in self.lessons.items() if phrase in read)
        return base + gain + (self.examples if briefing.examples else 0.0)

    async def __call__(self, task: Task, briefing: Briefing) -> str:
        return self.RIGHT if self._rng.random() < self.chance(task, briefing) else self.WRONG
