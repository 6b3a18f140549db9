import asyncio
import threading

import dspy
import pytest

from coevo_dspy import EvolvingProgram, coevolve
from coevo_plugins import SetupError, tagged
from coevo_plugins.testing import ADAPTER_CHECKS, AdapterHarness, check_adapter
from dspy_support import Engine, TwoStep


class AwaitingEngine:
    def __init__(self, model):
        self.model = model

    async def complete(self, request):
        said = await self.model(repr([request.system, *((one.role, one.text) for one in request.messages)]))
        return Engine({"answer": said}).complete(request)


class Program(dspy.Module):
    def __init__(self, model, tool):
        self.tool, self.predict = tool, dspy.Predict("question -> answer")
        self.predict.set_lm(dspy.LM("m", engine=Engine(""), async_engine=AwaitingEngine(model), cache=False))

    async def aforward(self, question):
        if self.tool:
            dspy.Tool(self.tool)()
        return await self.predict.acall(question=question)


class Chat(Program):
    def __init__(self, model, tool):
        super().__init__(model, tool)
        self.predict.signature = dspy.Signature("question, history: dspy.History -> answer")

    async def aforward(self, question, history):
        return await self.predict.acall(question=question, history=history)


def ask(program, text):
    return program.acall(question=text)


async def state(program):
    return program.predict.demos, program.predict.signature.instructions


@pytest.mark.parametrize("check", ADAPTER_CHECKS)
async def test_it_conforms(check):
    await check_adapter(AdapterHarness(Program, coevolve, ask, state, concurrent=True, start=ask), check)


@pytest.mark.slow
async def test_react_conforms_on_strict_providers():
    def on_server(url, tool):
        program = dspy.ReAct("question -> answer", [tool])
        program.set_lm(
            dspy.LM("openai/gpt-4o", model_type="chat", api_base=url, api_key="x", cache=False, num_retries=0)
        )
        return program

    submit = {
        "id": "own-last",
        "type": "function",
        "function": {"name": "submit", "arguments": '{"answer": "the-reply"}'},
    }
    own = {"on_server": on_server, "final_reply": {"tool_calls": [submit]}}
    await check_adapter(AdapterHarness(Program, coevolve, ask, state, **own), "strict_providers")


@pytest.mark.parametrize("check", ["unchanged_request", "history_in_scope", "growing_conversation", "rules_always"])
async def test_a_program_with_a_history_conforms(check):
    histories = {}

    async def talk(program, text):
        _, history = histories.setdefault(id(program), (program, dspy.History(messages=[])))
        prediction = await program.acall(question=text, history=history)
        history.messages.append({"question": text, **prediction})
        return prediction

    await check_adapter(AdapterHarness(Chat, coevolve, talk, state, continues=True), check)


async def test_a_cancelled_sync_program_is_abandoned_though_its_thread_runs_on(wrap):
    started, release = threading.Event(), threading.Event()

    class Slow(dspy.Module):
        def forward(self, question):
            started.set()
            release.wait(60)
            return dspy.Prediction(answer="late")

    program = wrap(Slow())
    running = asyncio.ensure_future(program.acall(question="q"))
    await asyncio.to_thread(started.wait, 60)
    running.cancel()
    await asyncio.wait([running])
    release.set()
    assert (running.cancelled(), len(program.evolution.events("abandoned"))) == (True, 1)


def test_feedback_by_key_is_checked_against_the_episode_of_its_scope(wrap):
    program = wrap(dspy.Predict("question -> answer"))
    for scope in "ab":
        with tagged(scope=scope, key=1):
            program(question="q")
    program.feedback(key=1, scope="a", expected="x")
    assert [episode.expected for episode in program.evolution.episodes()] == [{"answer": "x"}, None]


def test_the_wrapper_has_its_declared_type_and_suggests_its_own_options(wrap):
    program = wrap(TwoStep())
    assert [isinstance(program, kind) for kind in (EvolvingProgram, TwoStep)] == [True, True]
    assert isinstance(wrap([TwoStep(), TwoStep()]), EvolvingProgram)
    with pytest.raises(SetupError, match=r"no option 'metrc'\. Did you mean 'metric'"):
        wrap(TwoStep(), metrc=print)
