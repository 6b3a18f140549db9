"""`coevo episodes`, and the filters of `Evolution.episodes`."""

import json

import pytest

from coevo_plugins.store import history
from daily_support import busy_shop
from support import Clerk, teach


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with busy_shop(tmp_path_factory.mktemp("episodes") / "s.db").evolution as evolution:
        return evolution.store


@pytest.mark.parametrize(
    ("flags", "numbers"),
    [
        ("--limit 2", [7, 8]),
        ("--before 3", [1, 2]),
        ("--failed", [2, 3]),
        ("--scope acme", [7, 8]),
        ("--type payments --limit 1", [8]),
        ("--member returns", [3, 5]),
        ("--search KETT", [2, 5]),
        ("--search kettle --failed --member billing", [2]),
        ("--search ticket-3", [4]),
        ("--search tomorrow", [6]),
        ('--search "*', []),
    ],
)
def test_filters(coevo, store, flags, numbers):
    status, out, _ = coevo("episodes", "--store", store, "--json", *flags.split())
    assert (status, [one["number"] for one in json.loads(out)]) == (0, numbers)


def test_the_table_says_how_to_go_on_and_a_wrong_member_is_named(coevo, store):
    _, out, err = coevo("episodes", "--store", store, "--limit", 3)
    assert ("acme" in out, "--before 6" in err) == (True, True)
    assert "Did you mean 'billing'" in coevo("episodes", "--store", store, "--member", "biling")[2]


@pytest.mark.usefixtures("both_databases")
async def test_search_keeps_up_with_new_and_forgotten_tasks_in_any_script(evolve, monkeypatch):
    monkeypatch.setattr("coevo_plugins.store.finder._PART", 2)
    evo = evolve({"a": Clerk()})

    def found(words, **filters):
        return [one.number for one in evo.episodes(search=words, **filters)]

    first = await teach(evo, "Die STRAßE nach Köln", score=0)
    assert (found("strasse köln"), found("köln", failed=True), found("köln bonn")) == ([1], [1], [])
    await evo.solve("我的退款在哪里 Köln")
    assert (found("退款"), found("款退"), found("KÖLN")) == ([2], [], [1, 2])
    evo.forget(first)
    assert found("köln") == [2]


async def test_a_members_tasks_are_found_by_type_also_after_one_has_been_retagged(evolve):
    evo = evolve({"a": Clerk()})
    first, second = [await evo.solve("Hello", type=type) for type in ("old", "new")]
    assert [one.id for one in evo.episodes(member="a", type="new")] == [second.id]
    moved = first.model_copy(update={"task": second.task})
    evo._core.write_now(lambda tx: history.retag(tx, moved))
    assert [one.id for one in evo.episodes(member="a", type="new")] == [first.id, second.id]
