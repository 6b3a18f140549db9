"""A person's rule is word for word, in force at once, and never missing from a prompt."""

import asyncio

import pytest

from coevo_plugins import Briefing, FeedbackError, Policy, SetupError, Task, UpdateInsight, hookimpl
from coevo_plugins.testing import ScriptedModel, bag_of_words
from support import Changes, Clerk, lesson, teach
from tool_support import Chain

OLD, NEW, MINE = "Refunds over 200 go to a manager.", "Refunds over 500 go to a manager.", "Never give out codes."


async def shown(evo, clerk, **tags):
    await evo.solve("something else", **tags)
    return [one.text for one in clerk.briefing.lessons]


@pytest.mark.parametrize("given", [{}, {"score": 1}, {"expected": "no idea"}, {"by": "staff", "score": 0}])
@pytest.mark.parametrize("policy", ["adaptive", "frugal", Policy(name="bare")])
async def test_it_is_in_the_very_next_prompt_with_no_learning(evolve, given, policy):
    evo, rule = evolve({"a": (clerk := Clerk())}, embedder=bag_of_words, policy=policy), "Answer no.\n  - Always."
    await evo.feedback(await evo.solve("Is it free?"), rule=rule, **given)
    await evo.solve("Something else")
    assert clerk.briefing.system().endswith(f"the earlier one wins:\n1. {rule}")


async def test_the_baseline_policy_shows_none(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, policy="none")
    await teach(evo, "task", rule=OLD)
    assert (await shown(evo, clerk, type="t"), len(evo.insights())) == ([], 1)


async def test_it_can_be_given_while_its_task_is_running(coevo_engine):
    async def slow(task, briefing):
        if task.key:
            await evo.feedback(key=task.key, rule=OLD)
            return (await evo.solve("meanwhile")).answer
        return briefing.system()

    evo = coevo_engine(slow)
    assert OLD in (await evo.solve("task", key="k")).answer


async def test_the_operators_come_first_then_staffs_newest_first_then_a_models(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, plugins=[Changes(lesson("A model wrote this.", "a"))])
    evo.add_insight(MINE)
    for rule in (OLD, NEW):
        await teach(evo, "task", type=None, rule=rule)
    assert await shown(evo, clerk) == [MINE, NEW, OLD, "A model wrote this."]
    await teach(evo, "task", type=None, rule=OLD)
    assert (await shown(evo, clerk))[1:3] == [OLD, NEW]


async def test_an_order_that_a_person_set_holds_against_repeats_and_ranks(coevo_engine, tmp_path):
    evo = coevo_engine({"a": (clerk := Clerk())})
    evo.add_insight(MINE)
    for rule in (OLD, NEW, "Sign it."):
        await teach(evo, "task", type=None, rule=rule)
    evo.save_rules(path := tmp_path / "rules.md")
    lines = path.read_text().splitlines()
    at = next(at for at, line in enumerate(lines) if MINE in line)
    lines[at], lines[at + 1] = lines[at + 1], lines[at]
    path.write_text("\n".join(lines))
    evo.load_rules(path)
    await teach(evo, "task", type=None, rule=OLD)
    assert await shown(evo, clerk) == ["Sign it.", MINE, NEW, OLD]


@pytest.mark.parametrize("how", ["id", "text", "loose text", "record"])
async def test_replaces_names_the_old_rule_which_returns_if_the_new_is_withdrawn(coevo_engine, how):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "task", type=None, rule=OLD)
    (old,) = evo.insights()
    name = {"id": old.id, "text": OLD, "loose text": f" {OLD.upper()}", "record": old}[how]
    episode = await teach(evo, "task", type=None, rule=NEW, replaces=name)
    await evo.feedback(episode, rule=NEW, replaces=name)  # a client that tries again
    assert await shown(evo, clerk) == [NEW]
    await evo.withdraw_feedback(episode)
    assert await shown(evo, clerk) == [OLD]


@pytest.mark.parametrize("narrow", [{"scope": "ann"}, {"type": "billing"}])
async def test_a_narrower_rule_replaces_a_wider_one_only_where_it_applies(coevo_engine, narrow):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "task", type=None, rule=OLD)
    await teach(evo, "task", **{"type": None, **narrow}, rule=NEW, replaces=OLD)
    assert (await shown(evo, clerk, **narrow), await shown(evo, clerk, scope="bob", type="login")) == ([NEW], [OLD])


