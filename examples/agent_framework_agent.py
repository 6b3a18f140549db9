"""An Agent Framework agent that learns which tool a shop wants for each complaint. Without `# coevo`, it is plain.

python examples/agent_framework_agent.py MODEL BASE_URL
"""

import asyncio
import os
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from coevo_agent_framework import coevolve  # coevo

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
    agent = Agent(
        client=OpenAIChatCompletionClient(model, base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", "none")),
        name="clerk",
        instructions="Settle the complaint with one tool call.",
        tools=[refund, send_replacement, give_voucher],
        default_options={"max_tokens": 64},
    )
    agent = coevolve(agent, store="complaints.db")  # coevo

    for order, complaint, tool in COMPLAINTS:
        result = await agent.run(f"{complaint} (order {order})")
        used = [part.name for one in result.messages for part in one.contents if part.type == "function_call"]
        print(f"{complaint}: {', '.join(used) or 'no tool'} (should be {tool})")
        await agent.feedback(result, expected_calls=[{"name": tool, "arguments": {"order": order}}])  # coevo
        await agent.evolution.settle()  # coevo: a service wouldn't wait


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
