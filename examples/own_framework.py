"""A complete integration for a tiny framework: its adapter, its wrapper, and the conformance suite."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from coevo_plugins import Attempt, Outcome, Seat, Task, Usage
from coevo_plugins.kit import (
    MessageForm,
    OpenTurn,
    Options,
    RunLog,
    Wrapper,
    attach_episode,
    connect,
    current_tags,
    keep_tags,
    members_of,
)
from coevo_plugins.testing import AdapterHarness, check_adapter


@dataclass
class Answer:
    text: str


@dataclass
class Bot:
    """The framework's agent. It may call a tool, and then sends its prompt and its history to a model."""

    prompt: str
    model: Any  # async, from chat messages to text
    tool: Any = None
    history: list = field(default_factory=list)

    async def ask(self, text):
        self.history.append({"role": "user", "content": f"{text}\n{self.tool()}" if self.tool else text})
        reply = await self.model([{"role": "system", "content": self.prompt}, *self.history])
        self.history.append({"role": "assistant", "content": reply})
        return Answer(reply)


FORM = MessageForm(  # with this, each request of a conversation begins with the whole of the one before
    read=dict,
    make_user=lambda text: {"role": "user", "content": text},
    prefix_user=lambda one, text: one | {"content": f"{text}\n\n{one['content']}"} if one["role"] == "user" else None,
)


class BotAdapter:
    """Describes the agent, which has one seat, and runs copies of it."""

    native = False  # True for a team that keeps its own control flow

    def __init__(self, bot, name):
        self.bot, self.name = bot, name
        self.seats = [Seat(name=name, description=bot.prompt, tools=bot.tool is not None)]
        self.repeatable = bot.tool is None

    def model(self, episode, seat):
        """The model that learning uses if the user passes no model=."""
        return self.bot.model

    async def run(self, call):
        """The engine calls this for replays, and where several members answer. It starts from an empty history."""
        return await self.answer(RunLog(call), history=[])

    async def answer(self, log, history):
        async def briefed_model(messages):
            while True:
                with log.retry_on_overflow(self.name):
                    reply = await self.bot.model(self.brief(log, messages))
                    log.record_model_call(self.name, Usage(calls=1))
                    return reply

        result = await replace(self.bot, model=briefed_model, history=history).ask(log.call.task.text)
        attempt = Attempt(agent=self.name, answer=result.text, tools=self.seats[0].tools, usage=log.usage(self.name))
        return Outcome(result.text, [attempt], log.total, result)

    def brief(self, log, messages):
        return log.add_briefing(
            self.name,
            messages,
            read_system=lambda message: message["content"] if message["role"] == "system" else None,
            make_system=lambda text: {"role": "system", "content": text},
            make_example=lambda one: [
                {"role": "user", "content": one.task},
                {"role": "assistant", "content": one.answer},
            ],
            form=FORM,
        )


class EvolvingBot(Wrapper):  # Wrapper adds feedback and withdraw_feedback
    def __init__(self, evolution, pool):
        self.evolution, self.pool, self.history, self.scope = evolution, pool, [], None

    def ask(self, text):
        return keep_tags(self.serve(text))  # it may be awaited outside the caller's `tagged` block

    async def serve(self, text):
        if (scope := current_tags().get("scope")) != self.scope:  # another customer starts clean
            self.history, self.scope = [], scope
        earlier = [message["content"] for message in self.history if message["role"] == "user"]
        turn = await self.pool.begin(Task(text=text, earlier=earlier))
        async with OpenTurn(turn) as log:
            if turn.call:  # one run is enough, so make it here, with the conversation's history
                episode = await turn.finish(await turn.adapter.answer(log, self.history))
            else:  # the policy wants several runs, which the engine makes through BotAdapter.run
                episode = await turn.solve()
                self.history += [{"role": "user", "content": text}, {"role": "assistant", "content": episode.answer}]
        attach_episode(episode.result, episode.id)
        return episode.result


def coevolve(bot, /, *, name="bot", version=None, **options: Unpack[Options[Any]]) -> EvolvingBot:
    members = members_of(bot, Bot, "a Bot")
    adapters = [BotAdapter(member, f"{name}-{number}") for number, member in enumerate(members)]
    return EvolvingBot(*connect(coevolve, adapters, options, version=version))


def build(model, tool):
    async def chat(messages):
        return await model(repr(messages))  # the whole request, as one string

    return Bot("Be brief.", chat, tool)


async def history(bot):
    return bot.history


def ask(bot, text):
    return bot.ask(text)


harness = AdapterHarness(build=build, wrap=coevolve, ask=ask, history=history, continues=True, start=ask)

if __name__ == "__main__":
    asyncio.run(check_adapter(harness))
