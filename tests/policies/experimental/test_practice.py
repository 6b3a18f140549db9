import json
from itertools import count
from statistics import fmean, pstdev

import dspy
import pytest
from autogen_agentchat.teams import RoundRobinGroupChat

import autogen_support
import coevo_autogen
import coevo_dspy
import dspy_support
from coevo_plugins import (
    AddProfile,
    Budget,
    FeedbackError,
    ModelError,
    Policy,
    RetireProfile,
    SetupError,
    Task,
    hookimpl,
)
from coevo_plugins.testing import ScriptedModel, bag_of_words
from support import Changes, Clerk, reasons, teach

SEED = Task(text="the seed", type="t")


def model(quality=10, answer=""):
    numbers = count(1)
    rules = {
        "Write one new": lambda messages: f"<question>task {next(numbers)}</question>{answer}",
        "Grade a practice": f"<score>{quality}</score>",
        'Answer: "right"': "<score>10</score>",
    }
    return ScriptedModel(rules, default="<score>1</score>")


def sometimes():
    """Right on its second try of every five."""
    tries = count()
    return lambda task, briefing: "right" if next(tries) % 5 == 1 else "wrong"


def rewards(evo, role):
    return [event.data["reward"] for event in evo.events("rewarded") if event.data["role"] == role]


@pytest.fixture
def practising(coevo_engine):
    def make(agent=None, **options):
        usual = {"policy": "mae", "model": model(), "repeatable": True}
        return coevo_engine({"a": agent or sometimes()}, **usual | options)

    return make


@pytest.mark.usefixtures("both_databases")
async def test_a_round_has_the_papers_rewards_and_teaches_the_solver(practising):
    evo = practising()
    done = await evo.practice([SEED], rounds=1, calls=12)
    assert (done.rounds, done.tasks, done.usage.calls, done.stopped) == (1, 1, 9, None)
    assert rewards(evo, "proposer") == [pytest.approx((1 + 0.8 + 1) / 3)]
    assert (rewards(evo, "solver"), rewards(evo, "judge")) == ([0.5, 1, 0.5, 0.5, 0.5], [1, 1, 1])
    assert [(one.text, one.answer, one.origin.judge) for one in evo.insights("example")] == [("task 1", "right", "mae")]
    skills = {skill.profile: (skill.real, skill.judged_count) for skill in evo.skills()}
    assert skills == {"a#1": ((0, 0), 1), "role:judge#1": ((0, 0), 3), "role:proposer#1": ((0, 0), 1)}
    status = evo.status()
    assert (status.tasks, status.rated, status.judged, status.practiced, status.gain.controls) == (0, 0, 0, 1, 0)
    (kept,) = evo.episodes(practice=True)
    assert ("practice task" in evo.explain(kept).why[0], evo.episodes()) == (True, [])
    with pytest.raises(FeedbackError, match="is practice"):
        await evo.feedback(kept, score=1)
    assert (await evo.solve("task 1", type="t")).team[0].profile == "a#1"


@pytest.mark.parametrize(
    ("rules", "reward"),
    [
        ({"Grade a practice": "<score>7</score>"}, (2 / 3 + 1) / 3),
        ({"Write one new": " "}, 0),
        ({"Write one new": "<question>a</question><question>b</question>", "Grade a practice": "1"}, 0.5 / 3),
    ],
)
async def test_a_task_that_fails_the_filter_is_never_answered(practising, rules, reward):
    (scripted := model()).rules.update(rules)
    evo = practising(clerk := Clerk(), model=scripted)
    assert (await evo.practice([SEED], rounds=1, calls=12)).tasks == 0
    assert (clerk.seen, evo.episodes(practice=True), rewards(evo, "proposer")) == ([], [], [pytest.approx(reward)])


async def test_the_proposer_and_the_judge_are_shown_what_they_did_well(practising):
    (scripted := model()).default = "no idea"  # the judge slips on wrong answers
    await practising(model=scripted).practice([SEED], rounds=2, calls=24)
    for start, shown in (("Write one", 'earned much: "task 1"'), ("Grade a practice", "a reply of yours")):
        assert [shown in call[0]["content"] for call in scripted.calls if call[0]["content"].startswith(start)] == [
            False,
            True,
        ]


