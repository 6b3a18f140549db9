"""Both papers' policies as a user gets them: on any kind of agent, doing no harm, and within their budgets."""

from itertools import count

import dspy
import pytest
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import FunctionExecutionResultMessage

import coevo_autogen
import coevo_dspy
from autogen_support import agent, call, client
from coevo_plugins import DataKey, Policy, hookimpl, write_report
from coevo_plugins.testing import ScriptedModel, bag_of_words
from dspy_support import TwoStep, scripted, wanted
from support import Clerk, reasons, teach

both = pytest.mark.parametrize("policy", ["evochamber", "tacomas"])
STRUCTURES = ["voting", "debate", "generator-critic", "decompose"]
RULE = "Convert every amount to euros before adding."
DOUBT = {"Judge one": {"score": 0.3, "instructions": "Try harder."}}


def is_right(task, answer):
    return answer == "right", "The total is off."


def options(policy, rules=None, **more):
    model = ScriptedModel(rules or {}, default="Hmm.")
    return {
        "store": ":memory:",
        "embedder": bag_of_words,
        "learning": "manual",
        "policy": policy,
        "model": model,
        **more,
    }


class Always:
    def __init__(self, structure):
        self.structure = structure

    @hookimpl
    def coevo_choose_structure(self):
        return self.structure


def right_alone(task, briefing):
    return "wrong" if briefing.notes else "right"


def greedy(passes_on):
    """It repeats itself unless it is sampled. Then one of its samples is right."""
    samples = count(1)
    return lambda task, briefing: "right" if briefing.temperature and next(samples) == passes_on else "wrong"


@pytest.mark.parametrize("verifier", [None, is_right])
@pytest.mark.parametrize("review", [{"right": True}, "I see nothing wrong.", {"right": False}])
@pytest.mark.parametrize("structure", STRUCTURES)
async def test_a_draft_stands_unless_someone_objects(evolve, structure, review, verifier):
    own = options("evochamber", {"Is the draft right": review}, verifier=verifier, plugins=[Always(structure)])
    episode = await evolve({"a": right_alone}, repeatable=True, **own).solve("Add it up")
    assert (episode.structure, episode.answer) == (structure, "right")
    assert verifier is None or episode.usage.calls == 1


async def test_a_debate_in_prose_changes_nothing_by_itself(evolve):
    numbers = count()

    async def essayist(task, briefing):
        return (
            "muddle"
            if briefing.notes
            else f"This is one of many ways to put the very same long thought, no. {next(numbers)}."
        )

    evo = evolve({"a": essayist}, repeatable=True, **options("evochamber", plugins=[Always("debate")]))
    assert (await evo.solve("Explain it")).answer.endswith("no. 0.")


@pytest.mark.parametrize(("judge", "rounds"), [({"score": 1}, 1), ("Fine, I suppose.", 1), ({"score": 0.5}, 3)])
async def test_equal_scores_keep_the_first_answer_and_end_the_rounds(evolve, judge, rounds):
    policy = Policy(extends="tacomas", budget={"extra_calls": None})
    episode = await evolve({"a": right_alone}, repeatable=True, **options(policy, {"Judge one": judge})).solve("Add it")
    assert (episode.answer, len(episode.data["tacomas"])) == ("right", rounds)


@both
async def test_members_are_sampled_until_one_passes(evolve, policy):
    evo = evolve({"a": greedy(passes_on=4)}, repeatable=True, **options(policy, verifier=is_right))
    episode = await evo.solve("Add it up")
    assert (episode.answer, episode.chosen) == ("right", len(episode.runs) - 1)


@pytest.mark.parametrize(("policy", "most"), [("evochamber", 6), ("tacomas", 12)])
async def test_the_budget_holds_from_the_first_task_when_nothing_passes(evolve, policy, most):
    evo = evolve({"a": Clerk("wrong")}, repeatable=True, **options(policy, DOUBT, verifier=is_right))
    for tasks in range(1, 5):
        await evo.solve(f"Add up invoice {tasks}", type="t")
        await evo.settle()
        assert 0.6 * most * tasks <= sum(one.calls for one in evo.usage().values()) <= most * tasks


