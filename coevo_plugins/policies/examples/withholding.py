"""Examples are withheld from an agent on a type where it does better without them."""

from coevo_plugins import Briefing, Context, Episode, Plugin, Profile, Task, hookimpl
from coevo_plugins.policies.common import series

_DOUBT = 4.0  # what the presumption that examples help weighs, in tasks
_FEWEST = 10  # rated tasks of a type have examples before any is withheld
_PRESUMED_GAIN = 0.15
_SHARPNESS = 3.0


class Withholding(Plugin):
    """A Thompson draw between showing and not. Controls count as not showing, which spares most live tries.

    After ten rated tasks of a type, an agent that does better without examples gets none, except a correction of that
    very task.
    """

    name = "withholding"

    @hookimpl
    def coevo_brief(self, ctx: Context, task: Task, profile: Profile, briefing: Briefing) -> Briefing | None:
        if not briefing.examples or briefing.examples[-1].text == task.topic:
            return None
        shown, bare = (series.read(ctx, _key(arm, profile.agent, task)) for arm in ("shown", "bare"))
        if len(shown) < _FEWEST:
            return None
        control = ctx.skill(profile.agent, task.type).recent
        # A control lacks the lessons too, so it speaks for the examples alone only where there are none.
        if control and not briefing.lessons and series.nearly_all_rated(ctx):
            bare += [score for _, score in control]
        presumed = max(0.0, sum(shown) / len(shown) - _PRESUMED_GAIN)
        rng = ctx.draw(profile.agent)

        def draw(total: float, count: float) -> float:
            return rng.betavariate(0.5 + _SHARPNESS * total, 0.5 + _SHARPNESS * (count - total))

        better_without = draw(sum(bare) + _DOUBT * presumed, len(bare) + _DOUBT) > draw(sum(shown), len(shown))
        return briefing.model_copy(update={"examples": []}) if better_without else None

    @hookimpl
    def coevo_periodic(self, ctx: Context, episode: Episode) -> None:
        for attempt in {attempt.agent: attempt for attempt in episode.attempts}.values():
            if series.had_worked_examples(ctx, attempt):
                continue
            arm = "shown" if series.examples_shown(ctx, attempt) else "bare"
            series.write(ctx, _key(arm, attempt.agent, episode.task), episode, episode.credits.get(attempt.profile))


def _key(arm: str, agent: str, task: Task) -> str:
    return f"{arm}#{agent}#{task.type}"
