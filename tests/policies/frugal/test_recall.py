import asyncio
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel

from coevo_plugins import Evolution, Policy, Reply, Usage, write_report
from coevo_plugins.policies.frugal.calibration import Calibration
from coevo_plugins.records.savings import shortcuts_taken
from coevo_plugins.testing import bag_of_words
from frugal_support import Labeller, frugal, label_of, teach, text_on


@pytest.fixture(scope="module")
def trained_store(tmp_path_factory):
    async def train():
        async with Evolution(Labeller(), store=store, policy=frugal(), embedder=bag_of_words, learning="manual") as evo:
            evo.checkpoint("new")
            assert not any(one.recalled for one in (await teach(evo, 36))[:20])

    store = tmp_path_factory.mktemp("trained") / "s.db"
    asyncio.run(train())
    return store


@pytest.fixture
def trained(coevo_engine, trained_store, tmp_path):
    shutil.copytree(trained_store.parent, tmp_path / "copy")
    return coevo_engine(agent := Labeller(), policy=frugal(), store=tmp_path / "copy" / "s.db"), agent


async def ask(evo, text=None, **tags):
    return await evo.solve(text or text_on("refund"), **{"type": "t", **tags})


@pytest.mark.slow
async def test_a_recalled_answer_needs_no_agent_earns_no_credit_and_says_what_it_is(trained):
    evo, agent = trained
    skills, episode = evo.skills(), await ask(evo)
    assert (episode.answer, episode.recalled, episode.usage, agent.asked) == ("desk_refund", True, Usage(), [])
    await evo.feedback(episode, score=1)
    await evo.settle()
    assert (evo.skills(), episode.attempts[0].insights) == (skills, ())
    assert "recalled from examples by the plugin 'recall'" in " ".join(evo.explain(episode.id).why)
    assert episode.task.text in [one.text for one in evo.insights("example")]


@pytest.mark.slow
async def test_unlike_tasks_follow_ups_and_tasks_with_tools_go_to_the_agent(trained):
    evo, _ = trained
    tool = {"type": "function", "function": {"name": "look_up"}}
    assert (await ask(evo, conversation="c")).recalled
    assert not (await ask(evo, conversation="c")).recalled
    assert not (await ask(evo, tools=[tool])).recalled
    assert not (await ask(evo, "weather in Oslo today")).recalled
    assert not (await ask(evo, type="other")).recalled
    assert not (await ask(evo, instructions="Translate this.")).recalled


@pytest.mark.parametrize("feedback", [{"expected": "desk_fraud"}, {"score": 0}])
async def test_an_answer_that_was_rated_wrong_is_not_recalled_for_that_task_again(trained, feedback):
    evo, _ = trained
    await evo.feedback(first := await ask(evo), **feedback)
    await evo.settle()
    assert (first.recalled, (await ask(evo, first.task.text)).recalled) == (True, False)
    assert (await ask(evo, text_on("parcel"))).recalled


async def test_rollback_and_a_persons_new_rule_stop_it_at_once(trained):
    evo, _ = trained
    evo.checkpoint("trained")
    evo.add_insight("Refunds now go to the finance desk.")
    assert not (await ask(evo)).recalled
    evo.rollback("trained")
    assert (await ask(evo)).recalled
    evo.rollback("new")
    assert not (await ask(evo)).recalled


@pytest.mark.slow
async def test_a_scopes_examples_are_recalled_for_it_alone_until_it_is_forgotten(coevo_engine):
    evo = coevo_engine(Labeller(), policy=frugal())
    await teach(evo, 36, scope="a")
    assert [(await ask(evo, scope=scope)).recalled for scope in ("a", "b", None)] == [True, False, False]
    evo.forget(scope="a")
    assert not (await ask(evo, scope="a")).recalled


@pytest.mark.slow
async def test_a_customers_false_ratings_switch_it_off_for_that_customer_only(trained):
    evo, _ = trained
    for scope in ("liar", "b"):
        await teach(evo, 18, scope=scope)
    await teach(evo, 12, lambda text: text, {"by": "customer"}, scope="liar")
    assert [(await ask(evo, scope=scope)).recalled for scope in ("liar", "b", None)] == [False, True, True]


