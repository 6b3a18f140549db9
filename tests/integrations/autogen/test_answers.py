"""Which message is the answer, and what is stripped from it."""

import warnings

import pytest
from autogen_agentchat.conditions import HandoffTermination, TextMentionTermination
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow, RoundRobinGroupChat, SelectorGroupChat, Swarm

from autogen_support import Client, agent, call, in_turn
from coevo_autogen import coevolve
from coevo_autogen.chooser import AnswerChooser, ChatMessage

WORDS = {
    "English": ("APPROVE", "The parcel comes on Friday.", "Too long.", "That reads well.", "Over to my colleague."),
    "German": ("GENEHMIGT", "Das Paket kommt am Freitag.", "Zu lang.", "Das liest sich gut.", "Ich leite Sie weiter."),
    "Chinese": ("通过", "包裹周五到。", "太长了。", "写得很好。", "我把您转给负责这件事的同事。"),
}


async def answer_of(wrapper):
    await wrapper.run(task="go")
    return wrapper.evolution.episodes(1)[0].answer


@pytest.mark.parametrize(
    ("stops", "said", "kept"),
    [
        ([], "NOT APPROVED", None),
        ([], "Loan APPROVED", None),
        ([], "Recommendation: TERMINATE", None),
        (["APPROVE"], "NOT APPROVED", None),
        (["APPROVE"], "I DISAPPROVE", None),
        (["APPROVE"], "I can't APPROVE.", None),
        (["APPROVED"], "NOT APPROVED", None),
        (["APPROVED"], "Your loan is **APPROVED**", None),
        (["TERMINATE"], "CONTRACT_TERMINATED", None),
        (["TERMINATE"], "AUTO_TERMINATE", None),
        (["TERMINATE"], "AUTO-TERMINATE", None),
        (["TERMINATE"], "Send TERMINATE to the process first", None),
        (["DONE"], "ABANDONED UNDONE", None),
        (["TERMINATE"], "Recommendation: TERMINATE", None),
        (["GENEHMIGT"], "Der Antrag ist nicht GENEHMIGT", None),
        (["通过"], "不通过", None),
        (["通过"], "四十二。通过。", "四十二。"),
        ([], "It is 42. TERMINATE", "It is 42."),
        (["DONE"], "42 DONE", "42"),
        (["<end>"], "42<end>", "42"),
        (["TERMINATE"], "**42**\n\n**TERMINATE**.\n", "**42**"),
        (["TERMINATE"], "四十二TERMINATE", "四十二"),
        (["APPROVE", "TERMINATE"], "Fine. APPROVED TERMINATE", "Fine."),
    ],
)
def test_only_a_whole_stop_word_at_the_end_is_stripped(stops, said, kept):
    content, closing = AnswerChooser(stops, {"a": "", "b": ""}, in_order=True).content(ChatMessage("a", "a", said))
    assert (content, content + closing) == (kept or said, said.rstrip())


@pytest.mark.parametrize(
    ("prompt", "said", "answer"),
    [
        ("Label it.", "CONTRACT_TERMINATED", "CONTRACT_TERMINATED"),
        ("Answer RENEW or TERMINATE.", "They are in breach. TERMINATE", "They are in breach. TERMINATE"),
        ("Reply with TERMINATE when the task has been completed.", "42 TERMINATE", "42"),
    ],
)
async def test_a_lone_agent_has_a_stop_word_only_if_it_has_autogens_own_prompt(wrap, prompt, said, answer):
    assert await answer_of(wrap(agent("a", said, system_message=prompt))) == answer


@pytest.mark.parametrize("stop", ["TERMINATE", "APPROVE", "APPROVED"])
async def test_a_team_may_answer_not_approved(wrap, stop):
    members = [agent("analyst", "The income is too low"), agent("decider", "NOT APPROVED")]
    team = RoundRobinGroupChat(members, termination_condition=TextMentionTermination(stop), max_turns=2)
    assert await answer_of(wrap(team)) == "NOT APPROVED"


@pytest.mark.parametrize("choice", [None, "writer"])
@pytest.mark.parametrize("with_tool", [False, True])
async def test_a_report_that_is_sent_with_a_handoff_is_the_answer(wrap, choice, with_tool):
    def figures() -> str:
        return "[3, 5]"

    report = "Sales rose from 3 to 5. Back to the planner."
    plans = in_turn(call("transfer_to_analyst"), ("Handing over to the user now.", call("transfer_to_user")))
    members = [
        agent("planner", plans, handoffs=["analyst", "user"]),
        agent("analyst", in_turn(call("figures"), call("transfer_to_writer")), tools=[figures], handoffs=["writer"]),
        agent(
            "writer",
            (report, call("figures") * with_tool + call("transfer_to_planner")),
            tools=[figures],
            handoffs=["planner"],
        ),
    ]
    team = wrap(Swarm(members, termination_condition=TextMentionTermination("Transferred to user")), answer=choice)
    assert await answer_of(team) == report
    assert [one.agent for one in team.evolution.episodes()[0].attempts if one.final] == ["writer"]


