"""Which message is the answer, and what is stripped from it."""

import warnings

import pytest
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow, RoundRobinGroupChat, Swarm

from autogen_support import agent, call, in_turn
from coevo_autogen.chooser import AnswerChooser, ChatMessage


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
        (["DONE"], "42 DONE", "42"),
        (["<end>"], "42<end>", "42"),
        (["TERMINATE"], "**42**\n\n**TERMINATE**.\n", "**42**"),
        (["TERMINATE"], "四十二TERMINATE", "四十二"),
        (["APPROVE", "TERMINATE"], "Fine. APPROVED TERMINATE", "Fine."),
    ],
)
def test_only_a_whole_stop_word_at_the_end_is_stripped(stops, said, kept):
    content, closing = AnswerChooser(stops).content(ChatMessage("a", "a", said))
    assert (content, content + closing) == (kept or said, said.rstrip())


@pytest.mark.parametrize(
    ("prompt", "said", "answer"),
    [
        ("Label it.", "CONTRACT_TERMINATED", "CONTRACT_TERMINATED"),
        ("Answer RENEW or TERMINATE.", "They are in breach. TERMINATE", "They are in breach. TERMINATE"),
        ("Reply with TERMINATE when the task has been completed.", "42 TERMINATE", "42"),
    ],
)
async def test_a_lone_agent_has_a_stop_word_only_if_it_is_told_to_end_with_one(wrap, prompt, said, answer):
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


def flow(prompt):
    writer, reviewer = agent("writer", "draft"), agent("reviewer", "Too long.", system_message=prompt)
    graph = DiGraphBuilder().add_node(writer).add_node(reviewer).add_edge(writer, reviewer).build()
    return GraphFlow([writer, reviewer], graph)


@pytest.mark.parametrize(
    ("prompt", "options"), [("Review the draft and say what is weak.", {}), ("Check it.", {"answer": "writer"})]
)
async def test_the_draft_is_scored_and_not_its_critique(wrap, prompt, options):
    with warnings.catch_warnings(action="error", category=UserWarning):
        team = wrap(flow(prompt), **options)
    assert await answer_of(team) == "draft"


@pytest.mark.parametrize(
    "team",
    [
        lambda: flow("Check it."),
        lambda: flow("Review the draft and write the final version."),
        lambda: RoundRobinGroupChat([agent("writer"), agent("critic")], max_turns=2),
    ],
)
def test_a_reviewer_whose_message_may_be_scored_is_warned_of(wrap, team):
    with pytest.warns(UserWarning, match="looks like a reviewer.*answer="):
        wrap(team())
