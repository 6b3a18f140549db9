import pytest

from coevo_plugins import Briefing, Call, Insight, Origin, Task
from coevo_plugins.kit import MessageForm, RunLog

FORM = MessageForm(str, str, lambda one, text: f"{text}\n{one}")


class Refused(Exception):
    status_code = 400


def note_after(first, second):
    """The lines that a second turn adds, where each turn's lessons are given as letters in order of rank."""
    additions = {}
    for turn, (letters, chat) in enumerate(((first, ["hi"]), (second, ["hi", "yes?", "well"]))):
        briefing = Briefing(lessons=[Insight(text=letter) for letter in letters])
        call = Call(str(turn), Task(text=chat[-1]), {"a": briefing}, additions=additions)
        _, told = RunLog(call).continued("a", chat, FORM)
    return " ".join(" ".join(line.split()[:2]) for line in told[-1].splitlines()[3:-2] if line)


@pytest.mark.parametrize(
    ("first", "second", "note"),
    [
        ("AB", "AB", ""),
        ("AB", "CAB", "House rules. 1. C"),
        ("AB", "ABC", "More house 1. C"),
        ("AB", "ACB", "House rules. 1. A 2. C"),
        ("ABC", "BAC", "House rules. 1. B"),
        ("AB", "CB", 'These no - "A" House rules. 1. C'),
    ],
)
def test_a_note_says_only_what_gives_the_rules_their_new_order(first, second, note):
    assert note_after(first, second) == note


def test_a_refusal_costs_the_examples_then_all_but_the_rules_and_is_logged(caplog):
    rule = Insight(text="rule", origin=Origin(plugin="a person"))
    full = Briefing(
        persona="calm",
        lessons=[rule, Insight(text="guess")],
        comments=[Insight(kind="comment", text="task", output="remark")],
        examples=[Insight(kind="example", text="task", output="answer")],
    )
    log, sent = RunLog(Call("1", Task(text="hi"), {"a": full})), []

    def ask():
        while True:
            with log.retry_on_overflow("a"):
                sent.append(log.briefing("a"))
                raise Refused

    with pytest.raises(Refused):
        ask()
    assert sent == [full, full.model_copy(update={"examples": []}), Briefing(lessons=[rule])]
    assert "1 of its comments, 1 of its lessons, its persona" in caplog.text