@pytest.mark.slow
async def test_a_customers_invented_answer_is_never_recalled(coevo_engine):
    evo = coevo_engine(Labeller(), policy=frugal())
    episodes = await teach(evo, 45, lambda text: f"free {text.split()[0]}", {"by": "customer"}, scope="liar")
    assert not any(one.recalled for one in episodes)


@pytest.mark.slow
async def test_somebodys_details_are_never_recalled(coevo_engine):
    def address(text):
        return "ann@example.org" if "refund" in text else label_of(text)

    evo = coevo_engine(Labeller(address), policy=frugal())
    await teach(evo, 48, address)
    assert [(await ask(evo, text_on(topic))).recalled for topic in ("refund", "parcel")] == [False, True]


async def test_a_negation_goes_to_the_agent_and_leaves_recall_on(trained):
    evo, agent = trained
    agent.rule = lambda text: "keep"
    assert not any([(await ask(evo, f"nicht refund refund {text_on('refund')}")).recalled for _ in range(12)])
    await evo.settle()
    assert (await ask(evo)).recalled


async def test_a_staff_comment_stops_it_for_close_tasks(trained):
    evo, _ = trained
    await evo.feedback(await ask(evo), comment="Finance takes these from Monday.", by="staff")
    await evo.settle()
    assert [(await ask(evo, text_on(topic))).recalled for topic in ("refund", "parcel")] == [False, True]


@pytest.mark.slow
async def test_it_outlasts_a_restart_but_not_another_prompt(coevo_engine, tmp_path):
    def deployed(prompt):
        settings = {"prompt": prompt}

        def clerk(task, briefing):
            return "finance" if "finance" in settings["prompt"] and "refund" in task.text else label_of(task.text)

        return coevo_engine(clerk, policy=frugal(), store=tmp_path / "s.db")

    await teach(deployed("Route it."), 36)
    assert (await ask(deployed("Route it."))).recalled
    evo = deployed("Refunds go to finance.")
    for _ in range(30):  # the other answers pass their test again
        await evo.feedback(await ask(evo, text := text_on("parcel")), expected=label_of(text))
        await evo.settle()
    assert ((await ask(evo, text_on("parcel"))).recalled, (await ask(evo)).answer) == (True, "finance")


@pytest.mark.slow
async def test_a_prompt_that_changes_while_it_runs_stops_it_once_a_task_has_shown_that(coevo_engine):
    prompts = ["Route it."]

    def clerk(task, briefing) -> Reply:
        messages = [{"role": "system", "content": prompts[-1]}, {"role": "user", "content": task.text}]
        return Reply(text=label_of(task.text), messages=messages)

    evo = coevo_engine(clerk, policy=frugal())
    assert (await teach(evo, 38))[-1].recalled
    prompts.append("Route it anew.")
    await ask(evo, "weather in Oslo")
    await evo.settle()
    assert not (await ask(evo)).recalled


@pytest.mark.slow
async def test_it_stays_silent_where_similar_tasks_have_different_answers(coevo_engine):
    rng = random.Random(0)
    evo = coevo_engine(Labeller(), policy=frugal())
    assert not any(one.recalled for one in await teach(evo, 80, lambda _: rng.choice(["yes", "no"])))


@pytest.mark.slow
async def test_prose_is_never_recalled_even_if_it_is_always_the_same(coevo_engine):
    def prose(text):
        return f"Thank you for writing to us. The right team for this would be our {label_of(text)}."

    evo = coevo_engine(Labeller(prose), policy=frugal())
    assert not any(one.recalled for one in await teach(evo, 36, prose))


@pytest.mark.slow
async def test_a_renamed_label_is_soon_dropped_and_then_recalled_under_its_new_name(trained):
    evo, agent = trained
    agent.rule = lambda text: label_of(text).replace("refund", "money")
    episodes = await teach(evo, 60, agent.rule)
    assert sum(one.answer != agent.rule(one.task.text) for one in episodes) <= 2
    assert (episodes[-3].answer, episodes[-3].recalled) == ("desk_money", True)


