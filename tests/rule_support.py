"""A scripted small model, which follows rules only once it has seen them applied, and a scripted writer."""

import json
import re

from coevo_plugins import Budget, Policy, Reply, Usage
from coevo_plugins.testing import ScriptedModel

COLOUR, HEAVY = "Send red parcels by van.", "Any heavy parcel goes by ship, whatever its colour."
RULES = {COLOUR: ("red", "van"), HEAVY: ("heavy", "ship")}
PARCELS = ["red", "red heavy", "blue heavy", "blue"]
FREE = Policy(extends="adaptive", without=("proof", "growth"), budget=Budget(extra_calls=None))


def parcel(number):
    """Its text, its right answer, and what staff say if the answer is another."""
    text = f"a {PARCELS[number % 4]} parcel, number {number}"
    rule = HEAVY if "heavy" in text else COLOUR if "red" in text else None
    return text, RULES[rule][1] if rule else "post", rule


def decide(everything, task):
    """The check and the answer. The first listed rule that fits decides, if any example has a check."""
    listed = sorted((everything.index(f". {rule}"), rule) for rule in RULES if f". {rule}" in everything)
    if "parcel red?" not in everything and "parcel heavy?" not in everything:
        return "", "post"
    return "I looked at the rules.", next((RULES[rule][1] for _, rule in listed if RULES[rule][0] in task), "post")


def small(messages):
    check, answer = decide(json.dumps(messages), messages[-1]["content"])
    return Reply(text=f"<check>{check}</check>\n{answer}" if check else answer, usage=Usage(calls=1))


def _numbered(messages):
    return re.findall(r'^(\d+)\. "(.*)"', messages[-1]["content"], re.M)


def asked_about(messages):
    """The rule whose question the writer is asked for."""
    return json.loads(messages[-1]["content"].rsplit("Rule: ", 1)[1])


def _order(messages):
    return {"order": [int(at) for at, rule in sorted(_numbered(messages), key=lambda line: line[1] != HEAVY)]}


def writer(**more):
    def questions(messages):
        return {"question": f"Is the parcel {RULES[asked_about(messages)][0]}?"}

    def facts(messages):
        return "\n".join(f"{at}. Parcel: {task.split(' parcel')[0][2:]}." for at, task in _numbered(messages))

    usual = {"yes-or-no question": questions, "note briefly": facts, "overrides the others": _order}
    return ScriptedModel(usual | more)


async def work(evo, numbers, *, comments=True, **tags):
    episodes = []
    for text, right, rule in map(parcel, numbers):
        episode = await evo.solve(text, **{"type": "t", **tags})
        await evo.feedback(episode, expected=right, rule=rule if comments and episode.answer != right else None)
        await evo.settle()
        episodes.append(evo.episode(episode.id))
    return episodes
