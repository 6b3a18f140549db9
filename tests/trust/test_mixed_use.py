"""Serving, feedback, rules, rollback and forgetting, mixed at random over several scopes."""

import json
import random
import re

import pytest

from coevo_plugins import Budget, Policy

SCOPES = ["ann", "bob", "cyd", None]
MARK = re.compile(r"mark(ann|bob|cyd|None)x(\d+)")


class World:
    """Drives an engine, and keeps its own account of which rules are in force and which tasks are forgotten."""

    def __init__(self, make, seed):
        self.rng, self.count, self.prompt = random.Random(seed), 0, ""
        self.episodes = {}
        """By number, those that are not forgotten."""
        self.rules = {}
        """By text: the scope that it is for, the number of the task that it came with, and the rule it replaced."""
        self.checkpoints, self.forgotten = {}, set()
        policy = Policy(extends="adaptive", budget=Budget(extra_calls=None))
        agents = {name: lambda task, briefing: self.agent(task, briefing) for name in "ab"}
        self.evo = make(agents, policy=policy, model=self.writer, seed=seed)

    def agent(self, task, briefing):
        """Like the writer, it repeats every mark that it is shown."""
        self.prompt = json.dumps(briefing.messages(task))
        return " ".join(sorted({found[0] for found in MARK.finditer(self.prompt)}))

    def writer(self, messages):
        marks = sorted({found[0] for found in MARK.finditer(json.dumps(messages))})
        return json.dumps({"add": [f"Heavy crates travel by barge, {' '.join(marks[:3])}."]})

    async def serve(self, scope=...):
        scope, self.count = self.rng.choice(SCOPES) if scope is ... else scope, self.count + 1
        self.episodes[self.count] = await self.evo.solve(f"send crate mark{scope}x{self.count}", scope=scope)
        marks = MARK.findall(self.prompt)
        assert {owner for owner, _ in marks} <= {str(scope)}, "another scope's text is in the prompt"
        assert self.forgotten.isdisjoint(int(number) for _, number in marks), "forgotten text is in the prompt"
        replaced = {old for _, _, old in self.rules.values()}
        in_force = {text for text, (own, _, _) in self.rules.items() if own in (None, scope) and text not in replaced}
        assert set(re.findall(r"Rule \d+\.", self.prompt)) == in_force

    def pick(self):
        return self.rng.choice(list(self.episodes.items()))

    async def rate(self):
        number, episode = self.pick()
        mark = f"mark{episode.task.scope}x{number}"
        given = self.rng.choice([{"score": 0}, {"score": 1}, {"expected": f"dock {mark}"}, {"comment": f"See {mark}."}])
        await self.evo.feedback(episode, by=self.rng.choice(["staff", "staff", "customer", None]), **given)

    async def rule(self):
        (number, episode), share, self.count = self.pick(), self.rng.random() < 0.3, self.count + 1
        scope, replaced = None if share else episode.task.scope, {old for _, _, old in self.rules.values()}
        # Only an unbroken pair, since a longer chain would need the engine's own logic to be repeated here.
        olds = [text for text, (own, _, old) in self.rules.items() if own == scope and not old and text not in replaced]
        old = self.rng.choice([None, *olds])
        await self.evo.feedback(episode, rule=f"Rule {self.count}.", replaces=old, share=share)
        self.rules[f"Rule {self.count}."] = scope, number, old

    async def order(self):
        scope, self.count = self.rng.choice(SCOPES), self.count + 1
        self.evo.add_insight(f"Rule {self.count}.", scope=scope)
        self.rules[f"Rule {self.count}."] = scope, None, "(nothing, and staff don't replace it)"

    async def withdraw(self):
        number, episode = self.pick()
        await self.evo.withdraw_feedback(episode)
        self.rules = {text: rule for text, rule in self.rules.items() if rule[1] != number}

    async def learn(self):
        await self.evo.settle()

    async def checkpoint(self):
        self.evo.checkpoint(name := f"point {len(self.checkpoints)}")
        self.checkpoints[name] = dict(self.rules)

    async def rollback(self):
        if self.checkpoints:
            undo = self.evo.rollback(name := self.rng.choice(list(self.checkpoints))).data["undo"]
            self.checkpoints[undo], self.rules = self.rules, dict(self.checkpoints[name])

    async def forget(self):
        number, episode = self.pick()
        scope = episode.task.scope if self.rng.random() < 0.4 else None
        gone = {at for at, one in self.episodes.items() if at == number or (scope and one.task.scope == scope)}
        self.evo.forget(scope=scope) if scope else self.evo.forget(episode)
        self.forgotten |= gone
        for rules in (self.rules, *self.checkpoints.values()):
            for text in [text for text, (own, at, _) in rules.items() if at in gone or (scope and own == scope)]:
                del rules[text]
        # A task whose answer repeated the forgotten text may have gone too, but never its rules.
        self.episodes = {at: one for at, one in self.episodes.items() if self.evo.episode(one.id)}


WEIGHTS = {
    "serve": 8,
    "rate": 8,
    "learn": 5,
    "rule": 4,
    "order": 1,
    "withdraw": 1,
    "checkpoint": 1,
    "rollback": 1,
    "forget": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
async def test_no_scopes_text_reaches_another_and_no_rule_in_force_is_missing(coevo_engine, seed):
    world = World(coevo_engine, seed)
    for step in world.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=120):
        await getattr(world, step if world.episodes else "serve")()
    await world.learn()
    for scope in SCOPES:
        await world.serve(scope)
    assert world.evo.insights("example", retired=True)
