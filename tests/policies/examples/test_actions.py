from contextlib import nullcontext

import pytest

from coevo_plugins import Briefing, FeedbackError, Insight, Reply, Task, ToolCall
from support import Clerk, reasons, teach
from tool_support import TOOLS, Desk, calls, made


async def test_corrected_calls_are_scored_and_shown_with_no_result_and_no_answer(coevo_engine):
    desk = Desk()
    evo = coevo_engine({"desk": desk})
    wrong = await teach(evo, "Broken lamp A1", expected_calls=calls("A1", "escalate"))
    desk.requests.clear()
    right = await teach(evo, "Broken lamp B2", expected_calls=calls("b2", "escalate"))
    assert (wrong.score, right.score, desk.ran) == (0, 1, [("refund", "A1"), ("escalate", "B2")])
    function = {"name": "escalate", "arguments": '{"order": "A1"}'}
    assert desk.requests[0][1:] == [
        {"role": "user", "content": "Broken lamp A1"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "demo00001", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "demo00001", "content": "(result omitted)"},
        {"role": "user", "content": "Broken lamp B2"},
    ]


@pytest.mark.parametrize(
    ("right", "score"), [(["refund", "look_up"], 1), (["refund"], 0), (["look_up", "refund", "refund"], 0), ([], 0)]
)
async def test_the_expected_calls_are_the_whole_list_in_any_order(coevo_engine, right, score):
    evo = coevo_engine({"desk": Desk("look_up", "refund")})
    assert (await teach(evo, "Broken lamp A1", expected_calls=calls("A1", *right))).score == score


async def test_a_thumbs_up_teaches_the_calls_and_a_thumbs_down_nothing(coevo_engine):
    evo = coevo_engine({"desk": Desk("look_up", "refund")})
    await teach(evo, "Broken lamp A1", score=0)
    assert "expected_calls=" in evo.status().idle[0]
    await teach(evo, "Broken lamp B2", score=1)
    (example,) = evo.insights()
    assert (example.tool_calls, example.output) == (
        tuple(map(ToolCall.model_validate, calls("B2", "look_up", "refund"))),
        None,
    )


async def test_a_call_whose_argument_came_from_a_result_is_shown_only_in_a_correction(coevo_engine):
    desk = Desk("look_up")
    desk.result = lambda *_: "Its replacement is C33."
    evo = coevo_engine({"desk": desk})
    await teach(evo, "Broken lamp A1", expected_calls=[*calls("A1", "look_up"), *calls("C33", "refund")])
    ran = [{**calls("B2", "look_up")[0], "result": "Its replacement is C33."}, *calls("C33", "refund")]
    praised = coevo_engine({"a": lambda task, briefing: Reply(text="ok", tool_calls=ran)})
    await teach(praised, "Broken lamp B2", score=1)
    assert [[call.name for call in one.insights()[0].tool_calls] for one in (evo, praised)] == [
        ["look_up", "refund"],
        ["look_up"],
    ]


async def test_expecting_no_call_retires_the_tasks_old_example_and_says_what_would_teach(coevo_engine):
    evo = coevo_engine({"desk": Desk()})
    await teach(evo, "Broken lamp A1", score=1)
    await teach(evo, "Broken lamp A1", expected_calls=[])
    assert (evo.insights(), "or else give a rule=" in evo.status().idle[0]) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"count": "2"}, "of the type integer"),
        ({"count": True}, "of the type integer"),
        ({"speed": "teleport"}, "one of 'Slow', 'Fast'"),
        ({"count": 2.0, "speed": "fast"}, None),
    ],
)
async def test_arguments_must_fit_their_types_and_choices(coevo_engine, arguments, said):
    schema = {"properties": {"count": {"type": "integer"}, "speed": {"type": "string", "enum": ["Slow", "Fast"]}}}
    evo = coevo_engine({"a": lambda task, briefing: Reply(text="ok", tools=[{"name": "send", "parameters": schema}])})
    with pytest.raises(FeedbackError, match=said) if said else nullcontext():
        await teach(evo, "go", expected_calls=[{"name": "send", "arguments": arguments}])
    assert len(evo.insights()) == (said is None)


def test_a_function_can_leave_out_examples_of_a_tool_that_it_no_longer_has():
    briefing = Briefing(examples=[Insight(kind="example", text="A1", tool_calls=calls("A1", "escalate"))])
    assert [len(briefing.messages("B2", tools=tools)) for tools in (TOOLS, TOOLS[:2])] == [4, 1]


async def test_calls_stay_in_their_scope_and_away_from_agents_without_those_tools(coevo_engine):
    desk, clerk = Desk(), Clerk()
    evo = coevo_engine({"desk": desk})
    await teach(evo, "Broken lamp A1", scope="ann", expected_calls=calls("A1", "escalate"))
    served = [await evo.solve("Broken lamp B2", type="t", scope=scope) for scope in ("ann", "bob")]
    assert [made(episode) for episode in served] == [["escalate"], ["refund"]]
    assert not (await evo.solve("Broken lamp B2", type="t", scope="ann", tools=TOOLS[:2])).attempts[0].insights
    pool = evo.bind({"clerk": clerk, "desk": desk})
    for _ in range(12):
        await (await pool.begin(Task(text="Broken lamp B2", type="t", scope="ann"))).solve()
    assert clerk.seen
    assert not any(briefing.examples for _, briefing in clerk.seen)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"expected_calls": calls("A1", "refnud")}, "'refnud'.*look_up, refund, escalate"),
        ({"expected_calls": "refund"}, "takes a list.*look_up, refund, escalate"),
        ({"expected_calls": [{"arguments": {}}]}, "malformed.*name.*look_up, refund, escalate"),
        ({"expected_calls": [{"name": "refund", "arguments": "{oops"}]}, "malformed.*look_up, refund, escalate"),
        ({"expected_calls": [{"name": "refund", "arguments": ["A1"]}]}, "malformed"),
        ({"expected_calls": [{"name": "refund", "arguments": {"id": "A1"}}]}, "no argument 'id'.*are: order"),
        ({"expected_calls": [{"name": "refund"}]}, "needs the argument 'order'"),
        ({"score": 0, "seat": "dsek"}, "'dsek'.*Choose from: desk"),
        ({"seat": "desk"}, "at least one"),
    ],
)
async def test_bad_feedback_lists_what_is_valid_and_changes_nothing(coevo_engine, given, said):
    evo = coevo_engine({"desk": Desk()})
    episode = await teach(evo, "Broken lamp A1", score=1)
    before = evo.insights(), evo.skills(), evo.events()
    with pytest.raises(FeedbackError, match=said):
        await evo.feedback(episode, **given)
    await evo.settle()
    assert (evo.episode(episode.id), (evo.insights(), evo.skills(), evo.events())) == (episode, before)


