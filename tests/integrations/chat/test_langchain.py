import json
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    after_model,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from chat_support import Asks, Desk, LangChain, Rehearses, Teaches, chat_openai
from coevo_langchain import CoevolveMiddleware, briefed, coevolve, episode_id
from coevo_plugins import FeedbackError, SetupError, hookimpl, tagged
from provider_support import call, text_of
from support import Raw

HELLO = {"messages": [("user", "hello")]}


class Calls(BaseCallbackHandler):
    def __init__(self):
        self.prompts, self.tokens = [], []

    def on_chat_model_start(self, serialized, messages, **_):
        self.prompts.append((serialized["name"], str(messages)))

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)


@pytest.fixture
def model(provider):
    return chat_openai(provider.url)


@pytest.mark.parametrize("middleware", [False, True])
def test_synchronous_calls_batches_and_feedback(model, provider, engine, middleware):
    provider.reply, evolution = (desk := Desk()), engine()
    teacher = CoevolveMiddleware(evolution=evolution) if middleware else None
    agent = create_agent(model, [desk.refund], middleware=[teacher] if teacher else [])
    agent = agent if teacher else coevolve(agent, evolution=evolution)
    results = agent.batch([{"messages": [("user", f"refund {n}")]} for n in range(4)])
    assert [evolution.episode(episode_id(one)).task.text for one in results] == [f"refund {n}" for n in range(4)]
    (teacher or agent).feedback(results[0], rule="Always check the order first.")
    evolution.settle_sync()
    assert "Always check" not in str(agent.invoke(HELLO))
    assert "Always check" in provider.last


def test_tracing_sees_one_call_with_the_briefing_and_no_check(model, provider, engine):
    provider.reply = lambda messages: "<check>Hm.</check>\nIt is done."
    agent = coevolve(create_agent(model), evolution=engine(plugins=[Teaches("Rule 1.")]))
    list(agent.stream(HELLO, {"callbacks": [calls := Calls()]}, stream_mode="messages"))
    ((name, prompt),) = calls.prompts
    assert (name, "shown-rule" in prompt, "".join(calls.tokens)) == ("ChatOpenAI", True, "It is done.")


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("mode", ["values", "updates", "messages", ["updates", "messages"]])
def test_the_last_item_of_any_stream_takes_feedback(model, engine, mode, version):
    agent = coevolve(create_agent(model), evolution=(evolution := engine()))
    *_, last = agent.stream(HELLO, stream_mode=mode, version=version)
    assert evolution.episode(episode_id(last)).answer == "fine"


async def test_events_stream_without_the_check(model, provider, engine):
    provider.reply = lambda messages: "<check>Hm.</check>\nIt is done."
    agent = coevolve(create_agent(model), evolution=(evolution := engine(plugins=[Teaches("Rule 1.")])))
    events = [one async for one in agent.astream_events(HELLO) if one["event"] == "on_chat_model_stream"]
    assert "".join(one["data"]["chunk"].text for one in events) == "It is done."
    assert [one.answer for one in evolution.episodes()] == ["It is done."]


def test_a_copy_with_a_config_and_a_checkpointer_still_learns(model, engine):
    agent = coevolve(create_agent(model), evolution=(evolution := engine()))
    served = agent.with_config(tags=["served"]).copy({"checkpointer": InMemorySaver()})
    served.feedback(served.invoke(HELLO, config := {"configurable": {"thread_id": 7}}), score=1)
    assert len(served.get_state(config).values["messages"]) == 2
    assert evolution.episodes()[0].task.conversation == "7"


def test_inside_another_graph_it_pauses_and_resumes(provider, engine):
    provider.reply, framework = (desk := Desk()), LangChain(provider.url)
    framework.saver = None
    agent = framework.wrapped(evolution := engine(plugins=[Teaches()]), desk.refund, approve=True)
    outer = StateGraph(MessagesState).add_node("desk", agent).add_edge(START, "desk").compile(InMemorySaver())
    assert [name for name, _ in outer.get_subgraphs()] == ["desk"]
    config = {"configurable": {"thread_id": "t"}}
    assert outer.invoke(HELLO, config)["__interrupt__"]
    result = outer.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    assert (desk.runs, "shown-" in str(result)) == (["hello"], False)
    assert evolution.episode(episode_id(result)).attempts[0].tool_calls[0].result == "refunded hello"


