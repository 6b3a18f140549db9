"""Writes a store of the current format and its export, for later versions to open. Run it once for a new format."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from coevo_plugins import AddProfile, Evolution, MergeProfiles, Reply, Task, hookimpl
from coevo_plugins.store.tables import FORMAT
from coevo_plugins.testing import ScriptedModel, bag_of_words

HERE = Path(__file__).parent


def clerk(task, briefing):
    answer = briefing.examples[-1].answer if briefing.examples else "no idea"
    if not task.tools:
        return answer
    call = {"name": "look_up", "arguments": {"order": "A1"}, "result": "sent on Monday"}
    return Reply(text=answer, tool_calls=[call], messages=briefing.messages(task, system="You route tickets."))


@hookimpl
def coevo_evolve_population(ctx):
    forks = [AddProfile(agent="clerk", parent="clerk#1", persona=f"You are {n}.", reason="a fork") for n in "AB"]
    return [*forks, MergeProfiles(keep="clerk#2", drop="clerk#3", reason="twins")] if len(ctx.profiles) == 1 else []


def engine(store, policy):
    rules = {
        "Write one new": "<question>refund for a gift</question>",
        "Grade a": "<score>9</score>",
        "got these tasks wrong": {"add": ["Look up the order number before replying."]},
    }
    options = {"embedder": bag_of_words, "learning": "manual", "repeatable": True, "model": ScriptedModel(rules)}
    return Evolution(clerk, store=store, policy=policy, plugins=[coevo_evolve_population], **options)


def make(store):
    with engine(store, HERE / f"{FORMAT}.toml") as evo:
        for number in range(12):
            text, label = [("where is my refund", "refund"), ("je n'arrive pas à me connecter 登录", "login")][
                number % 2
            ]
            scope, tools = "ann" if number == 5 else None, [{"name": "look_up"}] if number == 7 else None
            episode = evo.solve_sync(f"{text} {number}", key=f"k{number}", scope=scope, tools=tools)
            calls = {"seat": "clerk", "expected_calls": [{"name": "look_up", "arguments": {"order": "B2"}}]}
            said = {1: {"rule": "Look it up."}, 3: {"comment": "A login.", "by": "staff"}, 4: {"comment": "Rude."}}
            evo.feedback_sync(episode, expected=label, **said.get(number, {}), **calls if tools else {})
            evo.settle_sync()
            if number == 2:
                evo.checkpoint("early")
        evo.feedback_sync(key="k2", score=0.5)
        evo.forget(evo.episode(key="k10"))
        evo.pin_insight(evo.add_insight("Be brief.").id)
        for text in ("hello", "and then?"):
            evo.solve_sync(text, type="chat", conversation="c")
        evo.practice_sync([Task(text="refund please", type="chat")], rounds=1, calls=20)
        evo.feedback_sync(evo.solve_sync("opening hours", key="queued"), expected="hours")
    with Evolution(store=store) as evo:
        evo.export_store(store.with_suffix(".json"))
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("VACUUM")


if __name__ == "__main__":
    if (path := HERE / f"{FORMAT}.sqlite").exists():
        sys.exit(f"{path.name} exists, and a released format's files never change.")
    make(path)
