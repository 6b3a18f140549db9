from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo_plugins import answer_key
from coevo_plugins.kit import CheckFilter
from coevo_plugins.records.checks import OnlyCheck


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
        ("A <check> tag.\n<check>Red?</check>\nBy van.", "A <check> tag.\nBy van."),
        ("<think></think><check>Red?\nvan", "<think></think>van"),
        ("1 < 2, <checkbox> and <check", "1 < 2, <checkbox> and <check"),
    ],
)
@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(cuts=st.sets(st.integers(0, 45)))
def test_a_check_is_taken_out_however_the_stream_is_cut(reply, clean, cuts):
    edges, stream = sorted({0, *cuts, 99}), CheckFilter(True)
    chunks = [stream.chunk(reply[start:end]) for start, end in pairwise(edges)]
    assert (CheckFilter(True).reply(reply), ("".join(chunks) + stream.rest()).strip()) == (clean, clean)


@pytest.mark.parametrize("reply", ["\n<check>Red?</check>", "<think>\n</think>\n\n<check>Re"])
def test_a_check_after_nothing_but_thinking_is_no_reply(reply):
    with pytest.raises(OnlyCheck):
        CheckFilter(True).reply(reply, required=True)


def test_without_worked_examples_a_reply_is_left_alone():
    assert CheckFilter(False).reply("<check>mine</check>", required=True) == "<check>mine</check>"


@pytest.mark.parametrize(
    ("answer", "key"),
    [
        ("They are from different states, and the claim is large enough to matter.\n\n**Yes**", "yes"),
        ("Same state. No.", "no"),
        ("I asked the manager about it this morning, and the manager said no", None),
    ],
)
def test_a_closing_yes_or_no_is_the_answer(answer, key):
    assert answer_key(answer) == key
