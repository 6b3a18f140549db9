"""Co-evolution inside the user's own team, and in pools."""

import json

import pytest
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat

from autogen_support import Client, agent, build, call, client, parrot, rate
from coevo_autogen import coevolve, episode_id
from coevo_plugins import AddProfile, Budget, Policy, SetupError, hookimpl, tagged
from coevo_plugins.testing import ScriptedModel
from support import Asker, Changes, counts, reasons

RULE = "Convert every amount to euros before adding."


def review(writer, critic, **options):
    team = [agent("writer", writer), agent("critic", critic, **options)]
    return RoundRobinGroupChat(
        team, termination_condition=TextMentionTermination("APPROVE") | MaxMessageTermination(5)
    ), team


@pytest.mark.parametrize(
    ("said", "options", "answer"),
    [
        ("APPROVE", {}, "draft"),
        ("This reads well and covers the refund policy. APPROVE", {}, "draft"),
        ("TERMINATE", {}, "draft"),
        ("It is 42. TERMINATE", {}, "It is 42."),
        ("Too long.", {"system_message": "Say APPROVE when it is good."}, "draft"),
    ],
)
async def test_the_scored_answer_is_the_real_one(wrap, said, options, answer):
    team = wrap(review("draft", said, **options)[0])
    await team.run(task="go")
    assert team.evolution.episodes()[0].answer == answer


@pytest.mark.parametrize("choice", ["writer", lambda result: result.messages[1].content])
async def test_the_user_can_say_what_the_answer_and_the_task_are(wrap, choice):
    team = wrap(review("draft", "other")[0], answer=choice, task_text=lambda messages: messages[0].content[:2])
    episode = await rate(team, "go on", expected="right")
    assert (episode.answer, episode.task.text) == ("draft", "go")
    assert [(one.signature, one.answer) for one in team.evolution.insights()] == [("writer", "right")]


@pytest.mark.slow
async def test_a_correction_goes_to_the_seat_that_answered_and_a_success_to_each_seat(wrap):
    original, (writer, critic) = review(parrot, "Fine. APPROVE")
    team = wrap(original)
    await rate(team, "refund?", expected="refund_status")
    episode = await rate(team, "my refund?", expected="refund_status")
    assert client(writer).last == ["Be writer.", "refund?", "refund_status", "my refund?"]
    assert client(critic).last == ["Be critic.", "my refund?", "refund_status"]
    assert episode.credits == {"writer#1": 1, "critic#1": 1}
    await team.run(task="a refund?")
    assert client(critic).last == [
        "Be critic.",
        "my refund?",
        "refund_status",
        "Fine. APPROVE",
        "a refund?",
        "refund_status",
    ]


async def test_an_example_keeps_the_agents_closing_word(wrap):
    a = agent("a", "wrong TERMINATE")
    team = wrap(RoundRobinGroupChat([a], termination_condition=TextMentionTermination("TERMINATE")))
    await rate(team, "go", expected="right")
    await team.run(task="go")
    assert client(a).last[2] == "right TERMINATE"


async def test_credit_goes_to_those_who_took_part(wrap):
    team = SelectorGroupChat([agent("a"), agent("b")], Client("b"), max_turns=1)
    assert (await rate(wrap(team, name="desk"), "go", score=1)).credits == {"desk/b#1": 1, "desk/selector#1": 1}


@pytest.mark.slow
async def test_a_lesson_passes_from_a_strong_participant_to_a_weak_one(wrap):
    def strong_reply(messages):
        return json.dumps({"add": [{"rule": RULE}]}) if "edit the rules" in messages[-1].content else "right"

    weak = agent("weak", lambda messages: "right" if "euros" in messages[0].content else "wrong")
    team = wrap(RoundRobinGroupChat([agent("strong", strong_reply), weak], max_turns=2))
    with tagged(type="sums"):
        episodes = [await rate(team, f"Add up invoice {n}", expected="right") for n in range(70)]
    (lesson,) = team.evolution.insights("lesson")
    assert (lesson.origin.profile, lesson.holders) == ("strong#1", ("weak#1",))
    assert episodes[0].credits == {"strong#1": 1, "weak#1": 0}
    assert lesson.status == "proven"
    assert sum(episode.credits["weak#1"] for episode in episodes[-10:]) >= 8