def test_other_middleware_sees_the_models_own_class_and_no_briefing(model, provider, engine):
    seen = []

    @wrap_model_call
    def look(request, handler):
        seen.append((isinstance(request.model, ChatOpenAI), "shown-" in str(request.messages)))
        return handler(request)

    cached = {"type": "text", "text": "Made for this request.", "cache_control": {"type": "ephemeral"}}
    prompt = dynamic_prompt(lambda request: SystemMessage([cached]))
    coevolve(create_agent(model, middleware=[prompt, look]), evolution=engine(plugins=[Teaches()])).invoke(HELLO)
    own, advice = provider.requests[0]["messages"][0]["content"]
    assert (seen, own, "shown-rule" in advice["text"]) == ([(True, False)], cached, True)


def test_a_fallback_model_is_briefed(model, provider, engine):
    provider.reply = lambda messages: "fine" if provider.requests[-1]["model"] == "spare" else Raw(500, "{}")
    spare, evolution = model.model_copy(update={"model_name": "spare"}), engine(plugins=[Teaches()])
    wrapped = coevolve(create_agent(model, middleware=[ModelFallbackMiddleware(spare)]), evolution=evolution)
    other = create_agent(model, middleware=[ModelFallbackMiddleware(spare), CoevolveMiddleware(evolution=evolution)])
    for agent in (wrapped, other):
        assert evolution.episode(episode_id(agent.invoke(HELLO))).answer == "fine"
        assert "shown-rule" in provider.last


def test_the_middleware_never_uses_one_customers_model_for_another(model, provider, engine):
    @wrap_model_call
    def own_key(request, handler):
        return handler(request.override(model=model.model_copy(update={"model_name": request.runtime.context})))

    class Asks:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            await ctx.ask("Well?")
            await ctx.rehearse(episode, episode.attempts[0])

    teacher = CoevolveMiddleware(evolution=(evolution := engine(plugins=[Asks()])))
    agent, results = create_agent(model, middleware=[own_key, teacher]), {}
    for scope in ("a", "b"):
        with tagged(scope=scope):
            results[scope] = agent.invoke(HELLO, context=scope)
    provider.requests.clear()
    teacher.feedback(results["a"], score=0)
    evolution.settle_sync()
    assert [one["model"] for one in provider.requests] == ["a", "a"]


def test_a_cache_keeps_briefed_and_plain_replies_apart(provider, engine):
    provider.reply = lambda messages: "briefed" if "shown-" in json.dumps(messages) else "plain"
    plain = create_agent(chat_openai(provider.url, cache=InMemoryCache()))
    agent = coevolve(plain, evolution=engine(plugins=[Teaches()]))
    results = [one.invoke(HELLO) for one in (plain, agent, plain, agent)]
    assert [one["messages"][-1].text for one in results] == ["plain", "briefed"] * 2
    assert (len(provider.requests), episode_id(results[1]) == episode_id(results[3])) == (2, False)


def test_what_middleware_redacts_is_not_stored(model, engine):
    agent = coevolve(create_agent(model, middleware=[PIIMiddleware("email")]), evolution=(evolution := engine()))
    agent.invoke({"messages": [("user", "Write to ann@example.com")]})
    stored = evolution.episodes()[0].model_dump_json()
    assert "Write to [" in stored
    assert "ann@" not in stored


@pytest.mark.slow
def test_a_model_keeps_its_own_state(engine):
    agent = coevolve(create_agent(model := FakeListChatModel(responses=["a", "b", "c"])), evolution=engine())
    assert [agent.invoke(HELLO)["messages"][-1].text for _ in range(2)] + [model.invoke("hi").text] == ["a", "b", "c"]


def test_an_earlier_turn_is_never_rated_by_mistake(model, engine):
    agent = coevolve(create_agent(model), evolution=engine())
    messages = agent.invoke(HELLO)["messages"]
    with pytest.raises(FeedbackError, match="no episode"):
        agent.feedback(agent.unwrapped.invoke({"messages": [*messages, ("user", "again")]}), score=0)


class Route(BaseModel):
    """Where it goes."""

    queue: str


class State(TypedDict, total=False):
    question: str
    queue: str
    reply: str


def by_hand(model, method="json_schema"):
    router, writer = briefed(model, "router"), briefed(model, "writer")

    def route(state):
        asked = [("system", "Route it."), ("user", state["question"])]
        return {"queue": router.with_structured_output(Route, method=method).invoke(asked).queue}

    def write(state):
        return {"reply": "".join(one.text for one in writer.stream(f"Reply for {state['queue']}: {state['question']}"))}

    return StateGraph(State).add_sequence([route, write]).add_edge(START, "route").compile(), [router, writer]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_in_a_graph_built_by_hand_a_rule_reaches_only_its_seat(model, provider, engine, method):
    routed = json.dumps({"queue": "sales"}) if method == "json_schema" else call("Route", queue="sales")
    provider.reply = lambda messages: routed if "Route it." in text_of(messages[0]) else "We will call."
    graph, seats = by_hand(model, method)
    graph = coevolve(graph, seats=seats, answer="writer", evolution=(evolution := engine()))
    result = graph.invoke({"question": "Where is it?"})
    assert result == {"question": "Where is it?", "queue": "sales", "reply": "We will call."}
    graph.feedback(result, seat="router", rule="Always send parcels to shipping.")
    evolution.settle_sync()
    (episode,) = evolution.episodes()
    assert (episode.task.text, episode.answer) == ("Where is it?", "We will call.")
    assert [(one.answer, one.final) for one in episode.attempts] == [
        ({"queue": "sales"}, False),
        (episode.answer, True),
    ]
    graph.invoke({"question": "And now?"})
    assert ["to shipping" in json.dumps(one) for one in provider.requests[-2:]] == [True, False]


