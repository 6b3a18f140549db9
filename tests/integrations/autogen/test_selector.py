"""The model that chooses who speaks is a seat, and learns."""

import json
import re

import pytest
from autogen_agentchat.conditions import MaxMessageTermination, TextMessageTermination
from autogen_agentchat.teams import MagenticOneGroupChat, SelectorGroupChat, Swarm

from autogen_support import INFO, Client, agent, call, client, rate
from coevo_autogen import coevolve
from coevo_plugins import FeedbackError, tagged, write_report
from coevo_plugins.testing import ScriptedModel, bag_of_words

OPTIONS = {"store": ":memory:", "embedder": bag_of_words, "learning": "manual"}
DESKS = {
    "billing": "charged twice on my invoice",
    "returns": "send the broken kettle back",
    "loyalty": "my points balance",
}
SELECTOR = "billing_team/selector"


def text(messages):
    return "\n".join(str(one.content) for one in messages)


def advised(messages, otherwise="billing"):
    found = re.findall(r"this request belongs to: (\w+)", text(messages))
    return found[-1] if found else otherwise


def members():
    return [agent(name, f"{name} here", description=f"The {name} desk") for name in DESKS]


def selector_team(selector=None, **options):
    return SelectorGroupChat(members(), selector or Client(advised), **{"max_turns": 1, **options})


def magentic_team():
    def orchestrator(messages):
        if "is_request_satisfied" not in messages[-1].content:
            return "noted"
        done = any(getattr(one, "source", None) in DESKS for one in messages)
        answers = {"is_request_satisfied": done, "is_in_loop": False, "is_progress_being_made": True}
        answers |= {"next_speaker": advised(messages), "instruction_or_question": "go"}
        return json.dumps({name: {"reason": "r", "answer": answer} for name, answer in answers.items()})

    return MagenticOneGroupChat(members(), Client(orchestrator))


def swarm():
    triage = agent("triage", lambda messages: call(f"transfer_to_{advised(messages)}"), handoffs=list(DESKS))
    ends = MaxMessageTermination(3) | TextMessageTermination("billing")
    return Swarm([triage, *members()], termination_condition=ends)


TEAMS = pytest.mark.parametrize("build", [selector_team, magentic_team, swarm])


async def work(team, rounds, feedback):
    """Whether each task went to the right desk."""
    right = []
    for at in range(rounds):
        for desk, topic in DESKS.items():
            result = await team.run(task=f"{topic} {at}")
            right.append(any(one.source == desk for one in result.messages))
            await team.feedback(result, **feedback(desk, right[-1]))
            await team.evolution.settle()
            await team.reset()
    return right


@TEAMS
async def test_it_learns_from_speaker(build):
    team = coevolve(build(), **OPTIONS)

    assert await work(team, 2, lambda desk, right: {"speaker": desk}) == [True, False, False, True, True, True]
    assert team.evolution.events("failure") == []


@pytest.mark.slow
@TEAMS
async def test_it_learns_from_thumbs_alone(build):
    team = coevolve(build(), **OPTIONS)

    assert all((await work(team, 4, lambda desk, right: {"score": right}))[-6:])


@TEAMS
async def test_a_wrong_route_is_the_chooser_s_fault(build):
    episode = await rate(coevolve(build(), **OPTIONS), "my points balance", speaker="loyalty", score=0)
    chooser = "triage" if build is swarm else SELECTOR

    assert episode.blame.seats == (chooser,)
    assert episode.credits == {f"{chooser}#1": 0}


@pytest.mark.slow
async def test_a_wrong_answer_on_the_right_route_is_the_member_s():
    team = coevolve(selector_team(), **OPTIONS)
    named = await rate(team, "charged twice on my invoice", speaker="billing", score=0)
    thumb = await rate(team, "charged twice on my invoice again", score=0)

    assert named.blame.seats == thumb.blame.seats == ("billing",)
    assert (named.credits, thumb.credits) == ({"billing#1": 0, f"{SELECTOR}#1": 1}, {"billing#1": 0})


async def test_the_right_speaker_says_nothing_of_the_answer():
    team = coevolve(selector_team(), **OPTIONS)
    episode = await rate(team, "charged twice", speaker="billing")

    assert episode.credits == {f"{SELECTOR}#1": 1}
    assert [one.is_route for one in team.evolution.insights("example")] == [True]


async def test_speaker_after_a_thumbs_up_takes_back_the_route():
    team = coevolve(selector_team(), **OPTIONS)
    episode = await rate(team, "my points balance", score=1)
    await team.feedback(episode.id, speaker="loyalty")
    await team.evolution.settle()

    assert [one.answer for one in team.evolution.insights("example") if one.is_route] == ["loyalty"]