@pytest.mark.slow
async def test_practice_keeps_to_the_budget_or_to_what_it_is_granted(practising):
    evo = practising()
    assert "budget" in (await evo.practice([SEED])).stopped
    done = await evo.practice([SEED], calls=30)
    assert (done.rounds, done.usage.calls, evo.usage()["learning"].calls) == (3, 27, 27)
    for number in range(24):  # which earn twelve calls, whatever was granted
        await evo.solve(f"live {number}", type="t")
    assert (await evo.practice()).rounds == 1
    capped = practising(policy=Policy(extends="mae", budget=Budget(daily_tokens=10)))
    assert ("daily_tokens" in (await capped.practice([SEED], calls=100)).stopped, capped.usage()["learning"].calls) == (
        True,
        1,
    )


@pytest.mark.slow
async def test_practice_is_rolled_back_and_forgotten_with_the_task_that_it_came_from(practising, tmp_path):
    (scripted := model()).rules["Write one new"] = lambda messages: f"<question>zebra {len(scripted.calls)}</question>"
    evo = practising(model=scripted, store=tmp_path / "s.db")
    await evo.solve("a customer's words", type="t", scope="ann")
    past = await evo.solve("zebra", type="t")
    evo.checkpoint("before")
    await evo.practice(rounds=3, calls=100)
    assert (len(evo.insights("example")), "customer" in str(scripted.calls)) == (3, False)
    evo.rollback("before")
    assert (evo.insights(), evo.skills()) == ([], [])
    evo.forget(past)
    assert not any(b"zebra" in path.read_bytes() for path in tmp_path.iterdir())
    assert evo.export_trajectories(tmp_path / "t.jsonl") == 0


async def test_a_round_that_a_rollback_overtakes_commits_nothing(practising):
    (scripted := model()).rules["Grade a practice"] = lambda messages: evo.rollback("start") and "<score>10</score>"
    evo = practising(model=scripted)
    evo.checkpoint("start")
    assert ((await evo.practice([SEED], rounds=1, calls=12)).tasks, evo.insights(), evo.status().practiced) == (
        0,
        [],
        0,
    )


async def test_what_practice_stores_is_redacted(practising, tmp_path):
    @hookimpl
    def coevo_redact(text):
        return text.replace("wrong", "[hidden]").replace("seed", "[hidden]")

    evo = practising(plugins=[coevo_redact], policy=Policy(extends="mae", without=["codream"]))
    await evo.practice([SEED], rounds=1, calls=12)
    evo.export_store(tmp_path / "all.json")
    assert [word in (tmp_path / "all.json").read_text() for word in ("[hidden]", "wrong", "seed")] == [
        True,
        False,
        False,
    ]


@pytest.mark.slow
async def test_mistakes_and_outages_are_named(practising):
    with pytest.raises(SetupError, match="sets practice"):
        await practising(policy="adaptive").practice([SEED])
    with pytest.raises(SetupError, match="repeatable=True"):
        await practising(policy="adaptive", plugins=["mae"], repeatable=None).practice([SEED])
    with pytest.raises(SetupError, match="scope"):
        await practising().practice([Task(text="x", scope="ann")])
    assert "no seed" in (await practising().practice(calls=12)).stopped
    (scripted := model()).rules["Grade a practice"] = ConnectionError("down")
    with pytest.raises(ModelError, match="down"):
        await (evo := practising(model=scripted)).practice([SEED], calls=12)
    assert (evo.usage()["learning"].calls, evo.skills()) == (1, [])
    evo.freeze()
    with pytest.raises(SetupError, match="frozen"):
        await evo.practice([SEED])


