import json
import re
import shlex

import pytest

from coevo_plugins import Briefing, Call, Insight, Reply, SetupError, Task, write_report
from coevo_plugins.cli import demo_rules
from coevo_plugins.streams.agents import choose_agents
from coevo_plugins.testing import bag_of_words
from support import Clerk
from tool_stream_support import write

RULES = [
    "Refunds over 200 go to a manager.",
    "# Use *no* <b>markup</b> <!-- id: x --> in C:\\temp, or `a_b`.",
    "3. Écris « merci ».",
]


@pytest.fixture
def evo(evolve, tmp_path):
    evo = evolve({"a": Clerk(), "b": Clerk()}, store=tmp_path / "s.db", embedder=bag_of_words)
    for rule in (RULES[0], *RULES[::-1]):  # the latest comes first
        evo.feedback_sync(evo.solve_sync("task"), score=0, rule=rule)
        evo.settle_sync()
    return evo


@pytest.fixture
def saved(evo, tmp_path):
    evo.save_rules(tmp_path / "rules.md")
    return tmp_path / "rules.md"


def books(evo):
    return {book.agent: [one.text for one in book.rules] for book in evo.rulebooks()}


@pytest.mark.slow
def test_rules_are_printed_as_the_model_sees_them_with_source_and_evidence(evo, coevo):
    printed = coevo("rules", "a", "--store", evo.store)[1]
    assert all(f"  {line}\n" in printed for line in evo.rulebooks()[0].text.split("\n"))
    assert "by staff at episode 1; given 2 times" in printed
    assert [one["agent"] for one in json.loads(coevo("rules", "--store", evo.store, "--json")[1])] == ["a", "b"]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_an_unedited_file_changes_nothing_however_it_was_saved(evo, saved, encoding, newline):
    before = evo.insights(retired=True)
    saved.write_text(saved.read_text(encoding="utf-8"), encoding=encoding, newline=newline)
    evo.load_rules(saved)
    assert evo.insights(retired=True) == before


@pytest.mark.slow
def test_edits_are_loaded_as_one_change_that_can_be_undone(evo, saved, coevo):
    text = saved.read_text(encoding="utf-8")
    first, second, third = re.findall(r"^\d\. .*\n", text, re.M)[:3]
    edited = third + "- Say hello,\n  warmly.\n" + first.replace("200", "500")
    saved.write_text(text.replace(first + second + third, edited, 1), encoding="utf-8")
    evo.feedback_sync(evo.solve_sync("task"), rule="Quote the ticket number.")
    evo.settle_sync()
    before = books(evo)
    assert "1 added, 1 changed, 1 removed" in coevo("rules", "--store", evo.store, "--load", saved)[1]
    edited = [RULES[2], "Say hello, warmly.", "Refunds over 500 go to a manager."]
    assert [one for one in books(evo)["a"] if one != "Quote the ticket number."] == edited
    assert len(books(evo)["a"]) == 4
    assert set(books(evo)["b"]) == {"Refunds over 500 go to a manager.", *RULES[1:], "Quote the ticket number."}
    evo.rollback("before-rules-1")
    assert books(evo) == before


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ("## nobody\n1. A rule.\n", "no agent 'nobody'"),
        ("\nA stray paragraph.\n", "line \\d+: expected a heading"),
        pytest.param(f"4. {'long ' * 7000}\n", "Line 21 .*the limit is 32,000", id="too long"),
    ],
)
def test_a_bad_file_is_refused_whole(evo, saved, more, why):
    before = evo.insights(retired=True)
    saved.write_text(saved.read_text(encoding="utf-8").replace("200 go", "500 go") + more, encoding="utf-8")
    with pytest.raises(SetupError, match=why):
        evo.load_rules(saved)
    assert (evo.insights(retired=True), evo.checkpoints()) == (before, {})


