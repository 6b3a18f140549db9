import json
import threading
import time
from email.utils import formatdate

import dspy
import openai
import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from pydantic import BaseModel

import coevo_autogen
import coevo_dspy
from autogen_support import INFO, Client, agent, call
from coevo_plugins import Briefing, Budget, Insight, ModelError, OpenAIModel, Policy, hookimpl
from coevo_plugins.engine.learning import running
from coevo_plugins.records.faults import is_overflow, retry_after
from coevo_plugins.store import tables
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.testing import bag_of_words
from support import Advice, Clerk, Raw, copy_last_example, counts, reasons, teach

TOO_LONG = "This model's maximum context length is 8 tokens."
OVERFLOW = Raw(400, json.dumps({"error": {"message": TOO_LONG, "code": "context_length_exceeded"}}))
LESSON = json.dumps({"lesson": "Look up the order number before replying."})
OPTIONS = {"store": ":memory:", "embedder": bag_of_words, "learning": "manual"}


def completion(text, finish):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Raw(200, json.dumps({"id": "1", "created": 0, "model": "m", "object": "x", "choices": [choice]}))


class Written(BaseModel):
    lesson: str


class Writer:
    @hookimpl
    async def coevo_propose_insights(self, ctx):
        reply = await ctx.ask_json("Write a lesson.", Written)
        return [Insight(text=reply.lesson)] if reply else []


@pytest.fixture
def reflecting(evolve, server, monkeypatch):
    monkeypatch.setattr(running, "BACK_OFF", (0.0,))
    monkeypatch.setattr("openai._base_client.BaseClient._should_retry", lambda *_, **__: False)

    def make(**policy):
        policy = Policy(extends="adaptive", without=("codream",), budget=Budget(extra_calls=None), **policy)
        return evolve({"a": Clerk()}, model=OpenAIModel("m", base_url=server.url), policy=policy, plugins=[Writer()])

    return make


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["500", "hang", "cut"])
async def test_a_failing_endpoint_is_retried_then_parked_and_skills_are_untouched(reflecting, server, fault):
    over = threading.Event()
    cut = Raw(200, '{"id": "1", "choi', {"Content-Length": "999", "Connection": "close"})
    server.reply = lambda messages: {"500": 500, "cut": cut}.get(fault) or over.wait(60) or 500
    evo = reflecting(model_seconds=0.3 if fault == "hang" else 600)
    await teach(evo, "hello", score=0.5)
    assert ((await evo.settle()).parked, len(reasons(evo, "failure")), evo.insights()) == (1, 2, [])
    assert ("model_seconds" in reasons(evo, "failure")[0]) == (fault == "hang")
    assert counts(evo) == {("a#1", "t"): (0.5, 1)}
    server.reply = lambda messages: LESSON
    over.set()
    evo._core.policy = evo.policy.model_copy(update={"model_seconds": 600})
    await evo.settle(retry=True)
    assert (len(evo.insights("lesson")), counts(evo)) == (1, {("a#1", "t"): (0.5, 1)})


async def test_retry_after_holds_back_every_job_that_needs_a_model_and_no_other(reflecting, server):
    server.reply = lambda messages: Raw(429, "{}", {"Retry-After": "600"})
    evo, before = reflecting(), time.time()
    for text in ("one", "two"):
        await teach(evo, text, score=0, expected="x")
    rows = evo._core.read_now(lambda tx: tx.execute(tables.jobs.select().order_by("id")).all())
    assert [(row.failures, row.not_before > before + 599) for row in rows] == [(1, True), (0, True)]
    assert (len(server.requests), len(evo.insights("example"))) == (1, 2)


@pytest.mark.parametrize(
    ("asked", "seconds"), [("7", 7), ("soon", 0), ("nan", 0), ("-1", 0), ("1e9", 3600), (formatdate(0), 0)]
)
def test_retry_after_is_read_through_wrapping(asked, seconds):
    inner, outer = ValueError(), ModelError()
    inner.retry_after, outer.__cause__ = asked, inner
    assert retry_after(outer) == seconds


@pytest.mark.parametrize(
    ("reply", "why"), [(completion(None, "stop"), "empty"), (completion(LESSON[:30], "length"), "cut off")]
)
async def test_an_empty_or_truncated_reply_is_no_lesson(reflecting, server, reply, why):
    server.reply = lambda messages: reply
    await teach(evo := reflecting(), "hello", score=0)
    assert (evo.insights(), why in reasons(evo, "bad_reply")[0]) == ([], True)


