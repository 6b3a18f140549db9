import random
import time

import pytest

from benchmarks.simulated.world import Sorter, adaptive
from coevo_plugins import Reply
from coevo_plugins.testing import SimulatedAgent, bag_of_words
from support import Changes, Clerk, lesson, reasons, teach


def shown(episodes):
    return sum(bool(episode.attempts[0].insights) for episode in episodes)


@pytest.mark.parametrize("repeatable", [True, False])
@pytest.mark.slow
async def test_examples_are_withheld_only_where_they_harm(evolve, repeatable):
    def agent(task, briefing):
        return "right" if bool(briefing.examples) == (task.type == "helped") else "wrong"

    evo = evolve({"a": agent}, embedder=bag_of_words, repeatable=repeatable)
    for type, wanted in (("harmed", 0), ("helped", 20)):
        episodes = [await teach(evo, f"task {n}", type=type, expected="right") for n in range(40)]
        assert shown(episodes[20:]) == wanted


async def test_working_that_was_cut_off_still_counts_as_working(evolve):
    cut = (
        "First we note that there are 3 boxes and that each of them holds 4 pens, while 2 of the pens have been lent to"
    )
    evo = evolve({"a": lambda task, briefing: cut}, embedder=bag_of_words)
    await teach(evo, "a sum", expected="10")
    await teach(evo, "a label", expected="stationery")
    assert [one.task for one in evo.insights()] == ["a label"]


async def test_a_bare_correction_never_replaces_worked_answers(evolve):
    worked = (
        "There are 3 boxes with 4 pens in each of them, so altogether we have 3 * 4 = 12 pens in the cupboard, or 12"
    )
    evo = evolve({"a": lambda task, briefing: worked})
    await teach(evo, "wrongly solved", expected="14")
    await teach(evo, "rightly solved", expected="12")
    assert [(one.task, one.answer) for one in evo.insights()] == [("rightly solved", worked)]


@pytest.mark.parametrize(("confused", "only_failures"), [(True, False), (False, False), (True, True)])
@pytest.mark.slow
async def test_only_an_agent_that_trails_the_nearest_example_sees_just_those_that_agree(
    evolve, confused, only_failures
):
    offered = []

    def agent(task, briefing):
        offered.append({one.answer for one in briefing.examples})
        return "unsure" if confused and len(offered[-1]) > 1 else task.text.split()[0]

    evo = evolve({"a": agent}, embedder=bag_of_words, policy=adaptive("withholding"))
    for n in range(40):
        topic = f"topic{n // 2}"
        await teach(evo, f"{topic} {topic} {topic} {n}", expected=topic, **({"score": 0} if only_failures else {}))
        if only_failures:
            await evo.solve("unrated", type="t")
    offered.clear()
    for n in range(10):
        await evo.solve(f"topic3 topic3 topic3 x{n}", type="t")
    assert (offered.count({"topic3"}) >= 7) == (confused and not only_failures)
    await evo.solve("topic3 topic4", type="t")
    assert offered[-1] >= {"topic3", "topic4"}  # a close call is the agent's to make


@pytest.mark.slow
async def test_a_changed_format_retires_the_old_examples(evolve):
    def agent(task, briefing):
        return (briefing.examples[0].answer[0] if briefing.examples else "?") + task.text.split()[-1]

    evo = evolve({"a": agent}, embedder=bag_of_words)
    episodes = [await teach(evo, f"amount {n}", expected=f"{'$' if n < 40 else '€'}{n}") for n in range(70)]
    assert {one.answer[0] for one in evo.insights()} == {"€"}
    assert [episode.score for episode in episodes[-10:]] == [1] * 10


@pytest.mark.slow
async def test_a_new_topic_retires_nothing(evolve):
    evo, rng = evolve({"a": Sorter(0)}, embedder=bag_of_words), random.Random(0)
    for n, topic in enumerate([*rng.choices(["apples", "bolts"], k=60), *["drums"] * 15]):
        await teach(evo, Sorter.task(topic, n), expected=topic.upper())
    assert len(evo.insights()) == 75


@pytest.mark.slow
async def test_an_example_that_keeps_misleading_is_retired(evolve):
    evo = evolve({"a": Clerk()}, embedder=bag_of_words)
    for n in range(20):
        await teach(evo, f"apples {n}", expected="red")
    await teach(evo, "bolts", expected="a slip")
    for size in range(3):
        await teach(evo, f"bolts bolts M{size}", score=0)
    assert reasons(evo, "insight_updated") == ["its answer was copied and wrong 3 times in a row"]
    assert "a slip" not in {one.answer for one in evo.insights()}


