"""Quick versions of the simulations. The rates in docs/benchmarks.md come from the full ones."""

from functools import partial

import pytest

from benchmarks.simulated import customers
from benchmarks.simulated.situations import SITUATIONS, missed, run

QUICK = {"harmful-lesson", "tacomas-loops", "judge", "rqgm", "mae", "mae-nothing-to-learn", "challenger", "solvita"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name in QUICK else pytest.mark.simulation)
        for name in SITUATIONS
        if name != "rehearsed-interval"
    ],
)
def test_through_the_engine(name):
    seeds = 1 if name in QUICK or name == "skewed-thumbs" else 4
    assert missed(SITUATIONS[name], run(SITUATIONS[name].engine, seeds)) == []


@pytest.mark.slow
def test_scopes_keep_most_of_the_gain_despite_liars():
    """A short run, so only its second half is held to the targets."""
    facts = run(partial(customers.liars, by="staff", tasks=250), 1)
    assert missed(SITUATIONS["liars-staff"], facts | {"share of the gain": facts["share in the second half"]}) == []
    assert (facts["shared rules"], facts["gain in the second half"] > 0.65) == (4, True)


@pytest.mark.simulation
def test_the_rehearsed_interval_covers_the_truth():
    """A few seeds can't show a rate. An interval that covers 90% of the time gets under 15 of 20 about once in 100."""
    facts = run(SITUATIONS["rehearsed-interval"].engine, 20)
    assert facts["covers"] >= 15 / 20
    assert facts["extra tool runs"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, situation in SITUATIONS.items() if situation.bare])
def test_the_bare_rule(name):
    assert missed(SITUATIONS[name], run(SITUATIONS[name].bare, 100)) == []


def test_a_run_resumes_from_its_journal(tmp_path):
    played = []

    def play(seed):
        played.append(seed)
        return {"seed": seed}

    assert [run(play, seeds, tmp_path / "j.jsonl") for seeds in (2, 4, 3)] == [
        {"seed": 0.5},
        {"seed": 1.5},
        {"seed": 1},
    ]
    assert played == [0, 1, 2, 3]