async def test_tacomas_passes_on_the_reason_and_runs_both_loops_in_twelve_calls(evolve):
    seen = []

    def node(task, briefing):
        seen.append(briefing.system())
        return "wrong"

    rules = DOUBT | {"organised": {"disconnect": [["calculator", "verifier"]]}}
    evo = evolve({"a": node}, repeatable=True, **options("tacomas", rules, verifier=is_right))
    episode = await evo.solve("Add it up")
    assert [one.step for one in episode.runs[:4]] == ["reflector", "calculator", "verifier", "reflector"]
    assert (seen[0], "The total is off" in seen[2], "Try harder" in "".join(seen[4:])) == ("", True, True)
    assert not any("The total is off" in one for one in seen[3:])  # reading a failure has come to nothing
    story = " ".join(evo.explain(episode.id).why)
    assert "The controller then chose to disconnect calculator -> verifier" in story
    assert "the score has stopped rising" in story


async def test_a_judge_and_controller_that_mend_nothing_are_asked_less_and_less(evolve):
    evo = evolve({"a": Clerk("wrong")}, repeatable=True, **(own := options("tacomas", DOUBT, verifier=is_right)))
    asked = []
    for number in range(8):
        before = len(own["model"].calls)
        await evo.solve(f"Add up invoice {number}")
        asked.append(len(own["model"].calls) > before)
    assert [at for at, one in enumerate(asked) if one] == [0, 2, 6]


@both
async def test_after_a_failed_check_members_of_one_agent_take_other_approaches(evolve, policy):
    def wordy(task, briefing):
        return "right" if "simplest" in briefing.system() else "wrong"

    evo = evolve({"a": wordy}, repeatable=True, **options(policy, verifier=is_right))
    assert (await evo.solve("Add it up")).answer == "right"


async def test_a_scout_tries_without_the_examples_that_led_to_a_failure(evolve):
    evo = evolve({"a": Clerk("right")}, repeatable=True, **options("evochamber", verifier=is_right))
    evo.add_examples([("Add up the bill", "wrong")])
    assert [one.answer for one in (await evo.solve("Add up a bill")).runs] == ["wrong", "wrong", "right"]


class Shop:
    def __init__(self):
        self.refunds = []

    def refund(self, order: str) -> str:
        self.refunds.append(order)
        return "paid"

    def clerk(self, closing=lambda messages: "Done."):
        def reply(messages):
            paid = any(isinstance(one, FunctionExecutionResultMessage) for one in messages)
            return closing(messages) if paid else call("refund", order="7")

        return agent("clerk", reply, tools=[self.refund], max_tool_iterations=2)


def worked_on_steps(evolution):
    (episode,) = evolution.episodes()
    assert evolution.events("failure") == []
    assert episode.usage.calls > episode.runs[0].usage.calls
    return {entry["seat"].rpartition("/")[2] for entry in episode.data[DataKey.STEPS] if entry["settled"]}


@both
async def test_it_runs_on_an_agent_with_tools_and_each_tool_runs_once(policy):
    shop = Shop()
    clerk = coevo_autogen.coevolve(shop.clerk(), **options(policy, DOUBT))
    result = await clerk.run(task="Refund order 7")
    assert (result.messages[-1].content, shop.refunds, worked_on_steps(clerk.evolution)) == ("Done.", ["7"], {"clerk"})


async def test_max_calls_holds_over_all_the_steps_of_a_task():
    shop = Shop()
    policy = Policy(extends="tacomas", budget={"extra_calls": None}, settings={"tacomas": {"max_calls": 14}})
    clerk = coevo_autogen.coevolve(shop.clerk(), **options(policy, DOUBT))
    await clerk.run(task="Refund order 7")
    (episode,) = clerk.evolution.episodes()
    assert 7 < episode.usage.calls <= 14 + 1  # the agent still makes its own last call
    story = " ".join(clerk.evolution.explain(episode.id).why)
    assert ("clerk, step 1: Round 1" in story, "clerk, step 2: Round 1" in story) == (True, True)


