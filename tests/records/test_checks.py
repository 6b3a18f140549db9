from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo_plugins import Insight, Plugin, hookimpl
from coevo_plugins.kit import CheckFilter
from coevo_plugins.records.checks import OnlyCheck

OWN = [
    "<rules>\n  <check>disk</check>\n  <check>Is it full? No.</check>\n</rules>\n",
    "<check>disk</check>\n<check>memory</check>",
    "<check>Test the disk.</check>\n<check>Test the memory.</check>",
    "<check><name>The disk is full.</name></check>",
    "<check>disk</check> is the element to add.",
    "Add <check>Test the disk.</check> to the file.",
    "Like so:\n```xml\n<check>Is it full? No.</check>\n```",
    "Start with\n<check>\nand go on.",
    "<check> is the tag for that.",
]


@pytest.mark.parametrize(
    ("reply", "clean"),
    [
        ("<check>Red? Yes.</check>\nvan", "van"),
        (" <check>Red?\nYes.</check> van", "van"),
        ("Hello.\n<check>Red? Yes.</check>\nBy van.", "Hello.\nBy van."),
        ("van\n<check>Red? Yes.</check>", "van"),
        ("<check>Red? Yes.\nvan", "van"),
        ("<Check>Red? Yes.</CHECK>van", "van"),
        ("<check>Red?</check>Add a <check> tag. Then restart.", "Add a <check> tag. Then restart."),
        ("A <check> tag.\n<check>Red? No.</check>\nBy van.", "A <check> tag.\nBy van."),
        ("<think></think><check>Red?\nvan", "<think></think>van"),
        ("1 < 2, <checkbox> and <check", "1 < 2, <checkbox> and <check"),
        ("Hm.\n</think>\n<check>I looked.</check>\nvan", "Hm.\n</think>\nvan"),
        ("<check>Red? No.</check>\n<check>Big? No.</check>\nvan", "van"),
        ("<check>Red? No.</check>\n    return 1\n", "    return 1\n"),
        *((own, own) for own in OWN),
        *((f"<check>A red one. Is it red? Yes. So: van.</check>\n{own}", own) for own in OWN),
        (f"<check>I looked.</check>\n{OWN[1]}", OWN[1]),
    ],
)
@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(cuts=st.sets(st.integers(0, 90)))
def test_a_check_is_taken_out_however_the_stream_is_cut(reply, clean, cuts):
    edges, stream = sorted({0, *cuts, 999}), CheckFilter(True)
    chunks = [stream.chunk(reply[start:end]) for start, end in pairwise(edges)]
    assert (CheckFilter(True).reply(reply), "".join(chunks) + stream.rest()) == (clean, clean)


@pytest.mark.parametrize("reply", ["\n<check>Red?</check>", "<think>\n</think>\n\n<check>Re"])
def test_a_check_after_nothing_but_thinking_is_no_reply(reply):
    with pytest.raises(OnlyCheck):
        CheckFilter(True).reply(reply, required=True)


def test_without_worked_examples_a_reply_is_left_alone():
    assert CheckFilter(False).reply("<check>mine</check>", required=True) == "<check>mine</check>"


async def test_a_task_that_uses_the_tag_is_shown_no_checks(coevo_engine):
    class Worked(Plugin):
        name = "worked"

        @hookimpl
        def coevo_brief(self, briefing):
            example = Insight(kind="example", text="red", output="van", check="Red? Yes.")
            return briefing.model_copy(update={"examples": [example]})

    evo = coevo_engine({"clerk": lambda task, briefing: briefing.has_checks}, plugins=[Worked()])
    assert [(await evo.solve(text)).answer for text in ("Write XML", "Write a <check> element")] == [True, False]
