"""One way to drive LangChain, its middleware and Agent Framework, each with its real OpenAI client."""

import inspect
import json

from agent_framework import Agent, Message
from agent_framework import tool as framework_tool
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import coevo_agent_framework
import coevo_langchain
from coevo_plugins import Briefing, Insight, ToolCall, hookimpl
from provider_support import call, text_of

PROMPT = "You run the desk."


class Desk:
    """A tool that counts its runs, and a model that calls it once for a task."""

    def __init__(self):
        self.runs = runs = []

        def refund(order: str) -> str:
            """Refund an order."""
            runs.append(order)
            return f"refunded {order}"

        self.refund = refund

    def __call__(self, messages):
        return "Done." if messages[-1]["role"] == "tool" else call("refund", order=text_of(messages[-1]).split()[-1])


class Teaches:
    def __init__(self, check=""):
        self.check = check

    @hookimpl
    def coevo_brief(self):
        made = (ToolCall(name="refund", arguments={"order": "shown-order"}),)
        examples = [
            Insight(kind="example", text="shown-task", input="shown-task", output="shown-answer", check=self.check),
            Insight(kind="example", text="shown-action", input="shown-action", tool_calls=made),
        ]
        return Briefing(lessons=[Insight(text="shown-rule")], examples=examples)


class Rehearses:
    """Asks each rated episode again with a rule, as a policy that tests one does."""

    def __init__(self):
        self.seen = []

    @hookimpl
    async def coevo_propose_insights(self, ctx, episode):
        briefing = Briefing(lessons=[Insight(text="tried-rule")])
        self.seen.append(await ctx.rehearse(episode, episode.attempts[0], lambda _: briefing))


class Asks:
    """Makes a model call of its own for each rated episode, as a policy that writes rules does."""

    @hookimpl
    async def coevo_propose_insights(self, ctx):
        await ctx.ask("own-question")


class Votes:
    @hookimpl(tryfirst=True)
    def coevo_select_team(self, candidates):
        return candidates

    @hookimpl(tryfirst=True)
    def coevo_choose_structure(self):
        return "poll"

    @hookimpl
    def coevo_register_structures(self):
        async def poll(ctx, task, team):
            runs = [await ctx.run(one, task) for one in team]
            return max(runs, key=lambda run: [one.answer for one in runs].count(run.answer))

        return {"poll": poll}


async def rate(agent, result, **given):
    teacher = getattr(agent, "teacher", agent)
    if inspect.isawaitable(pending := teacher.feedback(result, **given)):
        await pending
    await teacher.evolution.settle()


def chat_openai(url, **options):
    return ChatOpenAI(base_url=url, api_key="x", model="m", max_retries=0, stream_usage=True, **options)


def completions_client(url):
    return OpenAIChatCompletionClient(base_url=url, api_key="x", model="m")


class LangChain:
    wrap = staticmethod(coevo_langchain.coevolve)

    def __init__(self, url):
        self.url, self.saver = url, InMemorySaver()

    def build(self, tool=None, *, name="desk", schema=None, approve=False, prompt=PROMPT, more=()):
        middleware = [HumanInTheLoopMiddleware({tool.__name__: True})] if approve else []
        return create_agent(
            chat_openai(self.url),
            [tool] if tool else [],
            name=name,
            system_prompt=prompt,
            response_format=schema,
            middleware=[*middleware, *more],
            checkpointer=self.saver,
        )

    def wrapped(self, evolution, tool=None, **options):
        return self.wrap(self.build(tool, **options), evolution=evolution)

    def _config(self, thread):
        return {"configurable": {"thread_id": thread or f"one-off-{len(self.saver.storage)}-{id(self)}"}}

    def start(self, agent, text, thread=None):
        return agent.ainvoke({"messages": [("user", text)]}, self._config(thread))

    async def ask(self, agent, text, thread=None):
        return await self.start(agent, text, thread)

    async def approve(self, agent, paused, thread, approved=True):
        assert paused["__interrupt__"]
        return await self.decide(agent, {"type": "approve" if approved else "reject"}, thread)

    async def decide(self, agent, decision, thread):
        return await agent.ainvoke(Command(resume={"decisions": [decision]}), self._config(thread))

    def stream(self, agent, text, thread=None):
        return agent.astream({"messages": [("user", text)]}, self._config(thread), stream_mode="messages")

    def token(self, item):
        return item[0].text if item[0].type != "tool" else ""

    def text(self, result):
        return result["messages"][-1].text

    def value(self, result):
        return result["structured_response"]

    def recalled(self, result):
        return result["messages"][-1].response_metadata.get("coevo_recalled", False)

    def saved(self):
        return repr([one.checkpoint for one in self.saver.list(None)])


class LangChainMiddleware(LangChain):
    def wrapped(self, evolution, tool=None, **options):
        teacher = coevo_langchain.CoevolveMiddleware(name="desk", evolution=evolution)
        agent = self.build(tool, more=[teacher], **options)
        agent.teacher = teacher
        return agent


class AgentFramework:
    wrap = staticmethod(coevo_agent_framework.coevolve)

    def __init__(self, url):
        self.url, self.sessions = url, {}

    def build(self, tool=None, *, name="desk", schema=None, approve=False, prompt=PROMPT, **more):
        tools = [framework_tool(tool, approval_mode="always_require" if approve else None)] if tool else []
        more = {"default_options": {"response_format": schema} if schema else {}} | more
        return Agent(client=completions_client(self.url), name=name, instructions=prompt, tools=tools, **more)

    wrapped = LangChain.wrapped

    def _session(self, agent, thread):
        return thread and self.sessions.setdefault(thread, agent.create_session())

    def start(self, agent, text, thread=None):
        return agent.run(text, session=self._session(agent, thread))

    ask = LangChain.ask

    async def approve(self, agent, paused, thread, approved=True):
        (asked,) = paused.user_input_requests
        return await self.ask(agent, Message("user", [asked.to_function_approval_response(approved)]), thread)

    def stream(self, agent, text, thread=None):
        return agent.run(text, session=self._session(agent, thread), stream=True)

    def token(self, item):
        return item.text

    def text(self, result):
        return result.messages[-1].text

    def value(self, result):
        return result.value

    def recalled(self, result):
        return result.additional_properties.get("coevo_recalled", False)

    def saved(self):
        return json.dumps([one.to_dict() for one in self.sessions.values()])