@both
async def test_a_tool_agents_last_step_is_tried_again_until_it_passes(policy):
    shop, replies = Shop(), iter(["wrong", "right"])
    own = options(policy, {"Judge one": {"score": 1}}, verifier=is_right)
    clerk = coevo_autogen.coevolve(shop.clerk(lambda messages: next(replies, "right")), **own)
    assert ((await clerk.run(task="Refund order 7")).messages[-1].content, shop.refunds) == ("right", ["7"])


async def test_no_pass_cuts_short_a_leader_that_wants_to_act():
    shop, replies = Shop(), iter([call("refund", order="7"), "right", call("refund", order="7")])
    clerk = agent("clerk", lambda messages: next(replies, "right"), tools=[shop.refund], max_tool_iterations=2)
    await coevo_autogen.coevolve(clerk, **options("evochamber", verifier=is_right)).run(task="Refund order 7")
    assert shop.refunds == ["7"]


@both
async def test_it_runs_on_an_autogen_team(policy):
    shop = Shop()
    own = RoundRobinGroupChat([shop.clerk(), agent("writer", "Your refund is on its way.")], max_turns=2)
    team = coevo_autogen.coevolve(own, **options(policy, {"Judge one": {"score": 1}}))
    result = await team.run(task="Refund order 7")
    assert (result.messages[-1].content, shop.refunds) == ("Your refund is on its way.", ["7"])
    assert worked_on_steps(team.evolution) == {"clerk", "writer"}


@both
def test_it_runs_on_a_dspy_program_whose_own_code_runs_once(policy):
    sent = []

    class Mailing(TwoStep):
        def forward(self, question):
            sent.append(question)
            return super().forward(question)

    program = coevo_dspy.coevolve(Mailing(), **options(policy, {"Judge one": {"score": 1}}))
    with dspy.context(lm=scripted(lambda request: dict.fromkeys(wanted(request), "right"))):
        assert (program(question="sum").answer, sent) == ("right", ["sum"])
    assert worked_on_steps(program.evolution) == {"classify", "respond.predict"}


async def test_a_node_with_tools_runs_once_and_later_rounds_read_what_it_said():
    shop, writer = Shop(), agent("writer", "Sent.", description="Writes the reply.")
    policy = Policy(extends="tacomas", budget={"extra_calls": None})
    pool = coevo_autogen.coevolve([shop.clerk(), writer], **options(policy, DOUBT))
    await pool.run(task="Refund order 7")
    assert (shop.refunds, ["Done." in one[0].content for one in client(writer).prompts]) == (["7"], [True] * 3)


@both
async def test_a_function_that_may_act_answers_alone_and_status_says_why(evolve, policy):
    evo = evolve({"a": Clerk()}, **options(policy))
    assert (await evo.solve("Add it up")).usage.calls == 1
    assert any("repeatable=True" in one for one in evo.status().warnings)


@both
async def test_rules_examples_scopes_and_rollback_hold(evolve, policy):
    seen = []

    def node(task, briefing):
        seen.append(briefing)
        return "wrong"

    evo = evolve({"a": node}, repeatable=True, **options(policy, DOUBT))
    await evo.solve("Hello")
    before = evo.events()[-1].number
    await teach(evo, "Add up Acme's invoice", scope="acme", expected="42", rule=RULE)

    async def shown(scope):
        seen.clear()
        await evo.solve("Add up the invoice", type="t", scope=scope)
        return {RULE in one.system() for one in seen}, [one.answer for one in seen[0].examples]

    assert (await shown("acme"), await shown("bolt")) == (({True}, ["42"]), ({False}, []))
    evo.rollback(before)
    assert await shown("acme") == ({False}, [])


def dreaming(lesson):
    rules = dict.fromkeys(["That answer was yours", "what separates", "Propose one concrete"], lesson)
    return rules | {"Criticise them": {"keep": [1]}, "survived a debate": {"insights": [{"text": lesson}]}}