def streaming(server, **options):
    client = OpenAIChatCompletionClient(model="m", base_url=server.url, api_key="none", model_info=INFO, max_retries=0)
    return AssistantAgent("a", client, **options)


async def test_a_stream_that_is_cut_while_serving_reaches_the_caller_and_counts_against_nobody(server):
    chunk = {"id": "1", "created": 0, "model": "m", "choices": [{"index": 0, "delta": {"content": "Hal"}}]}
    headers = {"Content-Type": "text/event-stream", "Content-Length": "999", "Connection": "close"}
    server.reply = lambda messages: Raw(200, f"data: {json.dumps(chunk)}\n\n", headers)
    plain = streaming(server, model_client_stream=True)
    wrapped = coevo_autogen.coevolve(plain, **OPTIONS)
    raised = []
    for one in (plain, wrapped):
        with pytest.raises(Exception, match=r"(?i)connection") as caught:
            await one.run(task="hello")
        raised.append(caught.type)
    async with wrapped.evolution as evo:
        assert (raised[0], len(server.requests), evo.episodes(), evo.skills()) == (raised[1], 2, [], [])


class Crowd:
    """Briefs with three examples and a lesson."""

    @hookimpl
    def coevo_brief(self):
        made = [Insight(kind="example", text=f"q{n}", input={"q": f"q{n}"}, output={"a": f"a{n}"}) for n in range(3)]
        return Briefing(examples=made, lessons=[Insight(text="ADVICE")])


@pytest.mark.parametrize("framework", ["autogen", "autogen, streaming", "dspy", "dspy, async", "coevo run"])
async def test_an_overflow_repeats_the_call_with_less_and_the_record_says_what_was_shown(evolve, server, framework):
    server.reply = lambda messages: OVERFLOW if len(messages) > 4 else copy_last_example(messages)
    if framework.startswith("autogen"):
        own = streaming(server, model_client_stream="streaming" in framework)
        await (wrapped := coevo_autogen.coevolve(own, plugins=[Crowd()], **OPTIONS)).run(task="q")
        evo = wrapped.evolution
    elif framework.startswith("dspy"):
        evo = (wrapped := coevo_dspy.coevolve(dspy.Predict("q -> a"), plugins=[Crowd()], **OPTIONS)).evolution
        with dspy.context(lm=dspy.LM("openai/m", api_base=server.url, api_key="none", model_type="chat", cache=False)):
            await wrapped.acall(q="q") if "async" in framework else wrapped(q="q")
    else:
        model = OpenAIModel("m", base_url=server.url)
        await (evo := evolve(ModelAgent("m", model, model), plugins=[Crowd()])).solve("q")
    async with evo:
        (prompt,) = evo.explain(evo.episodes()[0]).prompts
        assert [len(request["messages"]) for request in server.requests] == [8, 4]
        assert ([one.text for one in prompt.briefing.insights], "a2" in str(prompt.answer)) == (["ADVICE", "q2"], True)
        assert "overflowed" in reasons(evo, "note")[0]


async def test_an_overflow_after_a_tool_call_does_not_run_the_tool_again():
    sent = []

    def send() -> str:
        """Sends."""
        sent.append(1)
        return "sent"

    def reply(messages):
        if sent and "ADVICE" in messages[0].content:
            raise ValueError(TOO_LONG)
        return "done" if sent else call("send")

    own = agent("a", Client(reply), tools=[send], reflect_on_tool_use=True)
    wrapped = coevo_autogen.coevolve(own, plugins=[Advice("ADVICE")], **OPTIONS)
    async with wrapped.evolution:
        assert ((await wrapped.run(task="go")).messages[-1].content, sent) == ("done", [1])


async def test_an_overflow_that_is_not_ours_reaches_the_caller(evolve, server):
    server.reply = lambda messages: OVERFLOW
    model = OpenAIModel("m", base_url=server.url)
    with pytest.raises(ModelError, match="maximum context"):
        await evolve(ModelAgent("m", model, model), plugins=[Crowd()]).solve("q")
    assert [len(request["messages"]) for request in server.requests] == [8, 4, 2, 1]


@pytest.mark.parametrize(
    ("message", "overflow"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", True),
        ("the request exceeds the available context size", True),
        ("The input token count (9) exceeds the maximum number of tokens allowed (8)", True),
        ("Rate limit reached on tokens per min", False),
        ("ThrottlingException: Too many tokens, please wait before trying again.", False),
        ("context deadline exceeded", False),
    ],
)
def test_overflows_are_told_from_other_errors(message, overflow):
    assert is_overflow(ValueError(message)) == overflow


def refusal(message, status=400, code=None):
    return Raw(status, json.dumps({"error": {"message": message, "code": code}}))


