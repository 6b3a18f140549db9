import json
from typing import Never

import pytest
from agent_framework import (
    Agent,
    BaseAgent,
    ContextProvider,
    Executor,
    InMemoryCheckpointStorage,
    Message,
    SlidingWindowStrategy,
    WorkflowBuilder,
    WorkflowContext,
    chat_middleware,
    handler,
)
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffAgentUserRequest,
    HandoffBuilder,
    SequentialBuilder,
)

from chat_support import AgentFramework, Asks, Desk, Rehearses, Teaches, Votes, completions_client, rate
from coevo_agent_framework import coevolve, episode_id
from coevo_plugins import SetupError, tagged
from provider_support import call, text_of


@pytest.fixture
def build(provider):
    return AgentFramework(provider.url).build


@pytest.fixture
def pair(build, provider):
    provider.reply = lambda messages: "a draft" if "Write." in text_of(messages[0]) else "the final text"
    return [build(name="writer", prompt="Write."), build(name="editor", prompt="Edit.")]


def on_server(provider, **more):
    return Agent(client=OpenAIChatClient(base_url=provider.url, api_key="x", model="m"), name="desk", **more)


@pytest.mark.slow
async def test_where_the_provider_keeps_the_conversation_it_keeps_no_briefing(provider, engine):
    provider.reply = desk = Desk()
    agent = coevolve(
        on_server(provider, tools=[desk.refund]), evolution=(evolution := engine(plugins=[Teaches(), Rehearses()]))
    )
    session = agent.create_session()
    results = [await agent.run(f"refund {order}", session=session) for order in ("A1", "B2")]
    assert all(word in one["instructions"] for one in provider.requests for word in ("shown-rule", "shown-order"))
    assert "refund A1" in json.dumps(provider.kept["resp_3"])
    assert "shown-" not in json.dumps([provider.kept, session.to_dict()])
    first, second = evolution.episode(episode_id(results[1])).attempts[0].trace
    assert [one["role"] for one in first.input] == ["user", "assistant", "tool", "assistant", "user"]
    assert (first.tool_calls[0].result, second.continues) == ("refunded B2", True)
    await rate(agent, results[1], score=0)
    assert (len(provider.requests), len(provider.kept)) == (5, 4)  # a rehearsal leaves nothing there
    assert "refund A1" in provider.last


async def test_other_middleware_and_history_saved_at_each_call_see_no_briefing(build, provider, engine):
    provider.reply, seen = (desk := Desk()), []

    @chat_middleware
    async def look(context, call_next):
        await call_next()
        seen.append(str([context.options.get("instructions"), *(one.text for one in context.messages)]))

    plain = build(desk.refund, middleware=[look], require_per_service_call_history_persistence=True)
    agent = coevolve(plain, evolution=engine(plugins=[Teaches()]))
    await agent.run("refund A1", session=(session := agent.create_session()))
    await agent.run("refund B2", session=session, stream=True).get_final_response()
    assert [json.dumps(one).count("shown-task") for one in provider.requests] == [1] * 4
    assert "shown-" not in json.dumps([seen, session.to_dict()])
    assert (plain.context_providers, plain.middleware) == ([], [look])


async def test_with_compaction_examples_stay_out_of_the_messages(build, provider, engine):
    plain = build(compaction_strategy=SlidingWindowStrategy(keep_last_groups=1))
    await coevolve(plain, evolution=engine(plugins=[Teaches()])).run("hello")
    system, _ = provider.requests[0]["messages"]
    assert "shown-answer" in text_of(system)


@pytest.mark.parametrize("as_option", [False, True])
async def test_tools_that_come_with_a_run_run_once_where_members_would_compete(build, provider, engine, as_option):
    provider.reply = desk = Desk()
    pool = coevolve([build(name="a"), build(name="b")], evolution=(evolution := engine(plugins=[Votes()])))
    evolution.add_insight("Be kind.")
    tools = {"tools": [desk.refund]}
    result = await pool.run("refund A1", **({"options": tools} if as_option else tools))
    assert (result.text, desk.runs) == ("Done.", ["A1"])
    assert ("Be kind." in provider.last, evolution.episode(episode_id(result)).structure) == (True, "solo")


