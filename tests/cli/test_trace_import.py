"""`coevo teach` on exported traces. LangSmith's runs and OpenTelemetry's spans come from their own tracers."""

import json
import uuid

import pytest
from agent_framework import observability
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langsmith.schemas import Feedback, Run
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic.alias_generators import to_snake

from chat_support import AgentFramework, Desk, LangChain
from coevo_plugins import SetupError, ToolCall, hookimpl
from provider_support import Provider
from support import Clerk

NOW = "2026-05-01T10:00:00Z"
REFUND = ToolCall(name="refund", arguments={"order": "A1"}, result="refunded A1")


def save(path, *records):
    path.write_text("".join((one if isinstance(one, str) else json.dumps(one)) + "\n" for one in records))
    return path


@pytest.fixture
def provider():
    with Provider() as running:
        running.reply = Desk()
        yield running


async def learned_the_call(framework, evo):
    """What the wrapped agent is shown, once it has learned from the queue."""
    agent = framework.wrapped(evo, Desk().refund, prompt="You run the desk. It has a new prompt.")
    await framework.ask(agent, "Hello B1")
    await evo.settle()
    await framework.ask(agent, "Please refund B2")
    shown = evo.explain(evo.episodes(1)[0]).prompts[0].briefing
    return evo.events("failure") == [] and [one.tool_calls[0].arguments for one in shown.examples] == [{"order": "A1"}]


def flat(run):
    yield Run.model_validate(
        {name: getattr(run, name, None) for name in Run.model_fields if name != "child_runs"} | {"attachments": {}}
    )
    for child in run.child_runs:
        yield from flat(child)


async def test_langsmith_runs_with_their_feedback(provider, coevo, evolve, tmp_path):
    framework, collector = LangChain(provider.url), RunCollectorCallbackHandler()
    for order in ("A1", "A2", "A3"):
        config = {"callbacks": [collector], "configurable": {"thread_id": order}}
        framework.build(Desk().refund).invoke({"messages": [("user", f"Please refund {order}")]}, config)
    ids, times = [one.id for one in collector.traced_runs], {"created_at": NOW, "modified_at": NOW}
    said = [{"score": 1}, {"score": 0, "comment": "A2 was never paid.", "feedback_source": {"type": "app"}}]
    ratings = [
        Feedback(id=uuid.uuid4(), run_id=id, trace_id=id, key="ok", **times, **one)
        for id, one in zip(ids, said, strict=False)
    ]
    runs = save(tmp_path / "runs.jsonl", *(one.model_dump_json() for run in collector.traced_runs for one in flat(run)))
    files = runs, save(tmp_path / "feedback.jsonl", *(one.model_dump_json() for one in ratings))

    status, out, _ = coevo("teach", *files, "--store", tmp_path / "s.db")
    assert (status, "Traces added: 2. Already known: 0. Not rated: 1." in out) == (0, True)
    good, bad = (evo := evolve(store=tmp_path / "s.db")).episodes()
    assert (good.task.text, good.answer, good.attempts[0].tool_calls) == ("Please refund A1", "Done.", [REFUND])
    assert (bad.task.key, bad.feedback.score, bad.staff_comment) == (str(ids[1]), 0, "A2 was never paid.")
    assert await learned_the_call(framework, evo)
    assert [one.answer for one in evo.insights("comment")] == ["A2 was never paid."]
    assert "Traces added: 0. Already known: 2." in coevo("teach", *files, "--store", evo.store)[1]


def as_otlp(spans):
    def typed(attributes):
        kinds = {bool: "boolValue", int: "intValue", float: "doubleValue"}
        return [{"key": key, "value": {kinds.get(type(one), "stringValue"): one}} for key, one in attributes.items()]

    listed = [
        {
            "traceId": f"{one.context.trace_id:032x}",
            "spanId": f"{one.context.span_id:016x}",
            "parentSpanId": f"{one.parent.span_id:016x}" if one.parent else "",
            "name": one.name,
            "startTimeUnixNano": str(one.start_time),
            "attributes": typed(one.attributes),
        }
        for one in spans
    ]
    rating = typed({"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": 5.0})
    log = {"traceId": listed[-1]["traceId"], "spanId": listed[-1]["spanId"], "attributes": rating}
    return {"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}, {
        "resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]
    }