async def test_another_scopes_rule_cannot_be_named(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await teach(evo, "task", scope="ann", rule=OLD)
    with pytest.raises(FeedbackError, match="neither the id nor the text"):
        await teach(evo, "task", scope="bob", rule=NEW, replaces=evo.insights()[0].id, share=True)
    assert [one.text for one in evo.insights()] == [OLD]


async def test_the_operator_replaces_any_rule(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    await teach(evo, "task", type=None, rule=OLD)
    evo.add_insight(NEW, replaces=OLD)
    assert await shown(evo, clerk) == [NEW]


@pytest.mark.parametrize("pair", [("Receipt: refund in cash.", "No receipt: refund in cash."), (OLD, NEW)])
async def test_no_wording_and_no_model_retires_one(coevo_engine, pair):
    evo = coevo_engine({"a": Clerk()}, model=(model := ScriptedModel(default={"replaces": True, "repeats": 1})))
    for rule in pair:
        await teach(evo, "task", score=0, rule=rule)
    assert ([one.text for one in evo.insights("lesson")], model.calls) == (list(pair), [])


async def test_a_plugin_can_only_propose_that_one_goes(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())}, plugins=[changes := Changes()])
    await teach(evo, "task", type=None, rule=OLD)
    (rule,) = evo.insights()
    changes.pending = [
        UpdateInsight(insight=rule.id, status="retired", reason="test"),
        lesson(NEW, "a", replaces=(rule.id,)),
    ]
    await teach(evo, "task", score=0)
    assert await shown(evo, clerk) == [OLD]
    evo.approve_insight(evo.status().pending[0].id)
    assert await shown(evo, clerk) == [NEW]


@pytest.mark.slow
async def test_hundreds_are_all_shown_and_one_past_the_limit_is_refused(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    evo.add_insight(MINE)
    episode, rules = await evo.solve("task"), [f"Send parcel {n:03} to its depot. " * 5 for n in range(210)]
    for rule in rules:
        await evo.feedback(episode, rule=rule)
    assert await shown(evo, clerk) == [MINE, *(rule.strip() for rule in reversed(rules))]
    with pytest.raises(FeedbackError, match="limit is 32,000"):
        await evo.feedback(episode, score=1, rule="x" * 1000)
    with pytest.raises(SetupError, match="limit is 32,000"):
        evo.add_insight("x" * 1000, scope="ann")
    assert evo.episode(episode.id).score is None
    await evo.feedback(episode, rule="x" * 800, replaces=rules[0])


async def test_each_scope_has_the_whole_limit(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    for scope in ("ann", "bob"):
        evo.add_insight("x" * 30_000, scope=scope)
    with pytest.raises(SetupError, match="33,000 characters"):
        evo.add_insight("y" * 3000)


class Blanks:
    @hookimpl(trylast=True)
    def coevo_brief(self):
        return Briefing()


class Raises:
    @hookimpl
    def coevo_rank_insights(self):
        raise RuntimeError("on purpose")


class RunsBare:
    @hookimpl
    def coevo_register_structures(self):
        return {"bare": lambda ctx, task, team: ctx.run(team[0], task, Briefing())}

    @hookimpl
    def coevo_choose_structure(self):
        return "bare"


@pytest.mark.parametrize("fault", ["embedder", "store", "holdout", "long task", Blanks(), Raises(), RunsBare()])
async def test_nothing_that_goes_wrong_leaves_one_out(coevo_engine, monkeypatch, fault):
    down = asyncio.Event()

    def embedder(texts):
        if down.is_set() and fault == "embedder":
            raise ConnectionError("down")
        return bag_of_words(texts)

    policy = Policy(extends="adaptive", settings={"proof": {"holdout": 0.5}} if fault == "holdout" else {})
    options = {"plugins": [] if isinstance(fault, str) else [fault], "embedder": embedder, "policy": policy}
    evo = coevo_engine({"a": (clerk := Clerk())}, may_fail=True, repeatable=True, **options)
    evo.add_insight(MINE)
    await teach(evo, "task", type=None, expected="answer", rule=OLD)
    down.set()
    if fault == "store":
        monkeypatch.setattr(evo._core.knowledge, "catch_up", lambda tx: 1 / 0)
    for number in range(6):
        await evo.solve(f"task {number}" * (200_000 if fault == "long task" else 1))
        assert [one.text for one in clerk.briefing.lessons] == [MINE, OLD]
    monkeypatch.undo()


async def test_it_reaches_every_seat_and_agents_added_later_but_no_other_team(coevo_engine):
    evo, other, late = coevo_engine(Chain("nobody")), Clerk(), Clerk()
    elsewhere = evo.bind({"payroll": other})
    await (await elsewhere.begin(Task(text="hello"))).solve()
    await teach(evo, "it is red", type=None, score=0, rule=OLD)
    await teach(evo, "it is red", type=None, score=0, rule=NEW, seat="clerk")
    evo.add_insight(MINE)
    for pool in (elsewhere, evo.bind({"newcomer": late})):
        await (await pool.begin(Task(text="hello"))).solve()
    assert [[one.text for one in clerk.briefing.lessons] for clerk in (other, late)] == [[MINE], [MINE, OLD]]
    books = {book.agent: [one.text for one in book.rules] for book in evo.rulebooks()}
    assert (books["shop/clerk"], books["shop/writer"], books["payroll"]) == ([MINE, NEW, OLD], [MINE, OLD], [MINE])


async def test_an_agent_that_joins_the_team_gets_the_teams_rules(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    await (await evo.bind({"b": (joiner := Clerk())}).begin(Task(text="hello"))).solve()
    await teach(evo, "task", type=None, rule=OLD)
    team = evo.bind({"a": Clerk(), "b": joiner})
    for _ in range(20):
        await (await team.begin(Task(text="hello"))).solve()
    assert {briefing.system() for _, briefing in joiner.seen[1:]} == {evo.rulebooks()[0].text}