async def test_the_selector_picks_a_profile_for_each_seat(wrap):
    class Newest:
        @hookimpl
        def coevo_select_team(self, candidates):
            return candidates[-1:]

    original, (writer, critic) = review("draft", "APPROVE")
    strict = Changes(AddProfile(agent="critic", persona="You are strict.", reason="t"))
    team = wrap(original, plugins=[Newest(), strict], model=ScriptedModel(default="I can't tell."))
    await rate(team, "go", score=0)
    episode = await rate(team, "go", score=0)
    assert [member.profile for member in episode.team] == ["writer#1", "critic#2"]
    assert (client(writer).last[0], client(critic).last[0]) == ("Be writer.", "Be critic.\n\nYou are strict.")


async def test_evochamber_runs_inside_a_team_and_on_copies_of_an_agent(wrap):
    model = ScriptedModel(default={"structure": "debate"})
    for kind, calls, profiles in [("round robin", 7, 6), ("agent", 4, 3)]:
        wrapped = wrap(build(kind)[0], policy="evochamber", model=model)
        episode = await rate(wrapped, "go", score=1)
        assert (episode.structure, episode.usage.calls, len(wrapped.evolution.profiles())) == (
            "debate",
            calls,
            profiles,
        )
        assert wrapped.evolution.insights("example")
        assert reasons(wrapped.evolution, "failure") == []


@pytest.mark.parametrize("kind", ["round robin", "selector"])
@pytest.mark.slow
async def test_the_best_of_interchangeable_participants_comes_to_take_part(wrap, kind):
    members = [agent("bad", "wrong"), agent("good", "right"), agent("worse", "wrong")]
    if kind == "selector":
        team = wrap(SelectorGroupChat(members, Client("bad"), max_turns=1), interchangeable=True)
    else:
        team = wrap(RoundRobinGroupChat(members, max_turns=1), team_size=1)
    with tagged(type="t"):
        episodes = [await rate(team, "go", expected="right") for _ in range(25)]
    assert {len(episode.team) for episode in episodes} == {1}
    assert sum(episode.score for episode in episodes[15:]) >= 9


class Prefer:
    def __init__(self, *names):
        self.names = names

    @hookimpl
    def coevo_select_team(self, candidates):
        return [profile for profile in candidates if profile.agent in self.names] or None


@pytest.mark.parametrize(
    ("own", "speakers"),
    [
        ({}, ["b", "lead", "b"]),  # the model asks for a, who is benched, and nobody may speak twice running
        ({"selector_func": lambda thread: "a"}, ["a", "a", "a"]),
        ({"candidate_func": lambda thread: ["a"]}, ["a", "a", "a"]),
        ({"candidate_func": lambda thread: ["a", "b"]}, ["b", "b", "b"]),
    ],
)
async def test_narrowing_who_speaks_yields_to_the_users_own_functions(wrap, own, speakers):
    team = SelectorGroupChat([agent("lead"), agent("a"), agent("b")], Client("a"), max_turns=3, **own)
    result = await wrap(team, interchangeable=["a", "b"], plugins=[Prefer("b")]).run(task="go")
    assert [message.source for message in result.messages[1:]] == speakers


async def test_team_size_keeps_the_others_in_their_order(wrap):
    team = RoundRobinGroupChat([agent(name) for name in ("a", "b", "c", "last")], max_turns=3)
    wrapped = wrap(team, interchangeable=["a", "b", "c"], team_size=2, plugins=[Prefer("c", "a")])
    assert [message.source for message in (await wrapped.run(task="go")).messages[1:]] == ["a", "c", "last"]


@pytest.mark.parametrize(("kind", "why"), [("swarm", "hand off"), ("graph", "edges"), ("magentic", "orchestrator")])
def test_team_size_is_refused_where_the_flow_cannot_allow_it(wrap, kind, why):
    with pytest.raises(SetupError, match=why):
        wrap(build(kind)[0], team_size=1)


@pytest.mark.slow
async def test_after_fifty_praised_bookings_the_tool_still_runs_once_each_and_its_results_are_not_shown_to_it(wrap):
    bookings = []

    def book(guest: str) -> str:
        bookings.append(guest)
        return f"Booked {guest}"

    booker = agent("booker", lambda messages: call("book", guest=messages[-1].content), tools=[book])
    closer = agent("closer", lambda messages: f"{messages[-1].content}, enjoy")
    model = ScriptedModel(default={"add": [{"rule": "Confirm the guest's arrival date."}]})
    team = wrap(RoundRobinGroupChat([booker, closer], max_turns=2), model=model)
    with tagged(type="booking"):
        for n in range(60):
            await rate(team, f"guest-{n}", **({"score": 1} if n < 50 else {"expected": "Something else"}))
        await team.run(task="newcomer")
    assert bookings == [*(f"guest-{n}" for n in range(60)), "newcomer"]
    assert "guest-" in str(client(booker).last)
    assert "Booked" not in str(client(booker).last)
    assert {one.tool_calls[0].name for one in team.evolution.insights("example") if "booker" in one.holders} == {"book"}


