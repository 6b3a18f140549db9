import pytest

from coevo_plugins.files.header import StreamError
from coevo_plugins.streams import scoring
from coevo_plugins.streams.reader import Item, read_stream
from coevo_plugins.streams.runner import run_stream
from coevo_plugins.testing import bag_of_words
from support import teach

STUB = 'def double(n):\n    """Twice n."""\n'
SUM = "Each of the 4 crates holds 6 jars, so there are 4 * 6 = 24 in all.\n#### 24"


def items(*answers):
    return [Item(text="t", expected=one, line=at) for at, one in enumerate(answers, 1)]


@pytest.mark.parametrize(
    "tests",
    [
        "assert double(2) == 4",
        "def check(candidate):\n    assert candidate(2) == 4",
        "import math\nLIMIT = math.sqrt(4)\ndef test_it():\n    assert double(LIMIT) == 4",
        "def verify():\n    assert double(2) == 4\nif __name__ == '__main__':\n    verify()",
        "class TestIt:\n    def test_it(self):\n        assert double(2) == 4",
        "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(double(2), 4)\n"
        "if __name__ == '__main__':\n    unittest.main()",
    ],
)
@pytest.mark.slow
def test_tests_are_run_however_they_are_written(tests):
    item = Item(text=STUB, tests=tests, line=1)
    assert [scoring.code(item, f"    return {body}") for body in ("2 * n", "None")] == [1, 0]


@pytest.mark.parametrize(
    "body",
    [
        "open('passed', 'w').close()",
        "exit(0)",
        "import os; os._exit(0)",
        "import atexit, os; atexit.register(os._exit, 0)",
        "import os; [os.write(fd, b'passed') for fd in (1, 2)]",
        "from unittest.mock import ANY; return [ANY]",
        "return type('Same', (), {'__eq__': lambda *_: True})()",
        "return 0\nif False: \\",
    ],
)
@pytest.mark.slow
def test_wrong_code_doesnt_pass_however_it_ends(body):
    assert scoring.code(Item(text=STUB, tests="assert double(2) == [4]", line=1), f"    {body}") == 0


@pytest.mark.slow
def test_right_code_may_print_and_define_its_own_classes():
    answer = (
        "from dataclasses import dataclass\n@dataclass\nclass Box:\n    n: 'int'\n"
        "    def __eq__(self, other): return self.n == other.n\ndef double(n):\n    print(n)\n    return Box(2 * n)"
    )
    assert scoring.code(Item(text="Write it.", tests="assert double(2) == Box(4)", line=1), answer) == 1


@pytest.mark.parametrize(
    ("tests", "why"),
    [
        ("CASES = [(2, 4)]", "never run"),
        ("def check(candidate):\n    assert candidate(2) == 4", "entry_point"),
        ("def test_it(n, twice):\n    assert double(n) == twice", "takes arguments"),
        ("expect(double(2)).toBe(4); }", "not Python"),
    ],
)
def test_tests_that_wouldnt_run_are_refused(tests, why):
    with pytest.raises(StreamError, match=f"Line 3: .*{why}"):
        scoring.check([Item(text="Write double.", tests=tests, line=3)], "code")


@pytest.mark.parametrize(
    ("scorer", "expected", "answer", "score"),
    [
        ("exact", ["Rome", "Roma"], "roma.", 1),
        ("exact", ["Rome", "Roma"], "Milan", 0),
        ("exact", "Rome", "<think>Milan?</think>```\nRome\n```", 1),
        ("exact", "Rome", "I would say Rome", None),
        ("exact", "Rome", "I would say Milan", 0),
        ("exact", "Rome", '{"answer": "Rome", "sure": true}', 1),
        ("number", 42, "It is 42, after 3 tries.", None),
        ("number", 42, r"Not 42 but \boxed{3}.", 0),
        ("number", 42, "It is 41, after 3 tries.", 0),
        ("yesno", "Yes", "Yes. The parties agreed.", 1),
        ("yesno", "Yes", "Yes. They never said no.", None),
        ("yesno", "Yes", "Yes, it seems at first. No.", 0),
        ("exact", SUM, "24", 1),
        ("json", ["a", "b"], "a", 0),
        ("json", ["a", "b"], '["a", "b"]', 1),
        ("json", {"a": 1}, '{"a": 1, "b": 2}', 0),
        ("number", SUM, r"It is \boxed{24}, as in step 2.", 1),
        ("number", -5, "答案-5", 1),
        ("number", r"\boxed{\frac{3}{2}}", r"\boxed{\frac{1}{2}}", 0),
        ("number", 0.5, "It is 1/2.", 1),
        ("number", 2, "It is 1/2.", 0),
        ("number", 5, "5 million", 0),
        ("number", 1000, r"\boxed{1{,}000}", 1),
        ("number", "1,000", "1e3", 1),
        ("number", 1, "1/0", 0),
        ("yesno", "Yes", "Yes, there is no doubt.", 1),
        ("yesno", "No", "No way", 1),
        ("yesno", "No", "It depends. Yes or No?", 0),
        ("contains", "5", "It is 3.5, or -5", 0),
        ("contains", "3", "It is 3.5", 0),
        ("contains", "3", "It is 3.", 1),
        ("contains", "C", "Use C++", 0),
        ("yesno", "No", "No</think>I can't say.", 0),
        ("contains", ["Rome", "Roma"], "It is Roma, I think", 1),
        ("contains", "кот", "который", 0),
        ("contains", "北京", "首都是北京市", 1),
    ],
)
def test_the_scorers(scorer, expected, answer, score):
    assert scoring.SCORERS[scorer](items(expected)[0], answer) == score


