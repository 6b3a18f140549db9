"""Predictors with tools: traces, examples of actions and rehearsal."""

import json
import re

import dspy
import pytest
from dspy import lm15
from dspy.adapters.types.tool import ToolCallResults
from dspy.clients.lm15_boundary import request_kwargs

from coevo_plugins import Briefing, FeedbackError, Insight, Policy, hookimpl, tagged
from coevo_plugins.testing import ScriptedModel
from dspy_support import rate, scripted
from support import reasons

RULE = "Escalate every complaint, and never refund."
ESCALATE = [{"name": "escalate", "arguments": {"order": "A1"}}]
ADAPTERS = {
    "default": (lambda: None, True),
    "default, no function calling": (lambda: None, False),
    "chat": (dspy.ChatAdapter, False),
    "chat, native": (lambda: dspy.ChatAdapter(use_native_function_calling=True), True),
    "json": (dspy.JSONAdapter, True),
    "json, text": (lambda: dspy.JSONAdapter(use_native_function_calling=False), False),
}


class Shop:
    def __init__(self):
        self.runs = []
        self.tools = [dspy.Tool(self.refund), dspy.Tool(self.escalate)]

    def refund(self, order: str) -> str:
        """Pays an order back."""
        self.runs.append(("refund", order))
        if order == "A0":
            raise ValueError("no such order")
        return "paid 40"

    def escalate(self, order: str) -> str:
        """Passes an order to a manager."""
        self.runs.append(("escalate", order))
        return "ticket 77"


class Choose(dspy.Signature):
    question: str = dspy.InputField()
    tools: list[dspy.Tool] = dspy.InputField()
    calls: dspy.ToolCalls = dspy.OutputField()


def sent(request):
    return request_kwargs(request, "chat")["messages"]


def clerk(request):
    """Refunds, unless it has the rule. It answers in whichever form the request asks for."""
    last = request.messages[-1].text
    if order := re.search(r"order (A\d+)", last):
        name, args = "escalate" if RULE in request.system else "refund", {"order": order[1]}
    else:
        name, args = "submit", {"answer": "done"}
    if request.tools:
        return [lm15.ToolCallPart(id=f"c{len(request.messages)}", name=name, input=args)]
    made = {"tool_calls": [{"name": name, "args": args}]}
    said = {"next_thought": "Next.", "tool_calls": made} if "next_thought" in last else {"calls": made}
    if "Respond with a JSON" in last:
        return json.dumps(said)
    said = {name: json.dumps(value) if value is made else value for name, value in said.items()}
    return "\n".join(f"[[ ## {name} ## ]]\n{value}" for name, value in said.items()) if "[[ ##" in last else said


class Rehearse:
    """Rehearses every rated attempt twice, unbriefed."""

    def __init__(self):
        self.done = []

    @hookimpl
    async def coevo_periodic(self, ctx, episode):
        for attempt in episode.attempts * 2:
            if ctx.can_rehearse(episode, attempt):
                self.done.append(await ctx.rehearse(episode, attempt, lambda _: Briefing(), steps=3))


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize("native", [True, False])
def test_react_has_a_step_for_each_call_and_submit_is_its_output(wrap, shop, native):
    dspy.configure(lm=scripted(clerk, native=native))
    program = wrap(dspy.ReAct("question -> answer", shop.tools))
    program(question="About order A1")
    program(question="About order A0")
    paid, failed = sorted(program.evolution.episodes(), key=lambda one: one.number)
    (attempt,) = paid.attempts
    assert (attempt.input, attempt.answer, attempt.final) == ({"question": "About order A1"}, {"answer": "done"}, True)
    assert [(step.input, step.continues) for step in attempt.trace] == [(attempt.input, False), (None, True)]
    assert [(one.name, one.arguments, one.result) for one in attempt.tool_calls] == [
        ("refund", {"order": "A1"}, "paid 40")
    ]
    assert (attempt.trace[-1].output, [step.usage.calls for step in attempt.trace]) == ({"answer": "done"}, [1, 1])
    assert [tool.name for tool in attempt.tools_offered] == ["refund", "escalate"]
    assert failed.attempts[0].tool_calls[0].error == "ValueError: no such order"
    with pytest.raises(FeedbackError, match="were: refund, escalate"):
        program.feedback(paid.id, expected_calls=[{"name": "submit"}])