@pytest.mark.parametrize(
    ("pattern", "edited", "rules"),
    [
        (r"^2\. .*", r"<!-- \g<0> -->", [RULES[0], RULES[2]]),
        (r"^2\. .*", r"<!-- \g<0>", [RULES[0], RULES[2]]),
        (r"^2\. .*\n3\. .*", r"<!--\n\g<0>\n-->", RULES[:1]),
        (r"(?<!\\)<!--[^>]*-->", "", RULES),
        (
            r"^3\. .*",
            r"\g<0>\n4. Refund if:\n   - it is late\n\n\t- it broke",
            [*RULES, "Refund if: - it is late - it broke"],
        ),
        (r"^3\. .*", "\\g<0>\n4.Be brief, in\n2.5 lines.\n\u2022 Sign.", [*RULES, "Be brief, in 2.5 lines.", "Sign."]),
        ("200 go", "500 go", ["Refunds over 500 go to a manager.", *RULES[1:]]),
    ],
)
def test_a_file_as_people_edit_it_means_what_it_shows_however_often_it_is_loaded(evo, saved, pattern, edited, rules):
    saved.write_text(re.sub(pattern, edited, saved.read_text(encoding="utf-8"), flags=re.M), encoding="utf-8")
    for _ in range(2):
        evo.load_rules(saved)
        assert books(evo) == {"a": rules, "b": rules}


@pytest.mark.slow
def test_a_shared_rule_cant_be_reworded_under_one_customers_heading(evo, saved, coevo):
    coevo("rules", "--store", evo.store, "--scope", "acme", "--save", saved)
    saved.write_text(saved.read_text(encoding="utf-8").replace("200 go", "900, for Acme, go"), encoding="utf-8")
    with pytest.raises(SetupError, match="also applies beyond this type or scope"):
        evo.load_rules(saved)
    assert books(evo)["a"] == RULES


@pytest.mark.slow
def test_a_load_prints_what_changed_and_a_command_that_undoes_it(evo, saved, coevo):
    saved.write_text(saved.read_text(encoding="utf-8").replace("200 go", "500 go"), encoding="utf-8")
    printed = coevo("rules", "--store", evo.store, "--load", saved)[1]
    assert (f"- a: {RULES[0]}\n" in printed, "+ b: Refunds over 500" in printed) == (True, True)
    coevo(*shlex.split(printed.partition("undo it: coevo ")[2]))
    assert books(evo)["a"] == RULES


def test_coevo_run_leaves_room_for_a_check_before_a_short_answer(server):
    (agent,), _ = choose_agents(None, ["small"], server.url, None, short=True)
    for check in ("", "Red? Yes."):
        example = Insight(kind="example", text="red", output="van", check=check)
        agent.run(Call("e", Task(text="blue"), {"small": Briefing(examples=[example])}))
    assert [one["max_tokens"] for one in server.requests] == [32, 288]


@pytest.mark.slow
def test_the_report_shows_the_rulebook_and_that_a_person_taught_it(evo, tmp_path):
    write_report(evo, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (page.count('class="rulebook"'), "<b>markup</b>" in page) == (2, False)
    assert "<td>a person</td><td>a</td><td>3</td>" in page


@pytest.mark.slow
def test_coevo_run_scores_yes_or_no_and_has_another_model_write(coevo, server, tmp_path):
    rows = [{"text": f"Case {n}", "type": "t", "expected": "No" if n else "Yes"} for n in range(40)]
    server.reply = lambda messages: "{}" if "edit the rules" in messages[-1]["content"] else "No doubt about it. Yes."
    given = ("--store", tmp_path / "r.db", "--model", "small", "--base-url", server.url, "--writer", "large", "--json")
    assert json.loads(coevo("run", write(tmp_path / "t.jsonl", rows), *given)[1])["score"] == 1 / 40
    asked = {(one["model"], "edit the rules" in one["messages"][-1]["content"]) for one in server.requests}
    assert asked == {("small", False), ("large", True)}


@pytest.mark.slow
def test_the_second_demo_prints_the_rulebook_of_a_team_with_tools(coevo, monkeypatch, tmp_path):
    rows = {row["text"]: row for row in map(json.loads, demo_rules._STREAM.read_text().splitlines())}

    def local(messages):
        if "<tools>" not in messages[0]["content"] or (row := rows.get(messages[-1]["content"])) is None:
            return Reply(text="Done.")
        (call,) = row["expected_calls"]
        known = row.get("comment", "") in messages[0]["content"]
        return Reply(text=f"<tool_call>{json.dumps(call if known else call | {'name': 'book_flight'})}</tool_call>")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo_rules, "load_model", lambda *_, **__: local)
    status, out, err = coevo("demo", "--scenario", "rules", "--limit", 16)
    assert (status, "SmolLM3-3B (6 GB)" in " ".join(err.split())) == (0, True)
    assert all(f". {row['comment']}" in out for row in rows.values() if "comment" in row)
    assert ("0.25 frozen, 1.00 evolved" in out, "It took 3 corrections" in out) == (True, True)