@pytest.mark.slow
async def test_audits_switch_it_off_when_the_agent_changes_and_no_feedback_comes(coevo_engine):
    evo = coevo_engine(agent := Labeller(), policy=frugal(audit=0.5))
    await teach(evo, 36)
    assert 8 < sum(one.recalled for one in await teach(evo, 40, None)) < 32
    agent.rule = lambda text: "closed"
    assert not any(one.recalled for one in (await teach(evo, 30, None))[-12:])
    assert "audits show" in evo.status().warnings[0]


@pytest.mark.slow
async def test_without_feedback_it_needs_agreement_and_says_that_this_is_not_accuracy(coevo_engine):
    assert not any(one.recalled for one in await teach(coevo_engine(Labeller(), policy=frugal()), 40, None))
    evo = coevo_engine(Labeller(), policy=frugal(), plugins=["agreement"])
    assert (await teach(evo, 40, None))[-1].recalled
    health = evo.status()
    assert len([one for one in health.warnings if "not accuracy" in one]) == 2
    assert "error is not measured" in shortcuts_taken(health.savings)[0]


class Ticket(BaseModel):
    desk: str


@pytest.mark.slow
async def test_a_functions_result_keeps_its_type(coevo_engine):
    async def clerk(task, briefing) -> Ticket:
        return Ticket(desk=label_of(task.text))

    evo = coevo_engine(clerk, policy=frugal())
    last = (await teach(evo, 36, lambda text: {"desk": label_of(text)}))[-1]
    assert (last.recalled, last.result) == (True, Ticket(desk="desk_login"))


@pytest.mark.slow
async def test_savings_are_net_and_stand_beside_the_error(any_store, coevo_engine, tmp_path):
    def clerk(task, briefing) -> Reply:
        return Reply(text=label_of(task.text), usage=Usage(calls=1, prompt_tokens=100, completion_tokens=10))

    policy = frugal().model_copy(update={"prices": {"clerk": (1_000, 10_000)}})
    evo = coevo_engine(clerk, policy=policy, store=any_store)
    count = sum(one.recalled for one in await teach(evo, 36))
    await evo.feedback(wrong := await ask(evo), score=0)
    await ask(evo, text_on("login"))
    await evo.settle()
    saved, learning = evo.status().savings, evo.status().usage["learning"]
    assert (wrong.result.text, saved.tasks, saved.recalled) == ("desk_refund", 38, count + 2)
    assert (saved.recall_errors, saved.calls) == ((1, count + 1), count + 2 - learning.calls)
    spent = learning.prompt_tokens / 1000 + learning.completion_tokens / 100
    assert saved.money == pytest.approx(0.2 * (count + 2) - spent)
    write_report(evo, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert 'id="costs"' in page
    assert f"{count + 2} of 38 tasks were recalled" in page


@pytest.mark.slow
async def test_other_policies_report_no_savings_and_recall_works_alone(coevo_engine):
    await teach(plain := coevo_engine(Labeller()), 1)
    assert plain.status().savings is None
    alone = Policy(extends="adaptive", plugins=["recall"], settings={"recall": {"max_error": 0.2, "audit": 0}})
    assert (await teach(coevo_engine(Labeller(), policy=alone), 36))[-1].recalled


@pytest.mark.parametrize("size", [100, 300, 1000])
def test_a_threshold_whose_true_error_is_over_the_bound_is_rarely_chosen(size):
    rng, chosen = np.random.default_rng(size), []
    for _ in range(300):
        confidence = rng.random(size)
        right = rng.random(size) > 0.15 * (1 - confidence)  # so the error from t up is 0.075 (1 - t)
        rows = np.column_stack([np.arange(size), confidence, right])
        ctx = SimpleNamespace(state=SimpleNamespace(array=lambda _, rows=rows: rows))
        chosen.append(Calibration(ctx, "").threshold(0.05))
    assert np.mean([one is not None and 0.075 * (1 - one) > 0.05 for one in chosen]) < 0.05
    assert size < 1000 or np.mean([one is not None for one in chosen]) > 0.5
