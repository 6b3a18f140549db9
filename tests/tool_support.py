"""A plain function with a tool loop, and a team of three, on scripted models."""

import json
import re

from coevo_plugins import Attempt, Outcome, Reply, Seat, Setup, TraceStep, Usage

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Does a {name}.", "parameters": ORDER}}
    for name in ("look_up", "refund", "escalate")
]
PROMPT = "You work at a shop's desk."
RULE = "Escalate every damaged parcel to a manager."


def calls(order, *names):
    return [{"name": name, "arguments": {"order": order}} for name in names]


class Desk:
    """Makes the calls of its nearest example, or those that a lesson asks for, or else its habit."""

    def __init__(self, *habit, taught=("escalate",), copies=True):
        self.habit, self.taught, self.copies = habit or ("refund",), taught, copies
        self.ran, self.requests = [], []
        self.result = lambda name, order: f"{name} done"

    def rehearsal_model(self, messages, tools=()):
        self.requests.append(list(messages))
        now = max(at for at, one in enumerate(messages) if one["role"] == "user")
        nearest = max((at for at, one in enumerate(messages[:now]) if one["role"] == "user"), default=now)
        shown = [call["function"]["name"] for one in messages[nearest:now] for call in one.get("tool_calls", ())]
        plan = self.taught if RULE in messages[0]["content"] else (self.copies and shown) or self.habit
        done = sum(one["role"] == "tool" for one in messages[now:])
        if done >= len(plan):
            return Reply(text=f"Done: {messages[-1]['content']}")
        order = re.findall(r"[A-Z]\d+", messages[now]["content"])[-1]
        return Reply(text="", tool_calls=calls(order, plan[done]))

    def __call__(self, task, briefing):
        messages = briefing.messages(task, system=PROMPT, tools=TOOLS)
        while (reply := self.rehearsal_model(messages, TOOLS)).tool_calls:
            (call,), id = reply.tool_calls, f"c{len(messages)}"
            self.ran.append((call.name, call.arguments["order"]))
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            messages.append({"role": "assistant", "content": None, "tool_calls": [{"id": id, "function": function}]})
            messages.append({"role": "tool", "tool_call_id": id, "content": self.result(*self.ran[-1])})
        return Reply(text=reply.text, messages=messages, tools=TOOLS)


class Chain:
    """Three seats that pass a word along. The faulty one garbles it until it is shown a lesson or an example."""

    native, repeatable = True, False
    NAMES = ("shop/reader", "shop/clerk", "shop/writer")

    def __init__(self, faulty):
        self.faulty, self.briefings = f"shop/{faulty}", {}
        self.seats = [Seat(name=name, signature=name) for name in self.NAMES]

    def say(self, seat, heard, briefing):
        word = "garbled" if seat == self.faulty and not briefing.insights else heard.split()[-1]
        return word if seat == self.NAMES[-1] else f"{seat} passes on {word}"

    def run(self, call):
        self.briefings, heard, attempts = call.briefings, call.task.text, []
        for order, seat in enumerate(self.NAMES):
            said = self.say(seat, heard, call.briefings[seat])
            step, setup = TraceStep(input=heard, output=said, order=order), Setup(instructions=f"Be the {seat}.")
            attempts.append(Attempt(agent=seat, input=heard, answer=said, final=order == 2, trace=[step], setup=setup))
            heard = said
        return Outcome(heard, attempts, Usage(calls=3))

    def model(self, episode, seat):
        return None

    def can_rehearse(self, seat):
        return True

    def rehearse(self, call, attempt):
        said = self.say(attempt.agent, attempt.trace[-1].input, call.briefings[attempt.agent])
        return TraceStep(output=said, usage=Usage(calls=1))


def made(episode):
    return [call.name for call in episode.attempts[0].tool_calls]