@pytest.mark.slow
def test_what_is_unsound_is_refused(model, provider, engine):
    graph, seats = by_hand(model)
    refusals = {
        "briefed": (graph, {}),
        "runs once": (graph, {"seats": seats, "repeatable": True}),
        "pile up": (create_agent(chat_openai(provider.url, use_previous_response_id=True)), {}),
        "CoevolveMiddleware": (create_agent(init_chat_model()), {}),
        "same checkpointer": ([create_agent(model, name=n, checkpointer=InMemorySaver()) for n in "ab"], {}),
        "already learns": (create_agent(model, middleware=[CoevolveMiddleware(evolution=engine())]), {}),
        "compile": (graph.builder, {}),
    }
    for message, (given, options) in refusals.items():
        with pytest.raises(SetupError, match=message):
            coevolve(given, evolution=engine(), **options)
    with pytest.raises(SetupError, match="can't run its agent"):
        CoevolveMiddleware(evolution=engine(), repeatable=True)


@pytest.mark.parametrize("way", ["ainvoke", "abatch", "v2", "v3"])
async def test_a_run_keeps_the_scope_that_it_was_started_in(model, engine, way):
    agent = coevolve(create_agent(model), evolution=(evolution := engine()))
    with tagged(scope="acme"):
        calls = {"ainvoke": lambda: agent.ainvoke(HELLO), "abatch": lambda: agent.abatch([HELLO])}
        started = calls.get(way, lambda: agent.astream_events(HELLO, version=way))()
    started = started if way == "v2" else await started
    if way not in calls:
        assert [one async for one in started]
    assert [one.task.scope for one in evolution.episodes()] == ["acme"]


def either(model, evolution, middleware, others=()):
    if middleware:
        return create_agent(model, middleware=[*others, teacher := CoevolveMiddleware(evolution=evolution)]), teacher
    return (agent := coevolve(create_agent(model, middleware=others), evolution=evolution)), agent


@pytest.mark.parametrize("middleware", [False, True])
def test_tags_may_come_in_the_config(model, engine, middleware):
    agent, teacher = either(model, evolution := engine(), middleware)
    agent.invoke(HELLO, {"configurable": {"coevo_scope": "acme", "coevo_key": 7}})
    teacher.feedback(key=7, scope="acme", score=1)
    evolution.settle_sync()
    assert [(one.task.scope, one.score) for one in evolution.episodes()] == [("acme", 1)]


@after_model
def replaces(state, runtime):
    return {"messages": [RemoveMessage(id=state["messages"][-1].id), AIMessage("Mail [us].")]}


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("guard", [PIIMiddleware("email", apply_to_output=True), replaces])
def test_a_reply_that_middleware_rewrote_is_rated_and_learned_as_the_user_saw_it(
    model, provider, engine, middleware, guard
):
    provider.reply = lambda messages: "Mail bob@example.com"
    agent, teacher = either(model, evolution := engine(), middleware, [guard])
    teacher.feedback(result := agent.invoke(HELLO), score=1)
    evolution.settle_sync()
    assert [one.answer for one in evolution.insights("example")] == [result["messages"][-1].text]
    assert "bob@" not in evolution.episodes()[0].model_dump_json()