async def test_it_works_as_a_tool_of_another_wrapped_agent(build, provider, engine):
    def reply(messages):
        return call("inner", task="look") if "Lead." in text_of(messages[0]) and len(messages) == 2 else "found"

    provider.reply, evolution = reply, engine()
    inner = coevolve(build(name="inner"), evolution=evolution)
    outer = Agent(client=completions_client(provider.url), name="outer", instructions="Lead.", tools=[inner.as_tool()])
    await coevolve(outer, evolution=evolution).run("hello")
    found = {one.attempts[0].agent: (one.task.text, one.usage.calls) for one in evolution.episodes()}
    assert found == {"inner": ("look", 1), "outer": ("hello", 2)}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_workflows_agents_are_seats(pair, provider, engine, stream):
    plain = SequentialBuilder(participants=pair, checkpoint_storage=(storage := InMemoryCheckpointStorage())).build()
    workflow = coevolve(plain, evolution=(evolution := engine()))
    result = await (workflow.run("a poem", stream=True).get_final_response() if stream else workflow.run("a poem"))
    await rate(workflow, result, seat="writer", rule="Always use rhyme.")
    (episode,) = evolution.episodes()
    assert (episode.task.text, episode.answer) == ("a poem", "the final text")
    found = [(one.agent, one.input, one.final) for one in episode.attempts]
    assert found == [("writer", None, False), ("editor", "a poem\na draft", True)]
    await workflow.run("a song")
    assert ["use rhyme" in json.dumps(one) for one in provider.requests[-2:]] == [True, False]
    saved = await storage.list_checkpoints(workflow_name=plain.name)
    assert saved
    assert "use rhyme" not in repr(saved)
    await plain.run("a joke")
    assert not any(word in json.dumps(provider.requests[-2]) for word in ("use rhyme", "a song"))
    assert len(evolution.episodes()) == 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("led_by", ["an agent", "a function"])
async def test_a_group_chats_answer_is_its_last_participants(build, provider, engine, led_by, stream):
    def reply(messages):
        if "Lead." not in text_of(messages[0]):
            return "Oslo"
        done = "Oslo" in str(messages)
        return json.dumps({"terminate": done, "reason": "-", "next_speaker": None if done else "atlas"})

    provider.reply = reply
    lead = {"orchestrator_agent": build(name="chair", prompt="Lead.")}
    lead = lead if led_by == "an agent" else {"selection_func": lambda state: "atlas", "max_rounds": 1}
    chat = coevolve(GroupChatBuilder(participants=[build(name="atlas")], **lead).build(), evolution=engine())
    await (chat.run("Norway?", stream=True).get_final_response() if stream else chat.run("Norway?"))
    (episode,) = chat.evolution.episodes()
    assert (episode.answer, [one.agent for one in episode.attempts if one.final]) == ("Oslo", ["atlas"])


async def test_parallel_branches_are_one_episode_also_as_an_agent(pair, engine):
    workflow = coevolve(
        ConcurrentBuilder(participants=pair).build(), evolution=(evolution := engine()), answer="writer"
    )
    await rate(workflow, await workflow.as_agent().run("a poem"), score=1)
    (episode,) = evolution.episodes()
    assert (episode.answer, episode.score, len(episode.attempts)) == ("a draft", 1, 2)


async def test_a_workflow_resumes_from_a_checkpoint_after_an_approval(build, provider, engine):
    provider.reply, storage, evolution = (desk := Desk()), InMemoryCheckpointStorage(), engine(plugins=[Teaches()])

    def made():
        agent = build(desk.refund, approve=True)
        return coevolve(
            WorkflowBuilder(start_executor=agent, name="w", checkpoint_storage=storage).build(), evolution=evolution
        )

    (asked,) = (await made().run("refund A1")).get_request_info_events()
    latest = await storage.get_latest(workflow_name="w")
    responses = {asked.request_id: asked.data.to_function_approval_response(True)}
    result = await made().run(responses=responses, checkpoint_id=latest.checkpoint_id)
    episode = evolution.episode(episode_id(result))
    assert (desk.runs, episode.task.text, episode.answer) == (["A1"], "refund A1", "Done.")
    assert [one.result for one in episode.attempts[0].tool_calls] == ["refunded A1"]