@pytest.mark.parametrize("form", ["otlp", "console"])
async def test_opentelemetry_spans(provider, evolve, tmp_path, monkeypatch, form):
    (tracers := TracerProvider()).add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    framework = AgentFramework(provider.url)
    with monkeypatch.context() as patch:
        patch.setattr(observability.trace, "get_tracer", lambda *_, **__: tracers.get_tracer("test"))
        for setting in ("enable_instrumentation", "enable_sensitive_data"):
            patch.setattr(observability.OBSERVABILITY_SETTINGS, setting, True)
        with tracers.get_tracer("test").start_as_current_span("request") as span:
            await framework.ask(framework.build(Desk().refund), "Please refund A1")
            span.add_event(
                "gen_ai.evaluation.result", {"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": 5}
            )
    spans = exporter.get_finished_spans()
    file = save(tmp_path / "otel.json", *(as_otlp(spans) if form == "otlp" else (one.to_json() for one in spans)))

    evo = evolve()
    with pytest.raises(SetupError, match="--scale 1:5"):
        evo.import_traces(file)
    evo.import_traces(file, scale=(1, 5))
    (episode,) = evo.episodes()
    assert (episode.pool, episode.score, episode.attempts[0].tool_calls) == (("desk",), 1, [REFUND])
    assert episode.attempts[0].setup.instructions == "You run the desk."
    assert await learned_the_call(framework, evo)


def langfuse(id="t1", text="Where is my refund?", answer="refund", scores=({},), **more):
    chat = [{"role": "system", "content": "Route it."}, {"role": "user", "content": text}]
    call = {"id": f"{id}-g", "traceId": id, "type": "GENERATION", "startTime": NOW, "input": json.dumps(chat)}
    usual = {"traceId": id, "name": "thumb", "source": "API", "dataType": "BOOLEAN", "value": 1}
    return {
        "id": id,
        "timestamp": NOW,
        "input": {"args": [], "kwargs": {"question": text}},
        "output": answer,
        "observations": [call | {"output": {"role": "assistant", "content": answer}}],
        "scores": [usual | one for one in scores],
        **more,
    }


def as_tables(trace):
    """As in blob storage: snake case, and a file for each kind of record."""
    rows = [*trace["observations"], *trace["scores"]]
    return [{to_snake(name): value for name, value in row.items()} for row in rows]


@pytest.mark.parametrize(
    "shape",
    [
        lambda one: [one],
        lambda one: [{"data": [one], "meta": {"page": 1}}],
        lambda one: [{"trace": one | {"observations": []}, "observations": one["observations"]}],
        as_tables,
    ],
)
async def test_langfuse_in_each_of_its_shapes(evolve, tmp_path, shape):
    evo = evolve({"clerk": Clerk()})
    evo.import_traces(save(tmp_path / "t.json", *shape(langfuse())))
    await evo.settle()
    assert [(one.task, one.answer) for one in evo.insights()] == [("Where is my refund?", "refund")]


def test_an_export_in_a_markdown_fence_is_read_as_traces(coevo, tmp_path):
    fenced = save(tmp_path / "t.jsonl", "```json", langfuse(), "```")
    status, out, _ = coevo("teach", fenced, "--store", tmp_path / "s.db", "--agent", "a")
    assert (status, "Traces added: 1" in out) == (0, True)


async def test_a_tool_that_failed_is_known_from_its_own_span(evolve, tmp_path):
    tool = {"id": "x", "traceId": "t1", "type": "TOOL", "name": "refund", "startTime": NOW, "level": "ERROR"}
    trace = langfuse()
    trace["observations"].append(tool | {"input": {"args": [], "kwargs": {"order": "A1"}}, "statusMessage": "Down."})
    (evo := evolve({"clerk": Clerk()})).import_traces(save(tmp_path / "t.json", trace))
    assert evo.episodes()[0].attempts[0].tool_calls == [
        ToolCall(name="refund", arguments={"order": "A1"}, error="Down.")
    ]


@pytest.mark.parametrize(("by", "waiting"), [(None, ["From the API."]), ("customer", []), ("staff", [])])
async def test_each_source_is_trusted_as_its_feedback_would_be(evolve, tmp_path, by, waiting):
    fix = {"source": "ANNOTATION", "dataType": "CORRECTION", "name": "output", "value": "login"}
    traces = [
        langfuse("t1", "First", scores=[{"value": 0, "comment": "From the API."}]),
        langfuse("t2", "Second", scores=[{"source": "EVAL", "comment": "A model's."}]),
        langfuse("t3", "Third", scores=[{"source": "EVAL"}, fix]),
    ]
    (evo := evolve({"clerk": Clerk()}, repeatable=True)).import_traces(save(tmp_path / "t.jsonl", *traces), by=by)
    await evo.settle()
    assert [(one.score, one.judge) for one in evo.episodes()] == [(0, None), (1, "Langfuse's evaluator"), (0, None)]
    assert [one.answer for one in evo.status().pending] == waiting
    assert [one.answer for one in evo.insights("comment")] == ["From the API."] * (by == "staff")
    assert "login" in [one.answer for one in evo.insights("example")]
    assert (evo.gain().controls, sum(one.calls for one in evo.usage().values())) == (0, 0)