def test_an_evolution_takes_a_graph_built_by_hand_only_with_its_seats(model, engine):
    graph, seats = by_hand(model)
    with pytest.raises(SetupError, match="seats="):
        engine(agents=graph)
    taken = engine(agents=coevolve(graph, seats=seats, evolution=engine()))
    assert {one.agent for one in taken.profiles()} == {"router", "writer"}


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("options", [{}, {"interrupt_mode": "per_call"}, {"edit_notice": None}], ids=str)
def test_a_call_that_a_reviewer_edited_is_not_taught(model, provider, engine, middleware, options):
    provider.reply, evolution, config = (desk := Desk()), engine(), {"configurable": {"thread_id": "t"}}
    ours = [CoevolveMiddleware(evolution=evolution)] * middleware
    review = HumanInTheLoopMiddleware({"refund": True}, **options)
    agent = create_agent(model, [desk.refund], middleware=[review, *ours], checkpointer=InMemorySaver())
    agent = agent if middleware else coevolve(agent, evolution=evolution)
    agent.invoke({"messages": [("user", "refund A1")]}, config)
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "B2"}}}
    result = agent.invoke(Command(resume=edit if "interrupt_mode" in options else {"decisions": [edit]}), config)
    evolution.feedback_sync(episode_id(result), score=1)
    evolution.settle_sync()
    assert (desk.runs, evolution.insights(kind="example")) == (["B2"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"extra_body": {"mcp_servers": ["shop"]}}, {"model_kwargs": {"web_search_options": {"user_location": "shop"}}}],
)
def test_learning_leaves_out_the_tools_that_the_provider_runs(provider, engine, settings):
    model, rehearses = chat_openai(provider.url, **settings), Rehearses()
    agent = coevolve(create_agent(model), evolution=(evolution := engine(plugins=[rehearses, Asks()])))
    for _ in range(8):
        agent.feedback(agent.invoke(HELLO), expected="other")
        evolution.settle_sync()
    assert (json.dumps(provider.requests).count("shop"), rehearses.seen) == (8, [])
    assert "own-question" in json.dumps(provider.requests)


@pytest.mark.parametrize("middleware", [False, True])
def test_an_answer_is_shown_with_its_date_and_only_beside_its_context(model, provider, engine, middleware):
    @dynamic_prompt
    def told(request):
        return request.runtime.context

    agent, teacher = either(model, evolution := engine(), middleware, [told])
    provider.reply = lambda messages: "2031-02-11"
    teacher.feedback(agent.invoke(HELLO, context="Today is 2031-02-10.\nThe customer is in Oslo."), score=1)
    evolution.settle_sync()
    agent.invoke(HELLO, context="Today is 2031-08-20.\nThe customer is in Oslo.")
    assert ("2031-02-11" in provider.last, "2031-02-10" in provider.last) == (True, True)
    agent.invoke(HELLO, context="Today is 2031-08-20.\nThe customer is in Lima.")
    assert "2031-02-1" not in provider.last
    assert "Oslo" not in provider.last


def test_a_thread_is_refused_to_another_scope_before_it_is_changed_also_after_a_restart(model, engine):
    plain, config = create_agent(model, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    coevolve(plain, evolution=engine()).invoke(HELLO, config)  # a guest, who then signs in
    with tagged(scope="ann"):
        coevolve(plain, evolution=engine()).invoke(HELLO, config)
    for scope in ("bob", None):
        with tagged(scope=scope), pytest.raises(SetupError, match="another scope"):
            coevolve(plain, evolution=engine()).with_config(config).invoke(HELLO)
    assert len(plain.get_state(config).values["messages"]) == 4


def test_under_the_middleware_each_scope_sees_only_its_own_turns_of_a_thread(model, provider, engine):
    agent = create_agent(model, middleware=[CoevolveMiddleware(evolution=engine())], checkpointer=InMemorySaver())
    for scope in ("ann", "bob", "ann"):
        agent.invoke({"messages": [("user", scope)]}, {"configurable": {"thread_id": "t", "coevo_scope": scope}})
    said = [[one["content"] for one in request["messages"]] for request in provider.requests]
    assert said == [["ann"], ["bob"], ["ann", "fine", "ann"]]


def test_a_call_that_continues_a_conversation_on_the_server_has_its_briefing_in_the_instructions(provider, engine):
    seat = briefed(chat_openai(provider.url, use_responses_api=True), "desk")
    graph = StateGraph(MessagesState).add_edge(START, "ask")
    graph.add_node("ask", lambda state: {"messages": seat.invoke(state["messages"], previous_response_id="resp_9")})
    coevolve(graph.compile(), seats=[seat], evolution=engine(plugins=[Teaches()])).invoke(HELLO)
    assert "shown-rule" in provider.requests[0]["instructions"]
    assert "shown-" not in json.dumps(provider.kept)


@pytest.mark.parametrize("middleware", [False, True])
def test_two_unnamed_agents_cannot_share_a_store(model, engine, tmp_path, middleware):
    def run(prompt):
        evolution = engine(store=tmp_path / "store.db")
        agent = create_agent(
            model, system_prompt=prompt, middleware=[CoevolveMiddleware(evolution=evolution)] * middleware
        )
        (agent if middleware else coevolve(agent, evolution=evolution)).invoke(HELLO)

    run("You answer payroll questions.")
    run("You answer payroll questions.")
    with pytest.raises(SetupError, match="no name"):
        run("Chat with the shop's visitors.")
