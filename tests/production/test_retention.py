import pytest
import sqlalchemy as sa

from coevo_plugins import FeedbackError, SetupError
from coevo_plugins.store import credits, tables
from support import Clerk, counts, teach

pytestmark = pytest.mark.usefixtures("both_databases")


def sizes(evo):
    count = {table.name: sa.select(sa.func.count()).select_from(table) for table in tables.metadata.sorted_tables}
    return evo._core.read_now(lambda tx: {name: tx.execute(query).scalar() for name, query in count.items()})


@pytest.mark.slow
async def test_no_table_grows_and_what_was_learned_stays(evolve, monkeypatch):
    monkeypatch.setattr(credits, "RECENT_KEPT", 3)
    evo = evolve({"a": Clerk()}, retention=10)
    first = await teach(evo, "the first", expected="pinned")
    evo.pin_insight(evo.insights()[0].id)
    evo.add_insight("A lesson by hand.")
    evo.checkpoint("old")
    marks = []
    for number in range(2, 51):
        last = await teach(evo, f"task {number}", score=0.25, expected="x")
        marks += [sizes(evo)] if number in (30, 50) else []
    # Tasks differ in how much they change. A table that is never trimmed would have grown by two thirds.
    assert {name: size for name, size in marks[1].items() if size > 1.25 * marks[0][name]} == {}
    assert [episode.number for episode in evo.episodes()] == [*range(41, 51)]
    assert [one.text for one in evo.insights()][:3] == ["the first", "A lesson by hand.", "task 41"]

    evo.checkpoint("new")
    await evo.feedback(last, score=1)  # a revision counts the skill again, from the ledger
    await evo.settle()
    assert counts(evo) == {("a#1", "t"): (13, 50)}
    evo.rollback("new")
    assert counts(evo) == {("a#1", "t"): (12.25, 50)}
    with pytest.raises(SetupError, match="no checkpoint"):
        evo.rollback("old")
    with pytest.raises(FeedbackError, match="retention"):
        await evo.feedback(first, score=1)
    assert evo.forget(first).data == {"episodes": 0, "insights": 1}


async def test_an_episode_is_kept_until_its_feedback_has_been_learned_from(evolve):
    evo = evolve({"a": Clerk()}, retention=10)
    evo.freeze()
    await teach(evo, "rated", expected="x")
    for _ in range(14):
        await evo.solve("unrated", type="t")
    await evo.settle()
    assert [episode.number for episode in evo.episodes()] == [1, *range(6, 16)]
    evo.freeze(False)
    await evo.settle()
    assert [one.text for one in evo.insights()] == ["rated"]


@pytest.mark.slow
async def test_a_handbook_is_kept_and_repeats_and_unsigned_comments_are_bounded(coevo_engine):
    evo = coevo_engine({"a": Clerk()}, retention=10)
    await teach(evo, "the first", comment="Use the side door.", by="staff")
    for number in range(30):
        await teach(
            evo,
            f"task {number}",
            comment="Be brief." if number % 2 else f"Note {number}.",
            by=[None, "staff"][number % 2],
        )
    await evo.solve("one more")
    await evo.settle()
    assert [one.answer for one in evo.insights("comment")] == ["Use the side door.", *["Be brief."] * 10]
    assert len(evo.insights("comment", status="pending")) == 10
