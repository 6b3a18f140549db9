"""Helpers for choosing among profiles."""

from collections.abc import Sequence

from coevo_plugins import Profile


def oldest(profiles: Sequence[Profile]) -> list[Profile]:
    """Each agent's oldest profile, which is the closest to the agent as the user wrote it."""
    return list({profile.agent: profile for profile in reversed(profiles)}.values())