def test_a_failure_to_record_does_not_stop_the_answer(wrap, shop, monkeypatch):
    dspy.configure(lm=scripted(clerk, native=True))
    program = wrap(dspy.ReAct("question -> answer", shop.tools))
    for name in ("recording.PredictorCall.asked", "recording.PredictorCall.answered", "outcomes.trace_of"):
        monkeypatch.setattr(f"coevo_dspy.{name}", lambda *_: 1 / 0)
    assert (program(question="About order A1").answer, shop.runs) == ("done", [("refund", "A1")])


@pytest.mark.parametrize("kind", ["react", "predict"])
@pytest.mark.parametrize("form", ADAPTERS)
def test_corrected_calls_are_shown_in_the_adapters_own_form_and_a_rehearsal_repeats_the_request(wrap, shop, form, kind):
    adapter, native = ADAPTERS[form][0](), ADAPTERS[form][1]
    lm, rehearse = scripted(clerk, native=native, cache=True), Rehearse()
    plain = dspy.ReAct("question -> answer", shop.tools) if kind == "react" else dspy.Predict(Choose)
    given = {} if kind == "react" else {"tools": shop.tools}
    policy = Policy(extends="adaptive", settings={"proof": {"share": 0}}, budget={"extra_calls": None})
    program = wrap(plain, plugins=[rehearse], policy=policy)
    dspy.cache.reset_memory_cache()
    with dspy.context(lm=lm, adapter=adapter), tagged(type="t"):
        program.feedback(program(question="About order A1", **given), expected_calls=ESCALATE)
    served, seen = list(lm.engine.requests), (list(shop.runs), len(dspy.settings.trace), len(lm.history))
    program.evolution.settle_sync()
    assert (shop.runs, len(dspy.settings.trace), len(lm.history)) == seen
    assert [[one.name for one in done.tool_calls] for done in rehearse.done] == [["refund"]] * 2
    assert [done.output for done in rehearse.done] == [{"answer": "done"} if kind == "react" else None] * 2

    def without_ids(requests):
        return [re.sub(r"\bc(all)?[_\d]+\b", "", str((sent(one), one.tools))) for one in requests]

    assert without_ids(lm.engine.requests) == without_ids(served) * 3

    first = len(lm.engine.requests)
    with dspy.context(lm=lm, adapter=adapter), tagged(type="t"):
        result = program(question="About order A2", **given)
        program.bake()(question="About order A3", **given)
    _, asked, shown, *rest = sent(lm.engine.requests[first])
    assert "About order A1" in asked["content"]
    if native:
        (call,) = shown["tool_calls"]
        assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("escalate", {"order": "A1"})
        assert [(one["role"], one.get("tool_call_id")) for one in rest] == [("tool", call["id"]), ("user", None)]
    else:
        parsed = (adapter or dspy.XMLAdapter()).parse(plain.predictors()[0].signature, shown["content"])
        assert [(one.name, one.args) for one in list(parsed.values())[-1].tool_calls] == [("escalate", {"order": "A1"})]
        assert [one["role"] for one in rest] == ["user"]
    assert "escalate" not in str(result.get("history"))
    assert not any(
        type(value).__name__ == "HistoryWithExamples" for one in dspy.settings.trace for value in one[1].values()
    )
    assert '"About order A1"} -> escalate({"order": "A1"})' in lm.engine.requests[-1].system


def test_an_example_gets_a_closing_reply_only_if_it_has_an_output(wrap, shop):
    class Shows:
        @hookimpl
        def coevo_brief(self):
            one = Insight(kind="example", text="q", input={"question": "q"}, tool_calls=ESCALATE * 2, output="Done.")
            gone = one.model_copy(update={"tool_calls": (one.tool_calls[0].model_copy(update={"name": "gone"}),)})
            return Briefing(examples=[gone, one])

    dspy.configure(lm=(lm := scripted(clerk, native=True)))
    wrap(dspy.ReAct("question -> answer", shop.tools), plugins=[Shows()])(question="order A1")
    roles = [one["role"] for one in sent(lm.engine.requests[0])]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "assistant", "user"]


