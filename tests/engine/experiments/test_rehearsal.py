import pytest

from coevo_plugins import Briefing, Budget, Insight, Policy, hookimpl
from coevo_plugins.testing import ScriptedModel
from support import reasons, teach
from tool_support import RULE, Desk, calls, made


def policy(*without, **settings):
    return Policy(extends="adaptive", without=without, settings=settings, budget=Budget(extra_calls=None))


async def work(evo, tasks, *right):
    return [await teach(evo, f"Damaged parcel A{n}", expected_calls=calls(f"A{n}", *right)) for n in range(tasks)]


@pytest.mark.parametrize(
    ("amend", "names", "results", "finished"),
    [
        (None, ["look_up", "refund"], ["look_up done", "refund done"], True),
        (lambda _: Briefing(lessons=[Insight(text=RULE)]), ["look_up", "escalate"], ["look_up done", None], False),
    ],
)
async def test_a_rehearsal_follows_the_recording_and_stops_where_it_ends(coevo_engine, amend, names, results, finished):
    done = []

    @hookimpl
    async def coevo_periodic(ctx, episode):
        done.append(await ctx.rehearse(episode, episode.attempts[0], amend, steps=5))

    desk = Desk("look_up", "refund", taught=("look_up", "escalate", "refund"))
    evo = coevo_engine({"desk": desk}, plugins=[coevo_periodic], policy=policy("proof"))
    await teach(evo, "Damaged parcel A1", expected_calls=calls("A1", "escalate"))
    assert [(call.name, call.result) for call in done[0].tool_calls] == list(zip(names, results, strict=True))
    assert (done[0].finished, done[0].simulated, len(desk.ran)) == (finished, False, 2)
    assert evo.usage()["learning"].calls == len(done[0].trace)
    assert (desk.requests[3] == desk.requests[0]) == (amend is None)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [RULE, "Mention the weather forecast in every reply."])
async def test_a_tool_agents_lesson_is_tested_by_rehearsal_and_no_tool_runs(coevo_engine, rule):
    desk, model = Desk(copies=False), ScriptedModel(default={"add": [rule]})
    evo = coevo_engine({"desk": desk}, model=model, policy=policy())
    episodes = await work(evo, 12, "escalate")
    assert desk.ran == [(made(episode)[0], f"A{n}") for n, episode in enumerate(episodes)]
    finding = f"rehearsals of 4 past tasks scored 0 without it and {4 * (rule == RULE)} with it"
    assert finding in reasons(evo, "verdict")[0]
    assert len(evo.insights("lesson")) == (rule == RULE)
    shown = (
        'Its instructions: "You work at a shop',
        'Its tool escalate(order): "Does a escalate."',
        'called refund(order="A6"), which returned "refund done"',
        'Right tool calls: escalate(order="A6")',
    )
    assert [part for part in shown if part not in model.calls[0][-1]["content"]] == []


@pytest.mark.parametrize("world", [True, False])
async def test_the_world_model_answers_calls_that_the_recording_lacks_and_proves_nothing(coevo_engine, world):
    desk = Desk("look_up", taught=("look_up", "escalate"), copies=False)
    model = ScriptedModel({"stand in for": "made up"}, default={"add": [RULE]})
    evo = coevo_engine({"desk": desk}, model=model, policy=policy("proof").model_copy(update={"world_model": world}))
    await teach(evo, "Where is B7", type="other", score=1)
    desk.habit = ("refund",)
    await work(evo, 7, "look_up", "escalate")
    (lesson,) = evo.insights("lesson")
    assert ("simulated" in lesson.evidence.vetting, lesson.status) == (world, "trial")
    assert (any(request[-1]["content"] == "made up" for request in desk.requests), len(desk.ran)) == (world, 8)
    assert any('look_up({"order": "B7"}) returned' in call[-1]["content"] for call in model.calls) == world


@pytest.mark.slow
async def test_the_rehearsed_gain_stands_apart_from_the_whole_tasks(coevo_engine):
    desk = Desk()
    evo = coevo_engine({"desk": desk}, policy=policy("codream", proof={"share": 1}))
    assert evo.rehearsed_gain() is None
    episodes = await work(evo, 12, "escalate")
    gain = evo.status().rehearsed_gain
    assert (gain.method, gain.controls, gain.value, gain.low > 0.5) == ("rehearsal", 12, 11 / 12, True)
    assert (evo.gain().controls, len(desk.ran), "single steps" in str(gain)) == (0, 12, True)
    evo.forget(episodes[3])
    assert evo.rehearsed_gain().controls == 11


async def test_thumbs_alone_give_no_rehearsed_gain(coevo_engine):
    evo = coevo_engine({"desk": Desk()}, policy=policy("codream", proof={"share": 1}))
    for n in range(8):
        await teach(evo, f"Damaged parcel A{n}", score=n % 2)
    assert evo.rehearsed_gain() is None


async def test_a_function_without_a_rehearsal_model_is_never_asked_again(coevo_engine):
    desk = Desk()
    evo = coevo_engine({"desk": lambda task, briefing: desk(task, briefing)}, policy=policy(proof={"share": 1}))
    await work(evo, 4, "escalate")
    assert (evo.rehearsed_gain(), len(desk.requests)) == (None, 8)
