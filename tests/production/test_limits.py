import pytest

from coevo_plugins import AddProfile, FeedbackError, RetireProfile, SetupError, StoreError, tagged
from coevo_plugins.engine.plugins import redaction
from coevo_plugins.records import limits
from support import Advice, Changes, Clerk, counts, reasons, teach

pytestmark = pytest.mark.usefixtures("both_databases")


@pytest.mark.parametrize(
    "text", ["", " ", "退款在哪里", "أين المبلغ", "nul \0 and half \ud800", "x " * 400_000], ids=len
)
async def test_any_text_within_the_limit_is_learned_from(evolve, text):
    evo = evolve(
        {"a": Clerk()}, embedder=type("Cheap", (), {"name": "c", "__call__": lambda _, ts: [[1, 0]] * len(ts)})()
    )
    await teach(evo, text, scope="顧客", expected=f"{text[:20]}!", comment=text[:20], score=0)
    assert (counts(evo), evo.events("failure")) == ({("a#1", "t"): (0, 1)}, [])


async def test_a_task_past_the_limit_is_answered_and_neither_embedded_nor_stored(evolve):
    def embedder(texts):
        pytest.fail("It was embedded.")

    evo = evolve({"a": Clerk()}, embedder=embedder)
    episode = await evo.solve("x" * (limits.TEXT_CHARS + 1))
    assert episode.answer == "no idea"
    with pytest.raises(FeedbackError, match="over the limit"):
        await evo.feedback(episode, score=1)
    assert (evo.episodes(), "1,000,000 characters" in reasons(evo, "failure")[0]) == ([], True)


async def test_an_episode_past_the_limit_is_answered_and_not_stored(evolve, monkeypatch):
    monkeypatch.setattr(redaction, "EPISODE_CHARS", 5000)
    evo = evolve({"a": Clerk("x" * 5000)})
    assert len((await evo.solve("hello", type="t")).answer) == 5000
    assert (evo.episodes(), "at most 5,000" in reasons(evo, "failure")[0]) == ([], True)


async def test_a_briefing_past_the_limit_is_dropped(evolve):
    evo = evolve({"a": (clerk := Clerk())}, plugins=[Advice("x" * limits.BRIEFING_CHARS)])
    await evo.solve("hello", type="t")
    assert (clerk.briefing.lessons, "200,000" in reasons(evo, "failure")[0]) == ([], True)


async def test_feedback_past_a_limit_is_refused_and_can_be_given_later(evolve, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS", 2)
    evo = evolve({"a": Clerk()})
    *others, last = [await evo.solve(text, type="t") for text in "abc"]
    with pytest.raises(FeedbackError, match="1,000,000"):
        await evo.feedback(last, comment="x" * (limits.TEXT_CHARS + 1))
    for episode in others:
        await evo.feedback(episode, score=1)
    with pytest.raises(StoreError, match="2 learning jobs are queued"):
        await evo.feedback(last, score=1)
    await evo.settle()
    await evo.feedback(last, score=1)
    await evo.settle()
    assert counts(evo) == {("a#1", "t"): (3, 3)}


@pytest.mark.parametrize("tag", ["x" * 201, "nul \0", "half \ud800"], ids=len)
async def test_a_tag_that_cannot_be_stored_is_refused_and_names_no_episode(evolve, tag):
    evo = evolve({"a": Clerk()})
    with pytest.raises(SetupError, match="scope"), tagged(scope=tag):
        pass
    with pytest.raises(SetupError, match="key"):
        await evo.solve("hello", key=tag)
    for named in ({"episode": tag}, {"key": tag}):
        with pytest.raises(FeedbackError, match=r"(?i)no episode"):
            await evo.feedback(**named, score=1)


async def test_feedback_out_of_order_gives_the_same_skill(evolve):
    skills = []
    for order in ([0, 1, 2], [2, 0, 1]):
        evo = evolve({"a": Clerk()})
        episodes = [await evo.solve(text, type="t") for text in "abc"]
        for at in order:
            await evo.feedback(episodes[at], score=at / 2)
            await evo.settle()
        skills.append(evo.skills())
    assert skills[0] == skills[1]
    assert skills[0][0].recent == ((1, 0), (2, 0.5), (3, 1))


async def test_feedback_for_a_pruned_profile_still_teaches_its_agent(evolve):
    pruning = Changes(AddProfile(agent="a", reason="r"), RetireProfile(profile="a#1", reason="r"))
    evo = evolve({"a": Clerk()}, plugins=[pruning])
    late = await evo.solve("refund", type="t")
    await teach(evo, "other", type="u", score=0)
    await evo.feedback(late, expected="refund", comment="Wrong.")
    await evo.settle()
    now = await evo.solve("refund", type="t")
    assert (now.team[0].profile, now.answer, counts(evo), evo.events("failure")) == ("a#2", "refund", {}, [])