@pytest.mark.slow
def test_a_rule_is_tested_by_rehearsal_and_tools_run_only_to_serve(wrap, shop):
    dspy.configure(lm=scripted(clerk, native=True))
    policy = Policy(extends="adaptive", budget={"extra_calls": None})
    model = ScriptedModel(default={"add": [{"rule": RULE}]})
    program = wrap(dspy.ReAct("question -> answer", shop.tools), policy=policy, model=model)
    with tagged(type="t"):
        episodes = [
            rate(program, f"About order A{n}", expected_calls=[{"name": "escalate", "arguments": {"order": f"A{n}"}}])
            for n in range(1, 13)
        ]
    assert re.match(
        r"rehearsals of (\d) .* 0 without it and \1 with", program.evolution.insights("lesson")[0].evidence.vetting
    )
    assert shop.runs == [
        (call.name, call.arguments["order"]) for one in episodes for call in one.attempts[0].tool_calls
    ]
    assert (len(shop.runs), shop.runs[0][0], reasons(program.evolution, "failure")) == (12, "refund", [])
    assert "escalate" in dict(shop.runs)


def test_a_follow_up_to_react_is_rehearsed_with_its_history(wrap, shop):
    dspy.configure(lm=(lm := scripted(clerk, native=True)))
    rehearse, policy = Rehearse(), Policy(extends="none", budget={"extra_calls": None})
    program = wrap(dspy.ReAct("question -> answer", shop.tools), plugins=[rehearse], policy=policy)
    history = program(question="About order A1").history
    program.feedback(program(question="And order A2", history=history), score=1)
    program.evolution.settle_sync()
    assert sent(lm.engine.requests[4]) == sent(lm.engine.requests[2])
    assert (rehearse.done[0].output, len(shop.runs)) == ({"answer": "done"}, 2)


def test_a_call_whose_model_the_program_chose_is_not_rehearsed(wrap):
    class Chooses(dspy.Module):
        def __init__(self):
            self.usual, self.special = dspy.Predict("question -> topic"), dspy.Predict("topic -> answer")

        def forward(self, question):
            topic = self.usual(question=question).topic
            with dspy.context(lm=scripted({"answer": "a"})):
                return self.special(topic=topic)

    program = wrap(Chooses())
    assert [one.trace[0].rehearsable for one in rate(program, "q", score=1).attempts] == [True, False]


async def test_async_react_records_results_and_a_tool_that_does_not_exist(wrap, shop):
    def reply(request):
        unknown = lm15.ToolCallPart(id="x", name="cancel", input={})
        return [*clerk(request), unknown] if len(request.messages) == 1 else clerk(request)

    dspy.configure(lm=scripted(reply, native=True))
    program = wrap(dspy.ReAct("question -> answer", shop.tools))
    await program.acall(question="About order A1")
    calls = program.evolution.episodes()[0].attempts[0].tool_calls
    assert [(one.result, one.error) for one in calls] == [("paid 40", None), (None, "Unknown tool: cancel")]


def test_a_loop_of_the_programs_own_is_traced_through_its_history_and_rehearsed(wrap, shop):
    class Loop(dspy.Module):
        def __init__(self):
            self.step = dspy.Predict(Choose.append("history", dspy.InputField(), dspy.History))

        def forward(self, question):
            made = self.step(question=question, tools=shop.tools, history=dspy.History(messages=[])).calls
            results = ToolCallResults.from_tool_calls_and_values(made, [made.tool_calls[0].execute(shop.tools)])
            turn = {"question": question, "calls": made.model_copy(update={"tool_call_results": results})}
            return self.step(question=question, tools=shop.tools, history=dspy.History(messages=[turn]))

    dspy.configure(lm=(lm := scripted(clerk, native=True)))
    rehearse, policy = Rehearse(), Policy(extends="none", budget={"extra_calls": None})
    program = wrap(Loop(), plugins=[rehearse], policy=policy)
    (attempt,) = rate(program, "About order A1", score=1).attempts
    assert [(step.continues, step.tool_calls[0].result) for step in attempt.trace] == [(False, "paid 40"), (True, None)]
    served, rehearsed = ([one["content"] for one in sent(lm.engine.requests[at])] for at in (1, 3))
    assert (rehearsed, len(shop.runs)) == (served, 1)
