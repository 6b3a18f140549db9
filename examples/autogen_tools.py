"""An AutoGen team that learns which tool a shop wants for each complaint. Without the `# coevo` lines, it is plain.

python examples/autogen_tools.py MODEL BASE_URL
"""

import asyncio
import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ToolCallRequestEvent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

from coevo_autogen import coevolve  # coevo

# The shop replaces what is broken, and gives a voucher for a delay. No prompt says so.
COMPLAINTS = [
    ("A17", "The teapot arrived broken", "send_replacement"),
    ("B42", "My parcel came a week late", "give_voucher"),
    ("C08", "The vase arrived broken in two", "send_replacement"),
    ("D93", "The parcel came three days late", "give_voucher"),
]


def refund(order: str) -> str:
    """Pay the customer back."""
    return f"Order {order} was refunded."


def send_replacement(order: str) -> str:
    """Send the goods again."""
    return f"A replacement for order {order} is on its way."


def give_voucher(order: str) -> str:
    """Give the customer a voucher."""
    return f"A voucher was issued for order {order}."


async def main(model: str, base_url: str) -> None:
    info = ModelInfo(vision=False, function_calling=True, json_output=False, structured_output=False, family="unknown")
    key = os.environ.get("OPENAI_API_KEY", "none")
    client = OpenAIChatCompletionClient(model=model, base_url=base_url, api_key=key, model_info=info, max_tokens=64)
    tools = [refund, send_replacement, give_voucher]
    clerk = AssistantAgent("clerk", client, tools=[*tools], system_message="Settle the complaint with one tool call.")
    writer = AssistantAgent("writer", client, system_message="Tell the customer in one sentence what was done.")
    team = RoundRobinGroupChat([clerk, writer], max_turns=2)
    team = coevolve(team, store="complaints.db", answer="writer")  # coevo

    for order, complaint, tool in COMPLAINTS:
        result = await team.run(task=f"{complaint} (order {order})")
        used = [call.name for one in result.messages if isinstance(one, ToolCallRequestEvent) for call in one.content]
        print(f"{complaint}: {', '.join(used) or 'no tool'} (should be {tool})")
        await team.feedback(result, expected_calls=[{"name": tool, "arguments": {"order": order}}])  # coevo
        await team.evolution.settle()  # coevo: a service wouldn't wait
        await team.reset()
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
