"""No one scope steers the choice of agent, or the other shared statistics, for the rest."""

import pytest

from coevo_plugins import Skill, hookimpl
from coevo_plugins.policies.common import series
from coevo_plugins.store import credits

AGENTS = {"good": lambda task, briefing: "good", "poor": lambda task, briefing: "poor"}


def rate(evo, scopes, favourite, by):
    episodes = []
    for scope in scopes:
        episodes.append(evo.solve_sync("task", type="t", scope=scope))
        evo.feedback_sync(episodes[-1], score=episodes[-1].answer == favourite, by=by)
        evo.settle_sync()
    return episodes


def share(evo, scope):
    return sum(evo.solve_sync("task", type="t", scope=scope).answer == "good" for _ in range(10)) / 10


@pytest.mark.parametrize(
    ("honest", "false", "reader"),
    [
        ((["bob"] * 12, "customer"), ("eve", "customer"), "bob"),
        ((["bob"] * 12, "staff"), ("eve", "staff"), "bob"),
        ((["bob"] * 12, "staff"), ("eve", "customer"), "newcomer"),
        (([f"c{at}" for at in range(12)], "customer"), ("eve", "customer"), "newcomer"),
        (([None] * 12, "staff"), (None, "customer"), None),
    ],
)
@pytest.mark.slow
def test_false_scores_leave_the_others_with_the_better_agent(coevo_engine, honest, false, reader):
    evo = coevo_engine(AGENTS)
    rate(evo, honest[0], "good", honest[1])
    rate(evo, [false[0]] * 15, "poor", false[1])
    assert share(evo, reader) >= 0.9
    assert false[0] is None or share(evo, false[0]) <= 0.3  # a scope still steers itself


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["acme", None])
def test_the_only_rater_counts_in_full(coevo_engine, scope):
    evo = coevo_engine(AGENTS)
    rate(evo, [scope] * 12, "good", "customer")
    assert [(one.seen_from(scope), one.seen_from(None)) for one in evo.skills()] == [(one, one) for one in evo.skills()]
    assert share(evo, scope) >= 0.9


@pytest.mark.slow
def test_it_holds_when_skills_are_counted_again(coevo_engine, monkeypatch):
    monkeypatch.setattr(credits, "RECENT_KEPT", 24)
    evo = coevo_engine(AGENTS, retention=10)
    rate(evo, ["bob"] * 12, "good", "customer")
    *_, forgotten, withdrawn, revised = rate(evo, ["eve"] * 45, "poor", "customer")
    evo.checkpoint("then")
    evo.feedback_sync(revised, score=0.9, by="customer")
    evo.withdraw_feedback_sync(withdrawn)
    evo.forget(forgotten)
    evo.rollback("then")
    seen = {one.profile: one.seen_from("bob").mean for one in evo.skills()}
    assert (seen["good#1"], seen["poor#1"] or 0) == (1, 0)


def test_a_flood_pushes_out_only_its_own_scores():
    skill = Skill(profile="a#1", type="t")
    for number in range(1, 500):
        scope = f"c{number}" if number <= 20 else "eve"
        skill = skill.credited(number, float(scope != "eve"), scope=scope, customer=True)
    assert (len(skill.recent), skill.seen_from("c1").real) == (200, (19, 19))


def test_scopes_that_agree_count_for_each_other_and_can_report_a_fall():
    skill = Skill(profile="a#1", type="t")
    for number in range(1, 61):
        skill = skill.credited(number, float(number <= 45), scope=f"c{number % 3}", customer=True)
    assert skill.seen_from("c0") == skill


@pytest.mark.slow
def test_a_series_is_not_steered_either(coevo_engine):
    class Watcher:
        @hookimpl
        def coevo_periodic(self, ctx, episode):
            series.write(ctx, "gains", episode, 1 if episode.task.scope == "bob" else -1)

        @hookimpl
        def coevo_choose_variant(self, ctx):
            self.seen = series.read(ctx, "gains")

    evo = coevo_engine(AGENTS, plugins=[watcher := Watcher()])
    rate(evo, ["bob", "eve", "eve"] * 5, "good", "customer")
    evo.solve_sync("task", scope="bob")
    assert watcher.seen == [1] * 5