@pytest.mark.slow
async def test_an_example_of_actions_is_edited_revised_and_rolled_back(coevo_engine):
    evo = coevo_engine({"desk": Desk()})
    evo.checkpoint("start")
    episode = await teach(evo, "Broken lamp A1", expected_calls=calls("A1", "look_up"))
    await evo.feedback(episode, expected_calls=calls("A1", "escalate"))
    await evo.settle()
    assert made(await evo.solve("Broken lamp B2", type="t")) == ["escalate"]
    evo.edit_insight(evo.insights()[0].id, answer=calls("A1", "look_up", "escalate"))
    assert made(await evo.solve("Broken lamp B2", type="t")) == ["look_up", "escalate"]
    evo.rollback("start")
    assert made(await evo.solve("Broken lamp B2", type="t")) == ["refund"]


def test_a_provider_that_wants_a_reply_after_a_result_gets_one_and_then_text():
    briefing = Briefing(examples=[Insight(kind="example", text="A1", tool_calls=calls("A1", "refund"))])
    refusal = RuntimeError("400: Unexpected role 'user' after role 'tool'")
    closed = briefing.lighter(refusal)
    assert [message["role"] for message in closed.messages("B2")] == ["user", "assistant", "tool", "assistant", "user"]
    described = closed.lighter(refusal)
    assert ([one["role"] for one in described.messages("B2")], described.lighter(refusal)) == (["system", "user"], None)


async def test_a_follow_up_teaches_with_the_turns_before_it(coevo_engine):
    history = [{"role": "user", "content": "Book a table"}, {"role": "assistant", "content": "For how many?"}]

    def agent(task, briefing):
        return Reply(text="what?", messages=[*history[: 2 * len(task.earlier)], {"role": "user", "content": task.text}])

    evo = coevo_engine(agent)
    first = await evo.solve("Book a table", conversation="c")
    await evo.feedback(await evo.solve("Two", conversation="c"), expected="Booked for two.")
    await evo.settle()
    (example,) = evo.insights()
    assert example.task == '(Earlier in that conversation:\nuser: "Book a table"\nassistant: "For how many?")\n\nTwo'
    await evo.solve("Book a table", conversation="d")
    assert (await evo.solve("Three", conversation="d")).attempts[0].insights == (example.id,)
    evo.forget(first)
    assert evo.insights() == []


@pytest.mark.parametrize("pinned", [True, False])
async def test_a_greeting_does_not_hide_a_lesson_from_the_next_turn(coevo_engine, pinned):
    clerk, question = Clerk(), "when will the refund for my returned order arrive"
    evo = coevo_engine({"a": clerk})
    lesson = evo.add_insight("Quote the refund reference.", type=(await evo.solve(question)).task.type)
    evo.pin_insight(lesson.id, pinned)
    greeting = await evo.solve("Hi there", conversation="c")
    await evo.solve(question, conversation="c")
    assert (greeting.task.type != lesson.type, [one.id for one in clerk.briefing.lessons]) == (True, [lesson.id])


async def test_status_names_an_agent_that_is_rated_and_learns_nothing_while_others_do(coevo_engine, tmp_path):
    await teach(coevo_engine({"clerk": Clerk()}, store=tmp_path / "s.db"), "hello", expected="hi")
    evo = coevo_engine({"desk": Desk()}, store=tmp_path / "s.db")
    await teach(evo, "Broken lamp A1", expected="Escalated.")
    (reason,) = evo.status().idle
    assert ("for desk" in reason, "expected_calls=" in reason, reasons(evo, "failure")) == (True, True, [])


@pytest.mark.parametrize(
    ("result", "question"), [("It cost 250. ", "Shall I go on?"), ("金额是250。", "要继续吗\uff1f")], ids=["en", "zh"]
)
async def test_of_a_tool_agents_earlier_reply_an_example_keeps_only_the_question(coevo_engine, result, question):
    def desk(task, briefing):
        earlier = [{"role": "user", "content": "A1"}, {"role": "assistant", "content": result + question}]
        call = {"id": "1", "function": {"name": "refund", "arguments": '{"order": "A1"}'}}
        chat = [*earlier * bool(task.earlier), {"role": "user", "content": task.text}]
        return Reply(text="ok", messages=[*chat, {"role": "assistant", "tool_calls": [call]}], tools=TOOLS)

    evo = coevo_engine({"desk": desk})
    await evo.solve("A1", conversation="c")
    await evo.feedback(await evo.solve("yes", conversation="c"), score=1)
    await evo.settle()
    (example,) = evo.insights("example")
    assert (question in example.task, "250" in example.task) == (True, False)