async def test_trajectories_have_advantages_within_each_role(practising, tmp_path):
    evo = practising()
    await evo.practice(["an untyped seed"], rounds=2, calls=24)
    evo.export_trajectories(tmp_path / "t.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    solver = [row for row in rows if row["role"] == "solver"]
    advantages = [row["advantage"] for row in solver]
    assert (fmean(advantages), pstdev(advantages), advantages[1]) == pytest.approx((0, 1, 2))
    assert [message["content"] for message in solver[6]["prompt"][-3:]] == ["task 1", "right", "task 2"]
    assert solver[6]["completion"] == [{"role": "assistant", "content": "right"}]
    assert {row["advantage"] for row in rows if row["role"] == "judge"} == {0}


@pytest.mark.parametrize(
    ("answer", "retired_knows", "reward"), [("right", False, 1), ("", True, 0.75), ("wrong", False, 0)]
)
async def test_the_challenger_earns_only_for_a_valid_task_that_the_pool_fails(
    practising, answer, retired_knows, reward
):
    def agent(task, briefing):
        return "right" if briefing.persona and retired_knows else "wrong"

    past = Changes(AddProfile(agent="a", persona="Old.", reason="r"), RetireProfile(profile="a#2", reason="r"))
    evo = practising(agent, policy="challenger", model=model(answer=f"<answer>{answer}</answer>"), plugins=[past])
    await teach(evo, "live", score=0)
    await evo.practice([SEED], rounds=1, calls=20)
    assert rewards(evo, "challenger") == [reward]
    assert [one.answer for one in evo.insights("example")] == ["right"] * bool(reward)


@pytest.mark.slow
async def test_the_curriculum_goes_where_scores_are_rising(practising):
    policy = Policy(extends="curriculum", without=["examples", "codream"], settings={"mae": {"agreement": 0}})
    evo = practising(policy=policy, model=model(quality=1))
    for number in range(12):
        for type, score in (("mastered", 1), ("hopeless", 0), ("rising", number >= 6)):
            await teach(evo, "task", type=type, score=score)
    await evo.practice(rounds=20, calls=1000)
    assert (
        sum(event.data["type"] == "rising" for event in evo.events("rewarded") if event.data["role"] == "proposer")
        >= 13
    )


@pytest.mark.slow
async def test_the_curriculum_goes_where_practice_yields_corrections(practising):
    learnable, scripted = sometimes(), model()
    evo = practising(
        lambda task, briefing: learnable(task, briefing) if task.type == "learnable" else "wrong",
        policy=Policy(extends="curriculum", without=["examples", "codream"], settings={"curriculum": {"explore": 0}}),
        model=scripted,
    )
    await evo.practice([Task(text="seed", type=type) for type in ("hopeless", "learnable")], rounds=12, calls=1000)
    assert [episode.task.type for episode in evo.episodes(practice=True)].count("learnable") >= 9


def sums(rng, size):
    return f"size {size}", "right"


@pytest.mark.parametrize("knob", [(1, 20), (20, 1)])
@pytest.mark.slow
async def test_the_world_settles_at_the_edge_of_ability(practising, knob):
    def agent(task, briefing):
        return "right" if (int(task.text.split()[1]) <= 10) == (knob[0] == 1) else "wrong"

    settings = {"world": {"generator": sums, "knobs": {"size": knob}}}
    evo = practising(agent, policy=Policy(extends="world", settings=settings), model=None)
    await evo.practice(rounds=24, calls=24)
    late = evo.episodes(16, practice=True)
    assert all(7 <= episode.data["world"][0]["size"] <= 14 for episode in late)
    assert (0.35 < fmean(episode.score for episode in late) < 0.65, evo.gain().controls) == (True, 0)
    assert rewards(evo, "solver")[-16:] == [episode.score for episode in late]


def test_a_worlds_generator_can_be_named(practising):
    assert practising(policy=Policy(extends="world", settings={"world": {"generator": "os:getcwd"}})).policy
    with pytest.raises(SetupError, match="generator"):
        practising(policy=Policy(extends="world", settings={"world": {"generator": "os:nothing"}}))
    with pytest.raises(SetupError, match="needs its setting generator"):
        practising(policy="world")


@pytest.mark.parametrize("sound", [True, False])
async def test_practice_needs_a_judge_that_agrees_with_real_feedback(practising, sound):
    evo = practising(Clerk("right"), policy=Policy(extends="mae", without=["codream"]), model=(scripted := model()))
    for number in range(10):
        await teach(evo, f"live {number}", score=sound)
    done = await evo.practice([SEED], rounds=2, calls=100)
    assert (done.tasks, "0 of 10" in (done.stopped or "")) == (2 * sound, not sound)
    assert sum('Task: "live' in call[0]["content"] for call in scripted.calls) == 10


OPTIONS = {"store": ":memory:", "embedder": bag_of_words, "learning": "manual", "repeatable": True}


async def test_a_program_with_several_inputs_keeps_the_seeds_other_ones_and_the_judge_sees_them():
    signature, scripted = dspy.Signature("context, question -> answer", "Reply in digits."), model()
    with dspy.context(lm=dspy_support.scripted(dspy_support.parrot)):
        program = coevo_dspy.coevolve(dspy.Predict(signature), policy="mae", model=scripted, **OPTIONS)
        async with program.evolution as evo:
            with pytest.raises(ModelError, match="takes context, question, and this task is only a text"):
                await evo.practice(["a bare seed"], rounds=1, calls=20)
            program(context="The handbook.", question="What does it say?")
            scripted.calls.clear()
            await evo.practice(rounds=1, calls=20)
            (episode,) = evo.episodes(practice=True)
    assert episode.attempts[0].input == {"context": "The handbook.", "question": "task 2"}
    assert [all(w in call[0]["content"] for w in ("handbook", "in digits")) for call in scripted.calls] == [True] * 3


async def test_a_teams_trajectory_is_that_of_the_seat_that_answered_and_its_cost_is_foreseen(tmp_path):
    seats = [autogen_support.agent(name, f"said by {name}") for name in ("tester", "writer")]
    team = coevo_autogen.coevolve(RoundRobinGroupChat(seats, max_turns=2), policy="mae", model=model(), **OPTIONS)
    async with team.evolution as evo:
        done = await evo.practice([SEED], calls=12)
        assert (done.usage.calls, "about 17" in done.stopped) == (0, True)
        await evo.practice([SEED], rounds=1, calls=17)
        evo.export_trajectories(tmp_path / "t.jsonl")
    row = next(
        row for row in map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()) if row["role"] == "solver"
    )
    assert (row["profile"], row["completion"][0]["content"]) == ("writer#1", "said by writer")
    assert "said by tester" in row["prompt"][-1]["content"]


