"""The stages of learning. Each job in the queue is at one of them."""

from coevo_plugins.store.jobs import CREDIT, LEARN

JUDGE, INSIGHTS, PERIODIC, POPULATION, TRIM = "judge", "insights", "periodic", "population", "trim"
SHARING, ERRORS = "sharing", "errors"
IN_PASS = (PERIODIC, INSIGHTS, SHARING)
"""The parts of learning from an episode, in order. Periodic hooks go first, so that whether the budget allows a
control never depends on its task's outcome.
"""
FROM_FEEDBACK = (JUDGE, CREDIT, LEARN, *IN_PASS)
"""Those that new feedback on their episode makes stale."""
