import pytest

from coevo_plugins import Policy, Reply, SetupError, ToolCall, Usage
from frugal_support import Labeller, label_of, teach

PRICES = {"small": 1, "large": 8}


def copying(task, briefing):
    """Right only once it has been shown an example of the topic, and never about logins."""
    return briefing.examples[-1].answer if briefing.examples and "login" not in task.text else "no idea"


def paid(agent):
    return lambda task, briefing: Reply(text=agent(task, briefing), usage=Usage(calls=1, prompt_tokens=100))


def pool(coevo_engine, small=None, large=None, prices=PRICES, **options):
    settings = {"cascade": {"audit": 0}, "proof": {"share": 0}}
    policy = Policy(extends="frugal", without=["recall", "codream"], prices=prices, settings=settings)
    agents = {"large": large or paid(Labeller()), "small": small or paid(copying)}
    return coevo_engine(agents, policy=policy, **{"repeatable": True, **options})


def ran(episodes):
    return [[run.attempts[0].agent for run in one.runs] for one in episodes]


@pytest.mark.slow
async def test_the_cheap_agent_learns_from_the_strong_one_and_passes_on_what_it_cant_do(coevo_engine):
    evo = pool(coevo_engine)
    episodes = await teach(evo, 60)
    assert all(one.answer == label_of(one.task.text) for one in episodes)
    assert ran(episodes[:3]) == [["small", "large"]] * 3
    assert ran(episodes[-3:]) == [["small"], ["small"], ["small", "large"]]
    saved, alone = evo.status().savings, ran(episodes).count(["small"])
    both = ran(episodes).count(["small", "large"])
    assert (saved.cheaper, saved.cheaper_errors, saved.calls) == (alone, (0, alone), -both)
    assert saved.share == pytest.approx((7 * alone - both) / (8 * 60))


@pytest.mark.slow
async def test_a_cheap_agent_that_is_never_right_is_seldom_tried(coevo_engine):
    episodes = await teach(pool(coevo_engine, lambda task, briefing: "no idea"), 60)
    assert all(one.answer == label_of(one.task.text) for one in episodes)
    assert ran(episodes[20:]).count(["large"]) > 20


async def test_a_cheap_agent_that_fails_is_passed_over(coevo_engine):
    def down(task, briefing):
        raise ConnectionError

    assert (await teach(pool(coevo_engine, down), 1))[0].answer == "desk_refund"


async def test_no_agent_runs_after_one_that_has_called_a_tool(coevo_engine):
    def acting(task, briefing):
        return Reply(text="", tool_calls=[ToolCall(name="refund")])

    assert ran(await teach(pool(coevo_engine, acting), 1, None)) == [["small"]]


@pytest.mark.slow
async def test_agents_that_may_run_only_once_are_chosen_beforehand(coevo_engine):
    able = ran(await teach(pool(coevo_engine, Labeller(), repeatable=False), 50))
    unable = ran(await teach(pool(coevo_engine, lambda task, briefing: "no idea", repeatable=False), 50))
    assert able[:5] == [["large"]] * 5
    assert {len(one) for one in able + unable} == {1}
    assert able[25:].count(["small"]) > 15
    assert unable[25:].count(["small"]) < 3


@pytest.mark.slow
async def test_without_feedback_no_cheap_answer_is_given_unless_agreement_will_do(coevo_engine):
    assert ["small"] not in ran(await teach(pool(coevo_engine), 60, None))
    evo = pool(coevo_engine, plugins=["agreement"])
    assert ran(await teach(evo, 60, None))[-3:] == [["small"], ["small"], ["small", "large"]]
    assert "not accuracy" in evo.status().warnings[0]


async def test_a_missing_price_is_named(coevo_engine):
    await teach(evo := pool(coevo_engine, prices={"large": 8, "smal": 1}), 1)
    assert evo.status().warnings == ["The cascade is off, since prices= lacks small."]


def test_a_bad_price_is_refused(coevo_engine, tmp_path):
    (path := tmp_path / "p.toml").write_text('extends = "frugal"\n[prices]\nsmall = -1')
    with pytest.raises(SetupError, match=r"prices\.small"):
        coevo_engine(Labeller(), policy=path)