@pytest.mark.parametrize("framework", ["autogen", "dspy"])
async def test_every_policy_here_works_on_a_wrapped_agent(framework):
    plugins = ["rqgm", "solvita", "meta", "curriculum", "challenger"]
    policy = Policy(extends="adaptive", plugins=plugins, settings={"rqgm": {"share": 1}})
    options = {"store": ":memory:", "embedder": bag_of_words, "learning": "manual", "policy": policy}
    options["model"] = model(answer="<answer>right</answer>")
    with dspy.context(lm=dspy_support.scripted(dspy_support.parrot)):
        if framework == "autogen":
            wrapped = coevo_autogen.coevolve(autogen_support.agent("a", autogen_support.parrot), **options)
        else:
            wrapped = coevo_dspy.coevolve(dspy.Predict("question -> answer"), **options)

        async def ask():
            if framework == "dspy":
                return wrapped(question="task 1").answer
            await wrapped.reset()
            return (await wrapped.run(task="task 1")).messages[-1].content

        async with wrapped.evolution as evo:
            assert await ask() == "no idea"
            await evo.settle()
            assert (evo.status().judged, (await evo.practice(rounds=1, calls=20)).tasks) == (1, 1)
            assert (await ask(), reasons(evo, "failure")) == ("right", [])


async def test_an_agent_at_a_temperature_of_0_is_sampled_after_its_usual_answer(practising):
    evo = practising(lambda task, briefing: "right" if briefing.temperature else "wrong")
    await evo.practice([SEED], rounds=1, calls=12)
    assert [(one.answer, one.expected) for one in evo.episodes(practice=True)] == [("wrong", "right")]


async def test_a_task_with_no_tags_is_judged_and_loses_only_the_format_reward(practising):
    evo = practising(model=ScriptedModel({"Write one new": "A bare task"}, default="<score>10</score>"))
    await evo.practice([SEED], rounds=1, calls=12)
    assert [one.task.text for one in evo.episodes(practice=True)] == ["A bare task"]
    assert rewards(evo, "proposer") == [pytest.approx(1 / 3)]