@pytest.mark.parametrize(("repeatable", "runs"), [(None, 1), (True, 3)])
async def test_a_tool_agent_runs_once_unless_it_is_repeatable(wrap, repeatable, runs):
    sent = []

    def send() -> str:
        sent.append(1)
        return "sent"

    trio = Policy(extends="adaptive", profiles=3, settings={"selector": {"team_size": 3}})
    await wrap(agent("a", call("send"), tools=[send]), policy=trio, repeatable=repeatable).run(task="go")
    assert len(sent) == runs


async def test_a_list_is_a_pool_whose_members_share_one_conversation(wrap):
    a, b, prefer = agent("a", "from a"), agent("b", "from b"), Prefer("desk/a")
    pool = wrap([a, b], name="desk", plugins=[prefer])
    assert (await pool.run(task="one")).messages[-1].source == "desk"
    other = wrap([a, b], name="desk", plugins=[Prefer("desk/b")])
    await other.load_state(json.loads(json.dumps(await pool.save_state(), default=str)))
    await other.run(task="two")
    assert client(b).last == ["Be b.", "one", "from a", "two"]


async def test_feedback_comes_later_by_key_and_a_new_version_keeps_insights_but_not_certainty(wrap, evolve, tmp_path):
    store = tmp_path / "s.db"
    first = wrap(agent("a", parrot), store=store, version=1)
    with tagged(key="ticket-7", type="t"):
        await first.run(task="refund?")
    await evolve(store=store).feedback(key="ticket-7", score=0.2, expected="refund_status")
    await first.evolution.settle()
    assert counts(first.evolution) == {("a#1", "t"): (0.2, 1)}
    second = wrap(agent("a", parrot), store=store, version=2)
    assert [(skill.count, skill.prior) for skill in second.evolution.skills()] == [(0, 0.2)]
    with tagged(type="t"):
        assert (await second.run(task="my refund?")).messages[-1].content == "refund_status"


@pytest.mark.slow
async def test_learning_never_gives_a_task_to_an_agent_built_for_another_customer(evolve):
    shared, clients = (
        evolve(policy=Policy(extends="adaptive", settings={"proof": {"share": 1}}, budget=Budget(extra_calls=None))),
        {},
    )

    async def serve(customer, number):
        def reply(messages):
            return (
                json.dumps({"add": [{"rule": RULE}]})
                if "edit the rules" in messages[-1].content
                else messages[0].content[:12]
            )

        own = clients.setdefault(customer, Client(reply))
        team = coevolve(agent("a", own, system_message=f"{customer} order {number:02}"), evolution=shared)
        with tagged(scope=customer, type="t"):
            return episode_id(await team.run(task=f"from {customer}")), f"{customer} order {number:02}"

    served = [await serve(customer, number) for number in range(6) for customer in ("ann", "bob")]
    for id, right in served:
        await shared.feedback(id, expected=right)
    await shared.feedback((await serve("ann", 9))[0], rule="Use euros.")
    await serve("bob", 9)
    await shared.settle()
    assert (shared.gain().controls, len(shared.insights("lesson"))) == (12, 1)
    asked = [prompt[0].content[:12] for own in clients.values() for prompt in own.prompts]
    assert [asked.count(right) for _, right in served] == [2] * 12  # each task, and its control under the same prompt
    assert ("bob" in str(clients["ann"].prompts), "ann" in str(clients["bob"].prompts).replace("cannot", "")) == (
        False,
        False,
    )


async def test_after_a_restart_a_model_call_waits_for_its_own_customers_agent(evolve, tmp_path):
    async def serve(shared, customer):
        built = agent("a", RULE)
        with tagged(scope=customer, type="t"):
            return episode_id(await coevolve(built, evolution=shared).run(task="go")), client(built)

    id, _ = await serve(evolve(store=tmp_path / "s.db"), "ann")
    again = evolve(store=tmp_path / "s.db", plugins=[Asker()])
    await again.feedback(id, score=0)
    _, bobs = await serve(again, "bob")
    assert ((await again.settle()).waiting, len(bobs.prompts)) == (1, 1)
    await serve(again, "ann")
    await again.settle()
    assert [(one.text, one.scope) for one in again.insights()] == [(f"{RULE} 1", "ann")]


async def test_labelled_history_is_shown_to_an_agent(wrap):
    clerk = wrap(agent("clerk", parrot))
    clerk.evolution.add_examples([("lost my badge", "security")])
    assert (await clerk.run(task="my badge is gone")).messages[-1].content == "security"
