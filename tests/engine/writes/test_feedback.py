import pytest

from coevo_plugins import (
    AddProfile,
    FeedbackError,
    MergeProfiles,
    RetireProfile,
    SetPersona,
    UnknownEpisode,
    hookimpl,
    tagged,
)
from support import Changes, Clerk, counts, reasons, teach

pytestmark = pytest.mark.usefixtures("both_databases")


async def test_a_revision_replaces_the_credit_and_withdraws_the_example(evolve):
    evo = evolve({"a": Clerk("yes")})
    first = await teach(evo, "ship it?", expected="yes")
    second = await teach(evo, "ship it?", expected="no")
    assert counts(evo) == {("a#1", "t"): (1, 2)}
    assert [example.answer for example in evo.insights()] == ["no"]
    await evo.withdraw_feedback(second.id)
    await evo.feedback(second.id, score=0.5)
    await evo.settle()
    assert counts(evo) == {("a#1", "t"): (1.5, 2)}
    (example,) = evo.insights()
    assert (example.answer, example.origin.episodes) == ("yes", (first.id,))
    assert (example.evidence.shown, example.evidence.total) == (1, 0.5)


async def test_repeated_feedback_counts_once(evolve):
    evo = evolve({"a": Clerk()})
    episode = await teach(evo, "hello", score=1)
    await evo.feedback(episode.id, score=1)
    assert (await evo.settle()).done == 0
    assert counts(evo) == {("a#1", "t"): (1, 1)}


async def test_an_unrated_episode_teaches_nothing(evolve):
    evo = evolve({"a": Clerk()})
    await evo.solve("hello", type="t")
    await evo.settle()
    assert (evo.skills(), evo.insights()) == ([], [])


async def test_a_prose_correction_has_no_score_but_becomes_an_example(evolve):
    evo = evolve({"a": Clerk("We are sorry to hear that, and we will look into it at once.")})
    better = "Thanks for telling us. A replacement is on its way and should arrive by Friday."
    episode = await teach(evo, "My lamp is broken", expected=better)
    assert (episode.score, evo.skills(), evo.insights()[0].answer) == (None, [], better)


async def test_the_scorer_decides_only_where_no_score_is_given(evolve):
    async def scorer(task, answer, expected):
        return len(answer) / len(expected)

    evo = evolve({"a": Clerk("ab")}, scorer=scorer)
    assert (await teach(evo, "one", expected="abcd")).score == 0.5
    assert (await teach(evo, "two", type="u", score=0.1, expected="abcd")).score == 0.1


async def test_a_scorer_out_of_range_is_named(evolve):
    evo = evolve({"a": Clerk()}, scorer=lambda task, answer, expected: 7)
    await teach(evo, "one", expected="x")
    assert "returned 7, not a score from 0 to 1" in reasons(evo, "failure")[0]
    assert evo.skills() == []


@pytest.mark.parametrize(
    "bad", [{}, {"expected": " "}, {"score": 1.5}, {"score": -1}, {"score": float("nan")}, {"score": "good"}]
)
async def test_bad_feedback_is_refused(evolve, bad):
    evo = evolve({"a": Clerk()})
    episode = await evo.solve("hello", type="t")
    with pytest.raises(FeedbackError, match="score"):
        await evo.feedback(episode.id, **bad)
    assert evo.episode(episode.id).feedback is None


async def test_feedback_by_key_stays_in_its_scope(evolve):
    evo = evolve({"a": Clerk()})
    ids = {scope: (await evo.solve("hello", type="t", scope=scope, key=1)).id for scope in "xy"}
    with pytest.raises(FeedbackError, match="Several scopes"):
        await evo.feedback(key=1, score=1)
    with tagged(scope="x"):
        await evo.feedback(key=1, score=1)
    assert [evo.episode(id).score for id in ids.values()] == [1, None]
    with pytest.raises(FeedbackError, match="no episode 'nope'"):
        await evo.feedback("nope", score=1)


async def test_feedback_by_id_stays_in_the_scope_that_it_is_given_for(evolve):
    evo = evolve({"a": Clerk()})
    theirs, common, own = [await evo.solve("hello", type="t", scope=scope) for scope in ("y", None, 7)]
    for episode in (theirs, common):
        with pytest.raises(UnknownEpisode, match="in the scope '7'"):
            await evo.feedback(episode, scope=7, expected="planted")
        with pytest.raises(UnknownEpisode), tagged(scope=7):
            await evo.feedback(episode, expected="planted")
    await evo.feedback(own, scope=7, expected="hi")
    await evo.settle()
    assert [one.answer for one in evo.insights()] == [one.answer for one in evo.insights(scope=7)] == ["hi"]


class Newest:
    @hookimpl
    def coevo_select_team(self, candidates):
        return candidates[-1:]


async def test_late_feedback_follows_a_merge(evolve):
    changes = Changes(AddProfile(agent="a", reason="test"))
    evo = evolve({"a": Clerk()}, plugins=[changes, Newest()])
    await teach(evo, "one", score=1)
    late = await evo.solve("two", type="t")
    changes.pending = [MergeProfiles(keep="a#1", drop="a#2", reason="test")]
    await teach(evo, "three", score=0)
    await evo.feedback(late.id, score=1)
    await evo.settle()
    assert late.team[0].profile == "a#2"
    assert counts(evo) == {("a#1", "t"): (2, 3)}


@pytest.mark.parametrize(
    ("change", "scope", "why"),
    [
        (RetireProfile(profile="a#1", reason="test"), None, "last profile"),
        (MergeProfiles(keep="a#1", drop="b#1", reason="test"), None, "same agent"),
        (AddProfile(agent="nobody", reason="test"), None, "no agent"),
        (SetPersona(profile="a#1", persona="You know Acme.", reason="test"), "acme", "scoped episode"),
    ],
)
async def test_the_engine_refuses_changes_that_break_its_rules(evolve, change, scope, why):
    evo = evolve({"a": Clerk(), "b": Clerk()}, plugins=[Changes(change)])
    before = evo.profiles()
    await teach(evo, "one", scope=scope, score=1)
    assert why in reasons(evo, "refused")[0]
    assert evo.profiles() == before