@pytest.mark.parametrize("family", ["unknown", "gpt-4o"])
async def test_with_nothing_learned_its_request_is_unchanged_and_then_it_hears_rules(family):
    plain, own = Client("billing"), Client("billing")
    plain._model_info = own._model_info = INFO | {"family": family}
    await selector_team(plain).run(task="Hello")
    team = coevolve(selector_team(own), **OPTIONS)
    await rate(team, "Hello", rule="Gift cards belong to loyalty.")
    await team.run(task="Hello")

    assert own.prompts[0] == plain.prompts[0]
    ((before,), (after,)) = own.prompts[0], own.prompts[-1]
    assert type(after) is type(before)
    assert after.content.startswith(before.content)
    assert "Gift cards belong to loyalty." in after.content


async def test_a_selector_func_comes_first():
    team = coevolve(selector_team(selector_func=lambda thread: "returns"), **OPTIONS)
    await rate(team, "my points balance", speaker="loyalty")

    assert (await team.run(task="my points balance")).messages[-1].source == "returns"


async def test_advice_ends_once_the_member_has_spoken():
    selector = Client(advised)
    team = coevolve(selector_team(selector, max_turns=2, allow_repeated_speaker=True), **OPTIONS)
    await rate(team, "my points balance", speaker="loyalty")

    assert [one.source for one in (await team.run(task="my points balance")).messages[1:]] == ["loyalty", "billing"]


async def test_routes_keep_to_their_scope_and_are_masked_and_forgotten():
    selector = Client(advised)
    team = coevolve(selector_team(selector), **OPTIONS)
    with tagged(scope="acme"):
        await rate(team, "my points balance, says Quillfeather", speaker="loyalty")
    unscoped = await rate(team, "send the kettle back to pat@example.com", speaker="returns")
    for scope, task in (("globex", "my points balance"), (None, "send the kettle back to me")):
        with tagged(scope=scope):
            await team.run(task=task)
        assert "Quillfeather" not in selector.last[0]
        assert "pat@example.com" not in selector.last[0]
    assert "send the kettle back to [" in selector.last[0]

    team.evolution.forget(unscoped.id)
    await team.reset()
    assert (await team.run(task="send the kettle back to me")).messages[-1].source == "billing"


async def test_two_teams_on_one_store_have_selectors_of_their_own():
    first, selector = coevolve(selector_team(), **OPTIONS), Client("x")
    second = coevolve(SelectorGroupChat([agent("x"), agent("y")], selector, max_turns=1), evolution=first.evolution)
    await second.run(task="Hello")
    await rate(first, "my points balance", speaker="loyalty", rule="Gift cards belong to loyalty.")
    await second.run(task="my points balance")

    assert "loyalty" not in selector.last[0]


async def test_an_unknown_speaker_is_refused():
    team = coevolve(selector_team(), **OPTIONS)
    alone = coevolve(agent("a"), **OPTIONS)

    with pytest.raises(FeedbackError, match=r"speaker='loyality' is not a member.*loyalty"):
        await team.feedback(await team.run(task="Hello"), speaker="loyality")
    with pytest.raises(FeedbackError, match="speaker='selector' is not a member"):
        await team.feedback(await team.run(task="Hello"), speaker="selector")
    with pytest.raises(FeedbackError, match="only one agent"):
        await alone.feedback(await alone.run(task="Hello"), speaker="a")


@pytest.mark.slow
async def test_status_and_the_report_show_who_gets_the_work(tmp_path):
    team = coevolve(selector_team(), **OPTIONS)
    with tagged(type="support"):
        await work(team, 2, lambda desk, right: {"speaker": desk})
    (load,) = team.evolution.status().work
    write_report(team.evolution, tmp_path / "report.html")

    assert (load.type, load.first, load.latest) == ("support", {"billing": 3}, dict.fromkeys(DESKS, 1))
    assert "billing 33% (at first 100%)" in str(load)
    assert "<td>loyalty</td><td>0 of 3</td><td>1 of 3</td>" in (tmp_path / "report.html").read_text()


async def test_copies_are_named_as_twins_at_once():
    copies = [agent(name, system_message="Be helpful.") for name in ("a", "b")]
    team = coevolve(SelectorGroupChat([*copies, agent("c")], Client("a"), max_turns=1), **OPTIONS)
    await team.run(task="Hello")

    assert team.evolution.status().warnings == [
        "The agents a and b are twins: they have the same instructions, tools and model."
    ]


