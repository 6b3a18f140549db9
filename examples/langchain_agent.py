"""A LangChain agent that learns which tool a shop wants for each complaint. Without the `# coevo` lines, it is plain.

pip install langchain-openai
python examples/langchain_agent.py MODEL BASE_URL
"""

import os
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from coevo_langchain import coevolve  # coevo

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


def main(model: str, base_url: str) -> None:
    chat = ChatOpenAI(model=model, base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"), max_tokens=64)
    tools = [refund, send_replacement, give_voucher]
    agent = create_agent(chat, tools, name="clerk", system_prompt="Settle the complaint with one tool call.")
    agent = coevolve(agent, store="complaints.db")  # coevo

    for order, complaint, tool in COMPLAINTS:
        result = agent.invoke({"messages": [("user", f"{complaint} (order {order})")]})
        used = [one.name for one in result["messages"] if one.type == "tool"]
        print(f"{complaint}: {', '.join(used) or 'no tool'} (should be {tool})")
        agent.feedback(result, expected_calls=[{"name": tool, "arguments": {"order": order}}])  # coevo
        agent.evolution.settle_sync()  # coevo: a service wouldn't wait


if __name__ == "__main__":
    main(*sys.argv[1:])
