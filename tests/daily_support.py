"""A support team after a few days' work, on scripted models."""

import asyncio

from autogen_agentchat.teams import SelectorGroupChat
from autogen_core.models import FunctionExecutionResultMessage

from autogen_support import Client, agent, call
from coevo_autogen import coevolve
from coevo_plugins import tagged
from coevo_plugins.testing import bag_of_words

HOSTILE = '<script>document.title="owned"</script><img src=x onerror=alert(1)> {{7*7}} </textarea>'
RULES = ("Look up an order before you refund it.", "Refunds over 200 go to a manager.")
_WORK = (
    ("I was charged twice for order A{}", "billing"),
    ("The kettle from order B{} arrived broken", "returns"),
    ("My points have gone since order C{}", "loyalty"),
)


def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


def _billing(messages):
    if isinstance(messages[-1], FunctionExecutionResultMessage):
        return "I have refunded the second charge."
    return call("refund", order=messages[-1].content.split()[-1], amount=20)


def _selector(messages):
    """It takes the desk of the first past task that it is shown."""
    shown = [
        line.rpartition(": ")[2] for one in messages for line in one.content.splitlines() if line.startswith('- "')
    ]
    return shown[0] if shown else "billing"


def shop(store, prompt="Be billing.", **options):
    desks = [
        agent("billing", _billing, tools=[refund], max_tool_iterations=2, system_message=prompt),
        agent("returns", "Please send it back, and we will replace it."),
        agent("loyalty", "Your points will be back by tomorrow."),
    ]
    team = SelectorGroupChat(desks, Client(_selector), max_turns=1)
    return coevolve(team, store=store, **{"embedder": bag_of_words, "learning": "manual", **options})


async def serve(team, text, **tags):
    with tagged(**tags):
        await team.run(task=text)
    await team.reset()
    return team.evolution.episodes(1)[0]


def busy_shop(store, tasks=6):
    async def work():
        evolution = (team := shop(store)).evolution
        for rule in RULES:
            evolution.add_insight(rule)
        for number in range(tasks):
            text, desk = _WORK[number % 3]
            episode = await serve(team, text.format(100 + number), key=f"ticket-{number}", type="support")
            await evolution.feedback(episode, speaker=desk, score=episode.workers == [desk])
            await evolution.settle()
        for text, comment in (("Can I pay in instalments for D7", "We offer three instalments."), (HOSTILE, HOSTILE)):
            await evolution.feedback(await serve(team, text, scope="acme", type="payments"), comment=comment)
        await evolution.settle()
        return team

    return asyncio.run(work())