def wrapped_by(framework, server, settings=None, **options):
    """The engine, and a function that gives the answer to one task."""
    if framework == "autogen":
        own = {"model": "m", "base_url": server.url, "api_key": "none", "model_info": INFO, "max_retries": 0}
        agent = AssistantAgent("a", OpenAIChatCompletionClient(**own, **settings or {}))
        team = coevo_autogen.coevolve(agent, **options, **OPTIONS)

        async def ask():
            return (await team.run(task="q")).messages[-1].content

        return team.evolution, ask
    own = {"api_base": server.url, "api_key": "none", "model_type": "chat", "cache": False, "num_retries": 0}
    (predict := dspy.Predict("q -> a")).set_lm(dspy.LM("openai/m", **own, **settings or {}))
    program = coevo_dspy.coevolve(predict, **options, **OPTIONS)

    async def ask():
        return (await program.acall(q="q")).a

    return program.evolution, ask


@pytest.mark.parametrize("framework", ["autogen", "dspy"])
@pytest.mark.parametrize("status", [400, 413, 422])
async def test_a_request_that_the_briefing_spoilt_is_made_again_without_it(server, framework, status):
    server.reply = lambda messages: refusal("No.", status) if "ADVICE" in str(messages) else "<a>fine</a>"
    evo, ask = wrapped_by(framework, server, plugins=[Crowd()])
    async with evo:
        assert "fine" in await ask()
        assert (len(server.requests[-1]["messages"]), evo.episodes()[0].attempts[0].insights) == (2, ())


async def test_a_request_that_is_bad_anyway_is_tried_only_twice_more_and_a_rate_limit_not_at_all(server):
    for reply, requests in ((refusal("No."), 3), (refusal("Too many tokens, please wait.", 429), 1)):
        server.reply, server.requests[:] = lambda messages, reply=reply: reply, []
        evo, ask = wrapped_by("autogen", server, plugins=[Crowd()])
        async with evo:
            with pytest.raises(openai.APIStatusError):
                await ask()
        assert len(server.requests) == requests


@pytest.mark.parametrize("framework", ["autogen", "dspy"])
async def test_learning_doesnt_inherit_the_agents_limits_and_the_agent_keeps_them(server, framework):
    class Asking:
        @hookimpl
        async def coevo_periodic(self, ctx):
            await ctx.ask("Write a rule.")

    server.reply = lambda messages: "<a>fine</a>"
    limits = {"max_tokens": 16, "stop": ["\n\n"], "response_format": {"type": "json_object"}}
    evo, ask = wrapped_by(framework, server, limits, plugins=[Asking()], policy="none")
    async with evo:
        await ask()
        await evo.feedback(evo.episodes()[0], score=1)
        await evo.settle()
        await ask()
    first, learning, last = (
        (one.get("max_tokens") or one["max_completion_tokens"], "stop" in one, "response_format" in one)
        for one in server.requests
    )
    assert (first[0], last, learning) == (16, first, (2048, False, False))


@pytest.mark.parametrize("cut_off", [{"content": "", "reasoning_content": "Hm"}, {"content": "<think>Hm"}])
def test_a_reasoning_model_gets_the_options_and_the_room_that_it_needs(server, cut_off):
    def reply(messages):
        request = server.requests[-1]
        if "max_tokens" in request:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in request:
            return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
        choice = {"index": 0, "message": {"role": "assistant", **cut_off}, "finish_reason": "length"}
        return "billing" if request["max_completion_tokens"] > 1000 else Raw(200, json.dumps({"choices": [choice]}))

    server.reply, model = reply, OpenAIModel("m", base_url=server.url, max_tokens=32, temperature=0)
    replies = [model([{"role": "user", "content": "q"}]) for _ in range(2)]
    assert [(one.text, one.usage.calls) for one in replies] == [("billing", 2), ("billing", 1)]
    assert len(server.requests) == 5


def test_a_reasoning_model_with_no_system_role_and_little_room(server):
    def reply(messages):
        if messages[0]["role"] == "system":
            return refusal("Unsupported value: 'messages[0].role' does not support 'system' with this model.")
        if (cap := server.requests[-1]["max_tokens"]) > 4096:
            return refusal("max_tokens is too large. This model supports at most 4096 completion tokens.")
        return "billing" if cap > 1000 else completion("<think>Hm", "length")

    server.reply, model = reply, OpenAIModel("m", base_url=server.url, max_tokens=32)
    assert model([{"role": "system", "content": "Route."}, {"role": "user", "content": "q"}]).text == "billing"
