"""The stages of learning. Each job in the queue is at one of them."""

from coevo_plugins.store.jobs import CREDIT

JUDGE, INSIGHTS, PERIODIC, POPULATION, TRIM = "judge", "insights", "periodic", "population", "trim"
SHARING = "sharing"
FROM_FEEDBACK = (JUDGE, CREDIT, INSIGHTS, PERIODIC, SHARING)
"""Those that new feedback on their episode makes stale."""