async def test_scopes_redaction_rollback_and_forgetting_hold(evolve, tmp_path):
    @hookimpl
    def coevo_redact(text):
        return text.replace("hunter2", "***")

    file = save(
        tmp_path / "t.jsonl", *(langfuse(name, f"I am {name}, hunter2", userId=name) for name in ("ann", "bob"))
    )
    evo = evolve({"clerk": Clerk()}, plugins=[coevo_redact])

    async def imported():
        event = evo.import_traces(file, columns={"scope": "user_id"})
        await evo.settle()
        return event, [(one.scope, one.task) for one in evo.insights()]

    event, learned = await imported()
    assert learned == [("ann", "I am ann, ***"), ("bob", "I am bob, ***")]
    evo.rollback(event.data["undo"])
    assert evo.insights() == []
    evo.forget(scope="ann")
    assert (await imported())[1] == learned[1:]


@pytest.mark.parametrize(
    ("records", "flags", "error"),
    [
        ([langfuse(scores=[{}, {"name": "tone"}])], [], "several scores: thumb, tone"),
        ([langfuse(scores=[{"name": "toxicity"}])], [], "--scale 1:0"),
        ([langfuse(scores=[{"dataType": "CATEGORICAL", "value": "so-so"}])], [], "'so-so'"),
        ([langfuse(scores=[])], [], "None of the 1 traces is rated"),
        ([langfuse(), {"text": "a row"}], [], "line 2 is no run"),
        ([langfuse(timestamp="soon")], [], "line 1: it looks like Langfuse's"),
        ([langfuse(input=None, observations=[])], [], "no input was recorded"),
        ([langfuse()], ["--column", "scope=tenant"], "No rated trace has the metadata 'tenant'"),
        ([langfuse()], ["--scale", "five"], "--scale takes"),
        ([langfuse()], ["--by", "ann"], "by= takes"),
    ],
)
def test_a_bad_export_leaves_no_store(coevo, tmp_path, records, flags, error):
    status, _, err = coevo(
        "teach", save(tmp_path / "t.jsonl", *records), "--store", tmp_path / "s.db", "--agent", "a", *flags
    )
    assert (status, error in err, (tmp_path / "s.db").exists()) == (1, True, False)


def test_the_agent_is_never_guessed_among_several(evolve, tmp_path):
    evo, file = evolve({"a": Clerk(), "b": Clerk()}), save(tmp_path / "t.json", langfuse())
    for agent, error in ((None, "Say which agent"), ("c", "There is no agent 'c'")):
        with pytest.raises(SetupError, match=error):
            evo.import_traces(file, agent=agent)
    assert evo.import_traces(file, agent="b").data["agents"] == ["b"]


@pytest.mark.usefixtures("both_databases")
@pytest.mark.parametrize("roll_back", [True, False])
async def test_importing_again_with_the_scope_moves_the_tasks_into_it(evolve, tmp_path, roll_back):
    evo, file = evolve({"clerk": Clerk()}), save(tmp_path / "t.jsonl", langfuse(userId="ann"))
    event = evo.import_traces(file)
    await evo.settle()
    if roll_back:
        evo.rollback(event.data["undo"])
    evo.import_traces(file, columns={"scope": "user_id"})
    await evo.settle()
    assert ([one.scope for one in evo.insights()], len(evo.episodes(scope="ann"))) == (["ann"], 1)
    assert evo.import_traces(file).data["added"] == 0  # leaving the flag out never takes a scope away
    evo.forget(scope="ann")
    assert (evo.episodes(), evo.insights(retired=True)) == ([], [])


def test_a_trace_that_lacks_its_scope_is_skipped(evolve, tmp_path):
    evo, file = evolve({"clerk": Clerk()}), save(tmp_path / "t.jsonl", langfuse(userId="ann"), langfuse("t2"))
    with pytest.warns(UserWarning, match="Skipped 1 rated traces: its metadata has no scope"):
        evo.import_traces(file, columns={"scope": "user_id"})
    assert [one.task.scope for one in evo.episodes()] == ["ann"]


async def test_a_changed_rating_is_taken_and_an_unchanged_one_leaves_later_feedback_alone(evolve, tmp_path):
    evo = evolve({"clerk": Clerk()})

    async def imported(value):
        evo.import_traces(save(tmp_path / "t.jsonl", langfuse(scores=[{"value": value}])))
        await evo.settle()
        return evo.episodes()[0].score, [one.answer for one in evo.insights("example")]

    assert (await imported(1), await imported(0)) == ((1, ["refund"]), (0, []))
    await evo.feedback(key="t1", expected="status")
    assert await imported(0) == (0, ["status"])
