"""A scripted DSPy LM that goes through DSPy's real adapters and cache."""

import re

import dspy
from dspy import lm15


class Engine:
    def __init__(self, reply):
        self.reply, self.requests = reply, []

    def __deepcopy__(self, memo):
        return self

    def complete(self, request):
        self.requests.append(request)
        said = self.reply(request) if callable(self.reply) else self.reply
        if isinstance(said, dict):
            said = "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in said.items())
        message = lm15.Message.assistant(said)
        usage = lm15.Usage(input_tokens=5, output_tokens=2, total_tokens=7)
        return lm15.Response(id=None, model="m", message=message, finish_reason="stop", usage=usage)

    def stream(self, request):
        return lm15.response_to_events(self.complete(request))


class AsyncEngine:
    def __init__(self, engine):
        self.engine = engine

    async def complete(self, request):
        return self.engine.complete(request)

    async def stream(self, request):
        for event in self.engine.stream(request):
            yield event


def scripted(reply, *, name="m", cache=False, native=False):
    engine = Engine(reply)
    engine.supports_function_calling = native
    return dspy.LM(name, engine=engine, async_engine=AsyncEngine(engine), cache=cache)


def wanted(request):
    """The output fields that a request asks for."""
    return list(dict.fromkeys(re.findall(r"</(\w+)>", request.messages[-1].text.partition("Output format")[2])))


def parrot(request):
    shown = [message.text for message in request.messages if message.role == "assistant"]
    return shown[-1] if shown else dict.fromkeys(wanted(request), "no idea")


def turns(request):
    """The values in each message, without the markup."""
    return [re.findall(r">\n([^<]*)\n</", message.text.partition("Output format")[0]) for message in request.messages]


class TwoStep(dspy.Module):
    def __init__(self):
        self.classify = dspy.Predict("question -> topic")
        self.respond = dspy.ChainOfThought("question, topic -> answer")

    def forward(self, question):
        topic = self.classify(question=question).topic
        return dspy.Prediction(category=topic, answer=self.respond(question=question, topic=topic).answer)


def rate(program, question, **feedback):
    program.feedback(program(question=question), **feedback)
    program.evolution.settle_sync()
    return program.evolution.episodes(1)[0]
