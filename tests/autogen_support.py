"""A scripted AutoGen model client, and small teams made with it."""

import inspect
import itertools
import json

from autogen_agentchat.agents import AssistantAgent, SocietyOfMindAgent
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.teams import (
    DiGraphBuilder,
    GraphFlow,
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_core import FunctionCall
from autogen_core.models import AssistantMessage, CreateResult, FunctionExecutionResultMessage, ModelInfo, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient

INFO = ModelInfo(vision=True, function_calling=True, json_output=True, family="unknown", structured_output=True)


class Client(ReplayChatCompletionClient):
    """`reply` is text, tool calls, a pair of both, or a function of the messages."""

    def __init__(self, reply):
        super().__init__(["unused"], model_info=INFO)
        self.reply, self.prompts, self.tokens, self.options = reply, [], [], []

    async def create(self, messages, cancellation_token=None, **options):
        self.prompts.append(list(messages))
        self.tokens.append(cancellation_token)
        self.options.append(options)
        content = self.reply(messages) if callable(self.reply) else self.reply
        content = await content if inspect.isawaitable(content) else content
        thought, content = content if isinstance(content, tuple) else (None, content)
        usage = RequestUsage(5, 2)
        return CreateResult(finish_reason="stop", content=content, thought=thought, usage=usage, cached=False)

    async def create_stream(self, messages, **options):
        result = await self.create(messages, **options)
        for word in result.content.split(" ") if isinstance(result.content, str) else ():
            yield word
        yield result

    @property
    def last(self):
        return [message.content for message in self.prompts[-1]]


def in_turn(*replies):
    """Gives these replies one after another, and then starts again."""
    upcoming = itertools.cycle(replies)
    return lambda messages: next(upcoming)


def refuse_unpaired(messages):
    """As providers do: each tool call is followed at once by its result, and no result comes without its call."""
    waiting = []
    for message in messages:
        results = (
            [one.call_id for one in message.content] if isinstance(message, FunctionExecutionResultMessage) else []
        )
        if results != waiting:
            raise ValueError(f"The calls {waiting} were followed by the results {results}")
        calls = message.content if isinstance(message, AssistantMessage) and isinstance(message.content, list) else []
        waiting = [one.id for one in calls]
    if waiting:
        raise ValueError(f"The calls {waiting} have no results")


def parrot(messages):
    return next((m.content for m in reversed(messages) if isinstance(m, AssistantMessage)), "no idea")


def agent(name, reply="done", **options):
    return AssistantAgent(
        name, reply if isinstance(reply, Client) else Client(reply), **{"system_message": f"Be {name}.", **options}
    )


def client(of):
    return of._model_client


def call(tool, **arguments):
    return [FunctionCall(id="1", name=tool, arguments=json.dumps(arguments))]


def orchestrator(messages):
    if "is_request_satisfied" not in messages[-1].content:
        return "final"
    done = any(getattr(message, "source", None) == "a" for message in messages)
    answers = {
        "is_request_satisfied": done,
        "is_in_loop": False,
        "is_progress_being_made": True,
        "next_speaker": "a",
        "instruction_or_question": "go",
    }
    return json.dumps({name: {"reason": "r", "answer": answer} for name, answer in answers.items()})


def build(kind):
    """A team or agent of one kind, and all its clients. The first is agent a's."""
    a, b, own = agent("a", "draft"), agent("b", "final"), Client("b")
    three = MaxMessageTermination(3)
    if kind == "agent":
        made = a
    elif kind == "round robin":
        made = RoundRobinGroupChat([a, b], termination_condition=three)
    elif kind == "selector":
        made = SelectorGroupChat(
            [a, b],
            own,
            termination_condition=three,
            selector_func=lambda thread: "a" if len(thread) == 1 else None,
            allow_repeated_speaker=True,
        )
    elif kind == "swarm":
        a = agent("a", call("transfer_to_b"), handoffs=["b"])
        made = Swarm([a, b], termination_condition=TextMentionTermination("final"))
    elif kind == "graph":
        graph = DiGraphBuilder().add_node(a).add_node(b).add_edge(a, b, condition=lambda m: "draft" in m.content)
        made = GraphFlow([a, b], graph.build())
    elif kind == "magentic":
        own = Client(orchestrator)
        made = MagenticOneGroupChat([a, b], own)
    elif kind == "nested":
        made = RoundRobinGroupChat([RoundRobinGroupChat([a], name="inner", max_turns=1), b], max_turns=2)
    else:
        own = Client("final")
        made = SocietyOfMindAgent("mind", RoundRobinGroupChat([a, b], max_turns=2), own)
    return made, [client(a), client(b), own]


KINDS = ["agent", "round robin", "selector", "swarm", "graph", "magentic", "nested", "society"]


def stable(value):
    """Without the ids and times that differ between any two runs."""
    value = value.model_dump() if hasattr(value, "model_dump") else value
    if isinstance(value, dict):
        return {key: stable(part) for key, part in value.items() if key not in ("id", "created_at")}
    return [stable(part) for part in value] if isinstance(value, list | tuple) else value


async def rate(wrapper, task, **feedback):
    """Run an independent task, rate it, and return its episode."""
    result = await wrapper.run(task=task)
    await wrapper.feedback(result, **feedback)
    await wrapper.evolution.settle()
    await wrapper.reset()
    return wrapper.evolution.episodes(1)[0]
