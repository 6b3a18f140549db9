"""A labelling job whose tasks are easy to tell apart, for tests of recall and the cascade."""

import itertools

from coevo_plugins import Policy

TOPICS = ("refund", "parcel", "login")
_numbers = itertools.count()


def frugal(**recall):
    """With so loose a bound, about 25 rated tasks are enough."""
    settings = {"recall": {"max_error": 0.2, "audit": 0, **recall}, "proof": {"share": 0}}
    return Policy(extends="frugal", settings=settings)


def text_on(topic):
    return f"{topic} {topic} {topic} n{next(_numbers)}"


def label_of(text):
    return f"desk_{text.split()[0]}"


def stream(count):
    return [text_on(TOPICS[at % len(TOPICS)]) for at in range(count)]


class Labeller:
    def __init__(self, rule=label_of):
        self.rule, self.asked = rule, []

    def __call__(self, task, briefing):
        self.asked.append(task.text)
        return self.rule(task.text)


async def teach(evo, count, right=label_of, feedback=None, **tags):
    """`right` gives each task's label. With None, there is no feedback."""
    episodes = []
    for text in stream(count):
        episodes.append(episode := await evo.solve(text, **{"type": "t", **tags}))
        if right:
            await evo.feedback(episode, expected=right(text), **feedback or {})
        await evo.settle()
    return episodes
