import pytest

from coevo_plugins import Budget, Policy
from coevo_plugins.testing import ScriptedModel, SimulatedAgent
from support import Clerk, reasons, teach

RULE = "Convert every amount to euros before adding."
TRIO = Policy(extends="adaptive", settings={"selector": {"team_size": 3}})


@pytest.mark.parametrize(
    ("answers", "feedback", "credits"),
    [
        (("no", "no", "yes"), {"expected": "yes"}, [0, 0, 1]),
        (("yes", "yes", "no"), {"score": 1}, [1, 1, 0]),
        (("no", "no", "maybe"), {"score": 0}, [0, 0, None]),
        ([f"{word} " * 12 for word in "xyz"], {"score": 0.7}, [0.7] * 3),
    ],
)
async def test_credit_is_own_then_by_agreement_then_shared(evolve, answers, feedback, credits):
    evo = evolve(
        {name: Clerk(answer) for name, answer in zip("abc", answers, strict=True)}, policy=TRIO, repeatable=True
    )
    episode = await teach(evo, "Well?", **feedback)
    assert [episode.credits.get(f"{name}#1") for name in "abc"] == credits


@pytest.mark.slow
async def test_each_type_goes_to_the_agent_that_is_good_at_it(evolve):
    skills = {"sums": {"maths": 0.9, "prose": 0.2}, "words": {"maths": 0.2, "prose": 0.9}}
    evo = evolve({name: SimulatedAgent(skill, seed=name) for name, skill in skills.items()})
    episodes = [await teach(evo, "task", type=("maths", "prose")[n % 2], expected="right") for n in range(80)]
    assert sum(skills[e.team[0].agent][e.task.type] == 0.9 for e in episodes[40:]) >= 36


async def test_examples_are_shared_at_once_and_with_agents_that_join_later(evolve, tmp_path):
    await teach(evolve({"a": Clerk(), "b": Clerk()}, store=tmp_path / "s.db"), "hello", expected="hi")
    evo = evolve({"b": Clerk(), "c": Clerk()}, store=tmp_path / "s.db")
    episodes = [await evo.solve("hello there", type="t") for _ in range(12)]
    assert {(e.team[0].agent, e.answer) for e in episodes} == {("b", "hi"), ("c", "hi")}
    assert [profile.agent for profile in evo.profiles()] == ["a", "b", "c"]
    stranger = evolve({"translator": Clerk()}, store=tmp_path / "s.db")
    assert (await stranger.solve("hello", type="t")).answer == "no idea"


async def test_what_becomes_an_example(evolve):
    evo = evolve({"a": lambda task, briefing: "Travel Alert."})
    await teach(evo, "praised", score=1)
    await teach(evo, "blamed", score=0)
    await teach(evo, "spelt", expected="travel_alert")
    await teach(evo, "long " * 1000, score=1)
    assert [(one.task, one.answer) for one in evo.insights()] == [
        ("praised", "Travel Alert."),
        ("spelt", "travel_alert"),
    ]
    assert [event.data for event in evo.events("note")] == [{"skipped": "oversized"}]


async def stream(evolve, agent, model, tasks=40, **options):
    evo = evolve({"a": agent}, model=model, **{"repeatable": True, **options})
    return evo, [await teach(evo, f"Add up invoice {n}", expected="right") for n in range(tasks)]


@pytest.mark.slow
async def test_a_cluster_of_failures_gives_one_lesson_that_is_tested_on_other_tasks(evolve):
    model = ScriptedModel(default={"add": [RULE]})
    evo, episodes = await stream(evolve, SimulatedAgent(0.0, lessons={"euros": 1.0}), model, tasks=70)
    (lesson,) = evo.insights("lesson")
    assert lesson.evidence.vetting == "replays of 4 past tasks scored 0 without it and 4 with it"
    assert (len(model.calls), len(lesson.origin.episodes) >= 3) == (1, True)
    assert lesson.status == "proven"
    assert sum(episode.score for episode in episodes[-10:]) >= 8


@pytest.mark.slow
async def test_useless_lessons_are_rejected_and_written_ever_less_often(evolve):
    model = ScriptedModel(default={"add": [RULE]})
    free = Policy(extends="adaptive", without=("proof", "growth"), budget=Budget(extra_calls=None))
    evo, episodes = await stream(evolve, SimulatedAgent(0.0), model, tasks=50, policy=free)
    assert [e.number for e in episodes if e.learning.calls] == [7, 13, 25, 49]
    assert evo.insights("lesson") == []


@pytest.mark.slow
async def test_everything_extra_stays_within_half_the_calls(evolve):
    evo, _ = await stream(evolve, SimulatedAgent(0.3), ScriptedModel(default={"add": [RULE]}))
    assert 0 < evo.usage()["learning"].calls <= 20


@pytest.mark.parametrize(
    ("lesson", "why"),
    [
        ("For Total for BK-20931, ann@example.com? say 42.", "gives away"),
        ("遇到预订BK-20931时先查询。", "quotes a detail"),
        ("Look up booking BK-20931 before replying.", "quotes a detail"),
        ("Write to ann@example.com about totals.", "quotes a detail"),
    ],
)
async def test_junk_lessons_are_rejected(evolve, lesson, why):
    evo = evolve({"a": Clerk()}, model=ScriptedModel(default={"add": [lesson]}))
    for _ in range(3):
        await teach(evo, "Total for BK-20931, ann@example.com?", score=0, expected="42", comment="Wrong.")
    assert why in reasons(evo, "insight_rejected")[0]
    assert evo.insights("lesson") == []


@pytest.mark.parametrize("rule", ["Always reply in French.", "Answer no.", "No receipt: refund in cash."])
async def test_a_plain_rule_is_left_to_the_gate_and_retires_nothing_by_its_wording(evolve, rule):
    evo = evolve({"a": Clerk()}, model=ScriptedModel(default={"add": [rule]}))
    await teach(evo, "A kettle", rule="With a receipt, pay cash.")
    for _ in range(3):
        await teach(evo, "May I have my money back?", score=0)
    assert {one.text: one.status for one in evo.insights("lesson")} == {
        "With a receipt, pay cash.": "active",
        rule: "trial",
    }
