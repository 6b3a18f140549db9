"""What a member is shown when it reflects on a task."""

from pydantic import JsonValue

from coevo_plugins import Context, Episode
from coevo_plugins.policies.common.quoting import case, setting


def member_case(ctx: Context, episode: Episode, profile: str, answer: JsonValue) -> str:
    """The member's own instructions and tools, then the task, its steps, the answer and the feedback."""
    own = next((attempt for attempt in reversed(episode.attempts) if attempt.profile == profile), None)
    lines = setting(ctx, own) if own else []
    return "\n".join([*[ctx.prompt("evochamber_member")] * bool(lines), *lines, case(episode, answer)])
