"""What a real 3B model wrote under the papers' policies."""

import json
from pathlib import Path

import pytest

from coevo_plugins import Policy, Reply
from coevo_plugins.models.replies import parse
from coevo_plugins.policies.papers.tacomas.rounds import _Verdict
from support import Clerk, teach

REAL = json.loads(Path(__file__).with_name("real_replies.json").read_text())


def chamber(coevo_engine, coevo_model, lessons, without=()):
    coevo_model.rules = {
        "Write two lessons": REAL[lessons],
        "Choose how the team": REAL["structure_then_prose"],
        "Criticise them": REAL["fenced_vote"],
    }
    coevo_model.default = "The draft is fine as it stands."
    policy = Policy(extends="evochamber-paper", profiles=6, without=without)
    return coevo_engine({"a": Clerk()}, policy=policy, repeatable=True)


@pytest.mark.slow
async def test_members_who_write_the_same_lesson_hold_one(coevo_engine, coevo_model):
    evo = chamber(coevo_engine, coevo_model, "vague_lessons")
    episodes = [await teach(evo, f"task {at}", score=1) for at in range(3)]
    members = {member.profile for one in episodes for member in one.team}
    written = [(text, members) for text in json.loads(REAL["vague_lessons"]).values()]
    assert [(one.text, set(one.holders)) for one in evo.insights("lesson")] == written
    assert {one.structure for one in episodes} == {"generator-critic"}


async def test_a_member_is_told_that_it_failed_and_needs_no_general_lesson(coevo_engine, coevo_model):
    await teach(evo := chamber(coevo_engine, coevo_model, "lesson_and_null"), "a task", score=0)
    assert [one.type for one in evo.insights("lesson")] == ["t"]
    asked = [messages[-1]["content"] for messages in coevo_model.calls]
    assert any("yours, and it failed" in one for one in asked)
    assert any("survived a debate" in one for one in asked)


async def test_each_step_of_codream_sees_the_feedback_and_one_strategy_gives_one_lesson(coevo_engine, coevo_model):
    evo = chamber(coevo_engine, coevo_model, "lesson_and_null", without=["verification"])
    coevo_model.rules["survived a debate"] = REAL["one_strategy_padded_to_two"]
    await teach(evo, "a task", score=0, comment="Refuse neighbours.", by="staff")
    asked = [messages[-1]["content"] for messages in coevo_model.calls]
    for step in ("name what separates", "Propose one concrete strategy", "Criticise them"):
        assert {"Refuse neighbours." in one for one in asked if step in one} == {True}
    written = [one.text for one in evo.insights("lesson") if one.origin.plugin == "codream"]
    assert [text[:30] for text in written] == ["If the claim amount exceeds $7"]


def test_a_verdict_that_lacks_only_its_last_brace_is_read_unless_it_was_cut_off():
    text = REAL["verdict_without_its_last_brace"]
    assert parse(Reply(text=text), _Verdict)[0].score == 0.8
    assert parse(Reply(text=text, truncated=True), _Verdict)[0] is None
