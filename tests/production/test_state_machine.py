"""Any order of serving, feedback, lifecycle, rollback, forgetting and reopening keeps the store consistent."""

import tempfile
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from coevo_plugins import AddProfile, Evolution, Insight, MergeProfiles, RetireProfile, Skill, hookimpl
from coevo_plugins.memory.embedder import unit
from coevo_plugins.store import journal, learned, tables
from coevo_plugins.testing import bag_of_words
from support import Clerk

pytestmark = pytest.mark.slow

SCOPES, TOPICS = (None, "ann", "bob"), ("refund", "login")
pick = st.integers(0, 100)


class Lifecycle:
    wish = None

    @hookimpl
    def coevo_periodic(self, ctx):
        wish, self.wish = self.wish, None
        first, last = ctx.profiles[0].id, ctx.profiles[-1].id
        return {
            "fork": [AddProfile(agent="a", parent=last, reason="r")],
            "merge": [MergeProfiles(keep=last, drop=first, reason="r")],
            "prune": [RetireProfile(profile=first, reason="r")],
        }.get(wish)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clerk, self.lifecycle = tempfile.TemporaryDirectory(), Clerk(), Lifecycle()
        self.episodes, self.ratings, self.forgotten, self.saved, self.served = [], {}, [], {}, 0
        self.evo = self.open()

    def open(self):
        options = {"embedder": bag_of_words, "learning": "manual", "plugins": [self.lifecycle]}
        return Evolution({"a": self.clerk}, store=f"{self.folder.name}/s.db", **options)

    def teardown(self):
        self.evo.close()
        self.folder.cleanup()

    def learnt(self):
        return self.evo.profiles(), self.evo.skills(), self.evo.insights()

    @initialize()
    def start(self):
        self.checkpoint()
        self.solve("refund", None, 1.0)

    @rule(topic=st.sampled_from(TOPICS), scope=st.sampled_from(SCOPES), score=st.sampled_from([1.0, 0.0, None]))
    def solve(self, topic, scope, score):
        self.served += 1
        self.episodes.append(self.evo.solve_sync(f"{topic} <{self.served}>", type=topic, scope=scope))
        assert self.episodes[-1].number == self.served
        assert {one.scope for one in self.clerk.briefing.insights} <= {None, scope}
        if score is not None:
            self.feedback(len(self.episodes) - 1, score, True)

    @precondition(lambda self: self.episodes)
    @rule(at=pick, score=st.sampled_from([0.0, 0.5, 1.0]), settle=st.booleans())
    def feedback(self, at, score, settle):
        episode = self.episodes[at % len(self.episodes)]
        self.evo.feedback_sync(episode, score=score, expected=f"answer {score}")
        self.ratings[episode.id] = score
        if settle:
            assert self.evo.settle_sync().waiting == 0

    @rule(wish=st.sampled_from(["fork", "fork", "merge", "prune"]))
    def evolve(self, wish):
        self.lifecycle.wish = wish
        self.solve("login", None, 0.0)

    @rule()
    def checkpoint(self):
        self.evo.checkpoint(name := f"c{len(self.saved)}")
        self.saved[name] = (len(self.forgotten), self.learnt())

    @rule(at=pick)
    def rollback(self, at):
        forgotten, then = self.saved[name := f"c{at % len(self.saved)}"]
        self.evo.rollback(name)
        assert forgotten < len(self.forgotten) or self.learnt() == then

    @precondition(lambda self: self.episodes)
    @rule(at=pick, whole_scope=st.booleans())
    def forget(self, at, whole_scope):
        chosen = self.episodes[at % len(self.episodes)]
        scope = chosen.task.scope if whole_scope else None
        self.evo.forget(scope=scope) if scope else self.evo.forget(chosen)
        self.forgotten += [one for one in self.episodes if one is chosen or (scope and one.task.scope == scope)]
        self.episodes = [one for one in self.episodes if one not in self.forgotten]

    @rule()
    def reopen(self):
        before = self.learnt()
        self.evo.close()
        self.evo = self.open()
        assert self.learnt() == before

    @invariant()
    def feedback_is_kept_and_nothing_failed(self):
        stored = {e.id: e.feedback and e.feedback.score for e in self.evo.episodes()}
        assert stored == {episode.id: self.ratings.get(episode.id) for episode in self.episodes}
        assert (self.evo.events("failure"), bool(self.evo.profiles())) == ([], True)

    @invariant()
    def the_store_agrees_with_itself(self):
        with self.evo._core.database.read() as tx:
            ledger = defaultdict(list)
            for row in tx.execute(tables.credits.select().where(tables.credits.c.ended.is_(None))):
                ledger[row.profile, row.type].append(row)
            active = {profile.id for profile in self.evo.profiles()}
            for skill in (one for one in learned.every(tx, Skill) if one.profile in active):
                rows = ledger[skill.profile, skill.type]
                assert (skill.count, skill.total) == (len(rows), pytest.approx(sum(row.score for row in rows)))
                assert len({row.episode for row in rows}) == len(rows)
            assert journal.is_whole(tx)
            everything = repr([tx.execute(table.select()).all() for table in tables.metadata.sorted_tables])
        assert not [episode for episode in self.forgotten if episode.task.text in everything]

    @invariant()
    def the_index_agrees_with_the_database(self):
        core = self.evo._core
        core.knowledge.refresh()
        core.recorder.flush()
        with core.database.read() as tx:
            stored = learned.every(tx, Insight)
            assert {row.insight for row in tx.execute(tables.vectors.select())} <= {one.id for one in stored}
        for scope in SCOPES:
            own = [one for one in stored if one.in_use and one.scope == scope]
            vectors = unit(np.array(bag_of_words(["refund", *(one.text for one in own)])))
            found = core.knowledge.nearest("refund", 1000, True, {"scope": [scope, scope or learned.UNSCOPED_ONLY]})
            expected = {
                one.id: (one, pytest.approx(vectors[0] @ v, abs=1e-4)) for one, v in zip(own, vectors[1:], strict=True)
            }
            assert {one.id: (one, cosine) for one, cosine in found} == expected


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=12,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
