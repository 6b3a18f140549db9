"""Picking out profiles."""

from collections.abc import Sequence

from coevo_plugins import Profile


def oldest(profiles: Sequence[Profile]) -> list[Profile]:
    """Each agent's oldest profile, which is the nearest to the agent as it was written."""
    return list({profile.agent: profile for profile in reversed(profiles)}.values())
