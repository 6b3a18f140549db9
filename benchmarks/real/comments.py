"""Which staff comments reach which prompts, with the real embedder and no language model."""

from pathlib import Path
from statistics import fmean

from coevo_plugins import Briefing, Evolution, Task
from coevo_plugins.streams.reader import Item, read_stream


def measure(handbook: Path, remarks: Path) -> dict[str, float]:
    """Each row's comment is given as staff's. A handbook's recur, and the remarks are on quite other work."""
    entries, others = read_stream(handbook), read_stream(remarks)
    prompts, given, found = _prompts(entries, []), set[str | None](), []
    for item, prompt in zip(entries, prompts, strict=True):
        found += [str(item.comment) in prompt] * (item.comment in given)
        given.add(item.comment)
    unrelated = _prompts(others, entries)[len(others) :]
    return {
        "later tasks that need an entry": len(found),
        "that had it": fmean(found),
        "characters in a prompt, mean": fmean(map(len, prompts)),
        "characters in a prompt, most": max(map(len, prompts)),
        "unrelated tasks": len(unrelated),
        "that had a remark": sum(any(str(item.comment) in prompt for item in others) for prompt in unrelated),
    }


def _prompts(rated: list[Item], unrated: list[Item]) -> list[str]:
    """The whole prompt of each task: its instructions, the comments, the examples and its own text."""
    prompts = []

    def agent(task: Task, briefing: Briefing) -> str:
        prompts.append("\n".join(message["content"] for message in briefing.messages(task)))
        return "I don't know"

    with Evolution(agent, store=":memory:", learning="manual") as evolution:
        for item in rated:
            episode = evolution.solve_sync(item.task())
            evolution.feedback_sync(episode, score=0, expected=item.expected, comment=item.comment, by="staff")
            evolution.settle_sync()
        for item in unrated:
            evolution.solve_sync(item.task())
    return prompts
