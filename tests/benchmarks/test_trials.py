"""The trials of the experimental policies, on scripted models."""

import pytest

from benchmarks.real import trials
from coevo_plugins.streams.reader import Item
from coevo_plugins.testing import ScriptedModel, bag_of_words

ITEMS = [Item(line=at, key=str(at), text=f"word{at % 2} number {at}", expected=f"label{at % 2}") for at in range(20)]


def copies(task, briefing):
    alike = [one.answer for one in briefing.examples if one.task.split()[0] == task.text.split()[0]]
    return alike[0] if alike else "unknown"


@pytest.mark.parametrize(("policy", "labelled", "score"), [("adaptive", 0, 0), ("adaptive", 2, 1), ("world", 0, 1)])
def test_only_labelled_tasks_and_practice_teach(policy, labelled, score):
    parts = trials.cut(ITEMS, labelled, unrated=4, tested=4)
    options = {"model": ScriptedModel(), "embedder": bag_of_words, "repeatable": True}
    figures = trials.measure(copies, parts, 8, policy=trials.policy_for(policy, parts.spare, 0), **options)

    assert figures["score"] == score


def test_no_test_task_is_served_before_the_test():
    with pytest.raises(ValueError, match="too few"):
        trials.cut(ITEMS, labelled=10, unrated=8, tested=4)