def review(stop, *members, turns=6):
    return RoundRobinGroupChat(list(members), termination_condition=TextMentionTermination(stop), max_turns=turns)


@pytest.mark.parametrize("language", WORDS)
@pytest.mark.parametrize("ending", ["the word", "praise and the word", "never"])
async def test_the_writers_last_draft_is_the_answer_in_any_language(wrap, language, ending):
    stop, answer, complaint, praise, _ = WORDS[language]
    last = {"the word": stop, "praise and the word": f"{praise} {stop}", "never": complaint}[ending]
    critic = agent("critic", in_turn(complaint, last), system_message=f"... {stop} ...")
    team = wrap(review(stop, agent("writer", in_turn("first", answer)), critic, turns=4))
    assert await answer_of(team) == answer
    assert bool(team.evolution.status().warnings) == (ending != "the word")


@pytest.mark.parametrize("language", WORDS)
@pytest.mark.parametrize("kind", ["alone", "selector", "swarm"])
async def test_whoever_was_given_the_task_answers_it_in_any_language(wrap, language, kind):
    stop, answer, *_, announcement = WORDS[language]
    desk, end = agent("desk", f"{answer} {stop}", system_message=f"... {stop} ..."), TextMentionTermination(stop)
    triage = agent("triage", (announcement, call("transfer_to_desk")), handoffs=["desk"])
    team = {
        "alone": lambda: review(stop, desk),
        "selector": lambda: SelectorGroupChat([triage, desk], Client("desk"), termination_condition=end),
        "swarm": lambda: Swarm([triage, desk], termination_condition=end),
    }[kind]()
    assert await answer_of(wrapped := wrap(team)) == answer
    assert wrapped.evolution.status().warnings == []


async def test_a_lone_members_stop_word_needs_no_full_stop_before_it(wrap):
    assert await answer_of(wrap(review("DONE", agent("clerk", "billing DONE")))) == "billing"


@pytest.mark.parametrize("verdict", ["APPROVE", "Too long."])
async def test_a_writer_that_is_told_of_the_critics_word_is_no_critic(wrap, verdict):
    writer = agent("writer", "draft", system_message="Revise until the critic says APPROVE.")
    critic = agent("critic", verdict, system_message="Say APPROVE if it is good.")
    assert await answer_of(wrap(review("APPROVE", agent("planner", "plan"), writer, critic, turns=3))) == "draft"


async def test_a_short_reply_before_terminate_is_an_answer(wrap):
    members = agent("finder", "Order 7 was sent."), agent("clerk", "It is complete. TERMINATE")
    assert await answer_of(wrap(review("TERMINATE", *members))) == "It is complete."


async def test_a_reply_about_a_transfer_announces_no_handoff(wrap):
    reply = "Your bank transfer arrived today."
    members = [
        agent(
            "triage", ("One moment please, our bank desk will know that.", call("transfer_to_bank")), handoffs=["bank"]
        ),
        agent("bank", (reply, call("transfer_to_user")), handoffs=["user"]),
    ]
    assert await answer_of(wrap(Swarm(members, termination_condition=HandoffTermination("user")))) == reply


async def test_where_the_answers_place_is_unknown_that_is_said_once_until_answer_is_given(wrap, evolve, recwarn):
    warnings.simplefilter("always")
    writer, reviewer = agent("writer", "draft"), agent("reviewer", "Too long.")
    graph = DiGraphBuilder().add_node(writer).add_node(reviewer).add_edge(writer, reviewer).build()
    team = wrap(GraphFlow([writer, reviewer], graph))
    assert [await answer_of(team) for _ in range(2)] == ["Too long."] * 2
    (warning,) = team.evolution.status().warnings
    assert ("writer, reviewer" in warning, "answer=" in warning) == (True, True)
    told = coevolve(team.unwrapped, evolution=team.evolution, answer="writer")
    assert (await answer_of(told), team.evolution.status().warnings) == ("draft", [])
    assert (await evolve(told).solve("go")).answer == "draft"
    assert [str(one.message) for one in recwarn if one.category is UserWarning] == [warning]