@pytest.mark.slow
async def test_one_specialist_s_rule_about_a_tool_raises_a_teammate_s_score():
    def look_up(order: str) -> str:
        return "found"

    def specialist(name):
        def reply(messages):
            order = messages[-1].content.split()[-1]
            return call("look_up", order=order.upper() if "in capitals" in messages[0].content else order)

        return agent(name, reply, tools=[look_up])

    written = []

    def writer(messages):
        written.append(messages)
        return '{"add": [{"rule": "Give orders in capitals."}]}' if "Be billing" in messages[-1]["content"] else "{}"

    billing, returns = specialist("billing"), specialist("returns")
    chat = SelectorGroupChat(
        [billing, returns], Client("billing"), max_turns=1, selector_func=lambda thread: thread[0].content.split()[0]
    )
    team = coevolve(chat, model=writer, **OPTIONS)

    async def scores(desk, count):
        calls = ([{"name": "look_up", "arguments": {"order": f"X{at}"}}] for at in range(count))
        found = []
        for at, right in enumerate(calls):
            result = await team.run(task=f"{desk} x{at}")
            made = json.loads(result.messages[1].content[0].arguments)
            found.append(made == right[0]["arguments"])
            await team.feedback(result, score=found[-1])
            await team.evolution.settle()
            await team.reset()
        return found

    assert all((await scores("billing", 40))[-5:])
    later = await scores("returns", 40)

    assert not later[0]
    assert all(later[-5:])
    (borrowed,) = [one for one in team.evolution.insights("lesson") if one.holders == ("returns",)]
    assert (borrowed.status, borrowed.origin.profile) == ("proven", "billing#1")
    assert "in capitals" in client(returns).last[0]


@pytest.mark.parametrize("correction_first", [True, False])
async def test_a_shared_route_shares_no_correction_and_outlasts_other_feedback(correction_first):
    chat = selector_team()
    team = coevolve(chat, **OPTIONS)
    parts = [{"expected": "Ann owes 212"}, {"speaker": "loyalty", "share": True}]
    with tagged(scope="ann"):
        episode = await rate(team, "my points balance", score=0, comment="Hm.", by="customer")
        for part in parts if correction_first else parts[::-1]:
            await team.feedback(episode.id, **part)
        await team.evolution.settle()
    with tagged(scope="bob"):
        result = await team.run(task="my points balance")

    assert result.messages[-1].source == "loyalty"
    assert [one.answer for one in team.evolution.insights() if one.scope is None] == ["loyalty"]


@pytest.mark.parametrize(
    ("earlier", "score"),
    [
        ({"expected": "It was sent on Monday, and should be with you by the end of this week."}, None),
        ({"score": 0, "by": "customer"}, 0),
    ],
)
async def test_the_right_speaker_does_not_make_an_answer_right(earlier, score):
    team = coevolve(selector_team(), **OPTIONS)
    episode = await rate(team, "charged twice", **earlier)
    await team.feedback(episode.id, speaker="billing")
    await team.evolution.settle()

    assert team.evolution.episode(episode.id).score == score
    assert "billing here" not in [one.answer for one in team.evolution.insights("example")]


async def test_in_a_pool_of_teams_only_who_spoke_has_worked():
    teams = [SelectorGroupChat(members(), Client("loyalty"), max_turns=1, name=name) for name in ("one", "two")]
    episode = await rate(coevolve(teams, **OPTIONS), "Hello", score=1)

    assert [seat.partition("/")[2] for seat in episode.workers] == ["loyalty"]


@pytest.mark.slow
async def test_it_is_never_advised_to_choose_one_that_it_may_not():
    barred = []
    team = coevolve(selector_team(candidate_func=lambda _: [one for one in DESKS if one not in barred]), **OPTIONS)
    await rate(team, "my points balance", speaker="loyalty")
    barred.append("loyalty")

    assert (await team.run(task="my points balance")).messages[-1].source == "billing"


async def test_an_outer_selector_is_advised_of_the_inner_team():
    inner = selector_team(name="inner")
    outer = SelectorGroupChat([agent("sales"), inner], Client(lambda one: advised(one, "sales")), max_turns=1)
    team = coevolve(outer, **OPTIONS)
    await rate(team, "my points balance", speaker="loyalty")

    assert (await team.run(task="my points balance")).messages[-1].source == "loyalty"


async def test_a_failure_that_may_be_the_routes_gets_no_rule_written_for_a_member():
    writer = ScriptedModel()
    team = coevolve(selector_team(Client("billing")), model=writer, **OPTIONS)
    for number in range(24):
        await rate(team, f"topic{number} word{number}", score=0)
    assert not any("edit the rules" in one[-1]["content"] for one in writer.calls)


async def test_a_comment_that_comes_with_a_speaker_reaches_that_member():
    team = coevolve(selector_team(), **OPTIONS)
    await rate(team, DESKS["loyalty"], speaker="loyalty", comment="See the ledger.", by="staff")
    await team.reset()
    await team.run(task=DESKS["loyalty"])
    prompts = team.evolution.explain(team.evolution.episodes(1)[0]).prompts
    assert {one.profile for one in prompts if one.briefing.comments} == {"loyalty#1", f"{SELECTOR}#1"}
