"""An AutoGen team that routes tickets. Without the lines marked `# coevo`, it is the plain team.

python examples/autogen_team.py MODEL BASE_URL
"""

import asyncio
import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient

from coevo_autogen import coevolve  # coevo

TICKETS = [
    ("The printer is jammed", "facilities"),
    ("I lost my door badge", "personnel"),
    ("Our printer is out of toner", "facilities"),
    ("My badge won't open the door", "personnel"),
]


async def main(model: str, base_url: str) -> None:
    info = ModelInfo(vision=False, function_calling=False, json_output=False, structured_output=False, family="unknown")
    key = os.environ.get("OPENAI_API_KEY", "none")
    client = OpenAIChatCompletionClient(model=model, base_url=base_url, api_key=key, model_info=info, max_tokens=16)
    router = AssistantAgent("router", client, system_message="Name the desk: technology, facilities or personnel.")
    checker = AssistantAgent("checker", client, system_message="Say APPROVE if exactly one desk was named.")
    team = RoundRobinGroupChat([router, checker], termination_condition=TextMentionTermination("APPROVE"), max_turns=2)
    team = coevolve(team, store="tickets.db", answer="router")  # coevo

    for ticket, desk in TICKETS:
        result = await team.run(task=ticket)
        print(f"{ticket}: {result.messages[1].to_text()} (should be {desk})")
        await team.feedback(result, expected=desk)  # coevo
        await team.evolution.settle()  # coevo: a service wouldn't wait
        await team.reset()
    await client.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
