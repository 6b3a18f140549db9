"""Saving without feedback, by taking the most expensive agent's word."""

from coevo_plugins import Context, Episode, Plugin, hookimpl


class Agreement(Plugin):
    """Treats the most expensive agent's unrated answers as right. Recall and the cascade then learn to imitate it."""

    name = "agreement"

    @hookimpl
    def coevo_judge(self, ctx: Context, episode: Episode) -> float | None:
        prices = {agent: ctx.policy.cost(agent) or 0 for agent in episode.pool}
        top = any(prices[one.agent] == max(prices.values()) for one in episode.runs[episode.chosen].attempts)
        if episode.recalled or not top or episode.key is None:
            return None
        ctx.warn(
            "",
            "Unrated answers of the most expensive agent are taken as right. So recall and the cascade measure "
            "agreement with it, not accuracy, and they repeat its mistakes.",
        )
        return 1.0