@pytest.mark.parametrize("whole", [False, True])
async def test_a_handoff_is_briefed_whether_the_workflow_or_its_agents_are_wrapped(build, provider, engine, whole):
    provider.reply = lambda messages: call("handoff_to_desk") if "Triage." in text_of(messages[0]) else "Refunded."
    evolution, saving = engine(plugins=[Teaches()]), {"require_per_service_call_history_persistence": True}
    agents = [build(name="triage", prompt="Triage.", **saving), build(**saving)]
    agents = agents if whole else [coevolve(one, evolution=evolution) for one in agents]
    workflow = HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()
    workflow = coevolve(workflow, evolution=evolution) if whole else workflow
    (asked,) = (await workflow.run("my refund")).get_request_info_events()
    result = await workflow.run(responses={asked.request_id: HandoffAgentUserRequest.create_response("thanks")})
    assert [json.dumps(one).count("shown-task") for one in provider.requests] == [1] * 3
    attempts = [one for episode in evolution.episodes() for one in episode.attempts]
    assert [made.name for one in attempts for made in one.tool_calls] == ["handoff_to_desk"]
    last = evolution.episode(episode_id(result)).task
    assert (last.text, last.earlier) == ("thanks", ("my refund",))


async def test_an_agent_that_a_custom_executor_holds_is_a_seat(build, provider, engine):
    class Shouts(Executor):
        def __init__(self):
            super().__init__("shouts")
            self.agent = build()

        @handler
        async def answer(self, text: str, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output((await self.agent.run(text)).text.upper())

    workflow = coevolve(
        WorkflowBuilder(start_executor=Shouts()).build(), evolution=(evolution := engine(plugins=[Teaches()]))
    )
    assert (await workflow.run("hello")).get_outputs() == ["FINE"]
    assert ("shown-rule" in provider.last, evolution.episodes()[0].answer) == (True, "FINE")


@pytest.mark.slow
def test_what_is_unsound_is_refused(build, pair, provider, engine):
    class Custom(BaseAgent):
        pass

    class Keeps(OpenAIChatCompletionClient):
        STORES_BY_DEFAULT = True

    workflow, keeps = SequentialBuilder(participants=pair).build(), Keeps(base_url=provider.url, api_key="x", model="m")
    refusals = {
        "own model calls": (Custom(), {}),
        "as_agent": (workflow.as_agent(), {}),
        "runs once": (workflow, {"repeatable": True}),
        "might keep a briefing": (Agent(client=keeps), {}),
        "store=False": (on_server(provider), {"repeatable": True}),
        "already wrapped": (SequentialBuilder(participants=[coevolve(build(), evolution=engine())]).build(), {}),
    }
    for message, (given, options) in refusals.items():
        with pytest.raises(SetupError, match=message):
            coevolve(given, evolution=engine(), **options)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_workflow_as_an_agent_keeps_its_scope_and_takes_feedback(pair, engine, stream):
    agent = coevolve(SequentialBuilder(participants=pair).build(), evolution=(evolution := engine())).as_agent()
    with tagged(scope="acme"):
        started = agent.run("a poem", stream=stream)
    results = [*[one async for one in started], await started.get_final_response()] if stream else [await started]
    assert len({episode_id(one) for one in results}) == 1
    await rate(agent, results[-1], score=1)
    assert [(one.task.scope, one.score) for one in evolution.episodes()] == [("acme", 1)]


def test_it_describes_itself_as_the_plain_agent(build, engine):
    plain = build()
    assert coevolve(plain, evolution=engine()).to_dict() == plain.to_dict()


async def test_a_background_response_gets_the_rules(provider, engine):
    agent = coevolve(on_server(provider), evolution=(evolution := engine()))
    evolution.add_insight("Be kind.")
    await agent.run("hello", options={"background": True})
    assert ("Be kind." in provider.requests[0]["instructions"], evolution.episodes()) == (True, [])


@pytest.mark.slow
async def test_the_instructions_of_a_conversation_on_the_server_only_grow(provider, engine):
    agent = coevolve(on_server(provider), evolution=(evolution := engine()))
    evolution.add_examples([{"input": f"{word} {word}", "expected": word} for word in ("parcel", "invoice")])
    session = agent.create_session()
    for text in ("parcel " * 9, "invoice " * 9):
        await agent.run(text, session=session)
    evolution.add_insight("Be kind.")
    await agent.run("thanks", session=session)
    first, second, third = (one["instructions"] for one in provider.requests)
    assert (first == second, third.startswith(first), "Be kind." in third) == (True, True, True)


async def test_a_workflow_that_is_run_again_grows_in_one_scope_and_starts_clean_in_another(pair, provider, engine):
    workflow = coevolve(SequentialBuilder(participants=pair).build(), evolution=(evolution := engine()))
    with tagged(scope="ann"):
        await workflow.run("my secret")
        evolution.add_insight("Be kind.")
        await workflow.run("once more")
    for before, after in zip(provider.requests[:2], provider.requests[2:], strict=True):
        assert after["messages"][: len(before["messages"])] == before["messages"]
        assert "Be kind." in json.dumps(after)
    with tagged(scope="bob"):
        result = await workflow.run("hello")
    assert "secret" not in json.dumps(provider.requests[4:])
    assert evolution.episode(episode_id(result)).task.earlier == ()


@pytest.mark.parametrize("way", ["user", "assistant", "system", "instructions"])
async def test_what_a_provider_knows_of_one_person_is_not_quoted_to_another(build, provider, engine, way):
    class Notes(ContextProvider):
        async def before_run(self, *, context, **_):
            if way == "instructions":
                context.extend_instructions(self.source_id, known)
            else:
                context.extend_messages(self.source_id, [Message(way, [known])])

    known, provider.reply = "Ann is diabetic.", lambda messages: "the sugar-free cake"
    agent = coevolve(build(context_providers=[Notes("notes")]), evolution=engine())
    await agent.run("Good morning", session=(session := agent.create_session()))
    await rate(agent, await agent.run("Which cake?", session=session), score=1)
    await agent.run("Which cake?")
    assert (provider.last.count("diabetic"), "sugar-free" in provider.last) == (1, True)
    known = "Bob likes cream."
    await agent.run("Which cake?")
    assert "diabetic" not in provider.last
    assert "sugar-free" not in provider.last


async def test_learning_leaves_out_the_tools_that_the_provider_runs(build, provider, engine):
    agent = build(default_options={"web_search_options": {}})
    agent = coevolve(agent, evolution=engine(plugins=[rehearses := Rehearses(), Asks()]))
    await rate(agent, await agent.run("hello"), score=0)
    assert ["web_search_options" in one for one in provider.requests[:2]] == [True, False]
    assert (rehearses.seen, json.dumps(provider.requests).count("web_search_options")) == ([], 1)


async def test_a_teammates_echo_of_one_persons_notes_is_not_quoted_to_another(build, provider, engine):
    class Notes(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_messages(self.source_id, [Message("user", [known])])

    def desk():
        writer = build(name="writer", prompt="Write.", context_providers=[Notes("notes")])
        return coevolve(SequentialBuilder(participants=[writer, build(name="editor")]).build(), evolution=evolution)

    known, evolution = "Ann is diabetic.", engine()
    provider.reply = lambda messages: f"As {known}" if "Write." in text_of(messages[0]) else "a cake"
    await rate(workflow := desk(), await workflow.run("Which cake?"), score=1)
    assert any("diabetic" in one.task for one in evolution.insights(kind="example"))
    known, provider.requests[:] = "Bob likes cream.", []
    await desk().run("Which cake?")
    assert "diabetic" not in json.dumps(provider.requests)
