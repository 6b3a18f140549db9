"""Marks a profile as a specialist in a task type when its lead is statistically significant.

Leading is not enough, because one of several equal profiles always leads by chance.
"""

from collections.abc import Mapping
from math import log

from coevo_plugins import Context, Episode, Plugin, SetSpecialties, Skill, hookimpl
from coevo_plugins.gates import log_evidence_of_difference
from coevo_plugins.policies.common.beliefs import beliefs

_RISK = 0.05  # the chance of ever marking a specialist among equal profiles, split over profiles and types


class Specialists(Plugin):
    """Names a profile a specialist when it beats the rest of the pool by more than chance.

    Among equals, that happens in at most 5% of pools. It is slow to say so, since the selector soon stops trying the
    others.
    """

    name = "specialists"

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> list[SetSpecialties]:
        z, profiles = episode.task.type or "", ctx.profiles
        if len(profiles) < 2:
            return []
        skills = {profile.id: ctx.skills(profile, shared=True) for profile in profiles}
        claims = self.claims(skills, z)
        if not claims and not any(z in profile.specialties for profile in profiles):
            return []
        # Check current estimates too: all-time totals may still lead after a profile has fallen behind.
        now = {id: wins / (wins + losses) for id, (wins, losses) in beliefs(skills, z).items()}
        rest = {id: (sum(now.values()) - now[id]) / (len(now) - 1) for id in now}
        changes = []
        for profile in profiles:
            ahead, others = now[profile.id] > rest[profile.id], tuple(t for t in profile.specialties if t != z)
            if z not in profile.specialties and ahead and profile.id in claims:
                changes.append(SetSpecialties(profile=profile.id, types=(*others, z), reason=claims[profile.id]))
            elif z in profile.specialties and not ahead:
                changes.append(SetSpecialties(profile=profile.id, types=others, reason="it no longer leads"))
        return changes

    def claims(self, skills: Mapping[str, Mapping[str, Skill]], z: str) -> dict[str, str]:
        """The profiles that significantly beat the rest of the pool on type `z`, each with the figures that show it."""
        tried = {id: own[z].real for id, own in skills.items() if z in own and own[z].real[1]}
        bar = log(len(skills) * max(1, len({type for own in skills.values() for type in own})) / _RISK)
        total, count = sum(total for total, _ in tried.values()), sum(count for _, count in tried.values())
        return {
            id: f"it has {own[0]:.4g} of {own[1]} right, the others {total - own[0]:.4g} of {count - own[1]}"
            for id, own in tried.items()
            if own[0] / own[1] > total / count
            and log_evidence_of_difference(own, (total - own[0], count - own[1])) > bar
        }