async def test_insights_expire_by_age_even_without_feedback(evolve):
    clerk, policy = Clerk(), adaptive(expiry={"example_days": 1e-7})
    evo = evolve({"a": clerk}, policy=policy, plugins=[Changes(lesson("Keep this lesson.", "a"))])
    await teach(evo, "price?", expected="3")
    time.sleep(0.02)
    await evo.solve("price?", type="t")
    assert (len(clerk.briefing.examples), len(clerk.briefing.lessons)) == (0, 1)
    await teach(evo, "price?", score=0)
    assert [one.kind for one in evo.insights()] == ["lesson"]


@pytest.mark.slow
async def test_the_same_task_always_gets_its_correction(evolve):
    evo = evolve({"a": SimulatedAgent(1.0, examples=-1.0)}, embedder=bag_of_words)
    for n in range(30):
        await teach(evo, f"task {n}", expected="right")
    assert [shown([await evo.solve(text, type="t")]) for text in ("task 99", "task 3")] == [0, 1]


async def test_a_structured_answer_is_corrected_whole_or_not_at_all(evolve):
    evo = evolve({"a": lambda task, briefing: {"desk": "a", "urgent": True}}, embedder=bag_of_words)
    for text, expected in (("bare", "c"), ("partial", {"desk": "c"}), ("whole", {"desk": "c", "urgent": False})):
        await teach(evo, text, expected=expected)
    assert [one.task for one in evo.insights()] == ["whole"]


async def test_examples_made_under_the_same_instructions_come_first(evolve):
    evo = evolve({"a": Clerk()}, embedder=bag_of_words)
    for text, instructions, expected in (
        ("my door badge", "Translate.", "mon badge"),
        ("a badge", "Route.", "personnel"),
    ):
        await evo.feedback(await evo.solve(text, type="t", instructions=instructions), expected=expected)
    await evo.settle()
    assert (await evo.solve("my door badge", type="t", instructions="Route.")).answer == "personnel"


class Listener:
    def __init__(self):
        self.examples = []

    def __call__(self, task, briefing):
        self.examples = [(one.task, one.answer) for one in briefing.examples]
        return "own answer"


async def test_an_answer_is_shown_only_under_its_instructions_and_with_their_date(evolve):
    evo = evolve({"a": (agent := Listener())}, embedder=bag_of_words)
    await evo.feedback(await evo.solve("due tomorrow", instructions="Today is 10.02.2031."), expected="11.02.2031")
    await evo.settle()
    await evo.solve("due tomorrow", instructions="Today is 20.08.2031.")
    assert agent.examples == [("(The date then: 10.02.2031)\ndue tomorrow", "11.02.2031")]
    for instructions in ("Today is Monday.", None):
        await evo.solve("due tomorrow", instructions=instructions)
        assert agent.examples == []


@pytest.mark.parametrize(
    ("given", "examples"),
    [
        ({"score": 1}, [("refund me", "own answer")]),
        ({"expected": "approved"}, []),
        ({"score": 1, "expected": "approved"}, []),
        ({"expected_calls": [{"name": "pay", "arguments": {}}], "score": 0}, []),
    ],
)
async def test_a_customer_can_confirm_an_answer_but_not_write_one(evolve, given, examples):
    evo = evolve({"a": Listener()}, embedder=bag_of_words)
    await evo.feedback(await evo.solve("refund me", scope="eve"), by="customer", **given)
    await evo.settle()
    assert [(one.task, one.answer) for one in evo.insights(kind="example")] == examples


async def test_a_function_gets_an_example_only_beside_the_prompt_that_it_depended_on(evolve):
    def desk(task, briefing):
        sent.append(messages := briefing.messages(task, system=f"You run the desk.\nTheir plan: {task.input}"))
        return Reply(text=f"{task.input} rate", messages=messages)

    evo, sent = evolve(desk, embedder=bag_of_words), []
    await evo.feedback(await evo.solve("my price", input="gold"), score=1)
    await evo.settle()
    episodes = [await evo.solve("my price", input=plan) for plan in ("gold", "basic")]
    assert ["gold rate" in str(one) for one in sent[1:]] == [True, False]
    assert [len(one.attempts[0].trace[0].input) for one in episodes] == [1, 1]