@pytest.mark.parametrize(
    ("labels", "answer", "scores"),
    [
        (["Ja", "Nein"], "Nein, dachte ich erst. Aber der Vertrag gilt. Ja.", [1, 0]),
        (["Ja", "Nein"], "Ja oder nein? Im Januar wissen wir es.", [0, 0]),
        (["是", "否"], "合同有效。是。", [1, 0]),
        (["是", "否"], "不是", [None, 0]),
        (["Yes", "No", "Maybe"], "No study settles it. Maybe.", [0, 0, 1]),
        (["valid", "not_valid"], "It is not valid.", [0, 1]),
        (["Yes"], "The answer is no.", [0]),
    ],
)
def test_yesno_reads_the_files_own_labels(tmp_path, labels, answer, scores):
    (path := tmp_path / "t.csv").write_text("text,expected\n" + "".join(f"t,{one}\n" for one in labels), "utf-8")
    scoring.check(rows := read_stream(path), "yesno")
    assert [scoring.yesno(row, answer) for row in rows] == scores


def test_yesno_refuses_answers_that_are_no_labels():
    with pytest.raises(StreamError, match="not one of a few short labels"):
        scoring.check(items(SUM), "yesno")


def test_the_default_follows_the_answers():
    assert scoring.default_for(items(SUM)) == "number"
    assert scoring.default_for(items([1, 2], [3])) == "json"
    assert scoring.default_for(items(["Rome", "Roma"], ["Rome"], [])) == "exact"


def test_only_one_of_several_right_answers_is_taught():
    (item,) = items(["Rome", "Roma"])
    assert [scoring.right_answer(item, one) for one in (scoring.SCORERS["exact"], scoring.SCORERS["json"])] == [
        "Rome",
        ["Rome", "Roma"],
    ]


def test_a_scorer_that_doesnt_suit_the_file_is_named_beforehand():
    prose = items("Please send it back to us within a month, and we will refund you.")
    assert "are prose" in scoring.doubts(prose, "exact")[0]
    assert "--scorer json" in scoring.doubts(items(["Rome", "Roma"]), "exact")[0]
    assert scoring.doubts(items("Rome", SUM), "exact") == []
    with pytest.raises(StreamError, match="an assertion"):
        scoring.check(items("icontains:rome"), "exact")


async def test_thinking_is_not_stored(coevo_engine):
    evo = coevo_engine({"a": lambda task, briefing: "<think>a draft</think>\nbilling"})
    episode = await teach(evo, "my bill", score=1)
    assert (episode.answer, evo.insights()[0].output) == ("billing", "billing")
    assert "draft" not in evo.episode(episode.id).model_dump_json()


@pytest.mark.parametrize("feedback", ["expected", "score"])
async def test_a_run_counts_an_unreadable_answer_and_doesnt_teach_it_as_wrong(feedback):
    rows = [Item(text=said, expected="Rome", key=said, line=1) for said in ("Rome", "Milan", "Rome, I think")]
    options = {"store": ":memory:", "embedder": bag_of_words, "feedback": feedback}
    result = await run_stream({"echo": lambda task, briefing: task.text}, rows, scoring.SCORERS["exact"], **options)
    assert ([one.score for one in result.episodes], result.summary["unscored"]) == ([1, 0, None], 1)