def pupil(task, briefing):
    """It needs the rule for an invoice, and any lesson muddles it on a letter."""
    if "letter" in task.text:
        return "wrong" if briefing.lessons else "right"
    return "right" if "euros" in briefing.system() or "easy" in task.text else "wrong"


async def chamber(evolve, lesson, earlier):
    """The pupil has done well on other tasks, so it leads, and fails."""
    agents = {"pupil": pupil, "teacher": lambda task, briefing: "right" if "invoice" in task.text else "wrong"}
    policy = Policy(extends="evochamber", profiles=2, without=["leadlearn"])
    evo = evolve(agents, repeatable=True, **options(policy, dreaming(lesson), verifier=is_right))
    for text in (*[earlier] * 5, "Add up the invoice"):
        episode = await evo.solve(text, type="t")
        await evo.settle()
    return evo, episode


@pytest.mark.parametrize(
    ("lesson", "earlier", "kept"),
    [(RULE, "An easy one", True), ("Wear a green hat.", "An easy one", False), (RULE, "Write a letter", False)],
)
async def test_a_lesson_is_kept_if_it_mends_its_task_and_spoils_no_other(evolve, lesson, earlier, kept):
    evo, _ = await chamber(evolve, lesson, earlier)
    assert evo.events("verdict")[-1].data["outcome"] == ("accept" if kept else "reject")
    assert [one.text for one in evo.insights("lesson")] == [lesson] * kept


async def test_the_story_says_who_was_chosen_and_what_was_passed(evolve, tmp_path):
    evo, episode = await chamber(evolve, RULE, "An easy one")
    write_report(evo, tmp_path / "report.html")
    for story in (" ".join(evo.explain(episode.id).why), (tmp_path / "report.html").read_text()):
        assert "pupil#1 as the anchor, teacher#1 as the complement" in story
        assert "The answer came from run 1, by teacher#1" in story
        assert "teacher#1 passed a lesson to pupil#1" in story


async def test_the_story_says_who_disagreed(evolve):
    agents = {"x": Clerk("yes"), "y": Clerk("no"), "z": Clerk("yes")}
    evo = evolve(agents, repeatable=True, **options("evochamber"))
    assert any(one.startswith("y#1 disagreed") for one in evo.explain((await evo.solve("Well?")).id).why)


async def test_with_nothing_to_contrast_no_model_writes_and_the_leader_is_soon_not_asked(evolve):
    evo = evolve({"a": Clerk()}, repeatable=True, **(own := options("evochamber", dreaming(RULE))))
    for number in range(8):
        await teach(evo, f"Add up invoice {number}", score=0)
    asked = [one[-1]["content"] for one in own["model"].calls]
    assert (sum("Choose how the team" in one for one in asked), any("was yours" in one for one in asked)) == (5, False)
    assert reasons(evo, "failure") == []


async def test_a_member_that_mended_its_own_answer_writes_a_lesson_that_is_tested(evolve):
    def learner(task, briefing):
        return "right" if briefing.lessons or briefing.notes or task.text == "Hello" else "wrong"

    own = options("evochamber", {"Write two lessons": {"type_lesson": RULE}}, verifier=is_right)
    evo = evolve({"a": learner}, repeatable=True, plugins=[Always("generator-critic")], **own)
    for text in ("Hello", "Add up the invoice"):
        await evo.solve(text, type="t")
        await evo.settle()
    assert [(one.text, one.status, len(one.holders)) for one in evo.insights("lesson")] == [(RULE, "proven", 1)]


@pytest.mark.parametrize("structure", STRUCTURES)
async def test_samples_never_outvote_an_answer_that_nothing_has_faulted(evolve, structure):
    def noisy(task, briefing):
        return "wrong" if briefing.temperature else "right"

    evo = evolve({"a": noisy}, repeatable=True, **options("evochamber", plugins=[Always(structure)]))
    episode = await evo.solve("Add these up")
    assert (episode.structure, episode.answer) == (structure, "right")
