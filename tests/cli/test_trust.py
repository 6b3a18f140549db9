import json

import pytest

from coevo_plugins import tagged
from support import Clerk, teach

RULE = "Send red parcels by van."


@pytest.fixture
def evo(coevo_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("COEVO_STORE", str(tmp_path / "s.db"))
    evo = coevo_engine({"a": Clerk()}, store=tmp_path / "s.db", model=None)
    for key in "abc":
        with tagged(scope=f"scope-{key}", key=key):
            evo.solve_sync("task")
    return evo


def teachers(evo):
    return [one.feedback and (one.feedback.by, one.feedback.share) for one in evo.episodes()]


@pytest.mark.slow
def test_flags_say_who_gives_feedback(coevo, evo):
    assert coevo("feedback", "--key", "a", "--comment", RULE, "--by", "customer")[0] == 0
    assert coevo("feedback", "--key", "b", "--comment", RULE, "--share")[0] == 0
    assert "by= takes" in coevo("feedback", "--key", "c", "--score", 1, "--by", "me")[2]
    assert teachers(evo) == [("customer", False), ("staff", True), None]


@pytest.mark.parametrize(("flags", "unsaid"), [((), "staff"), (("--by", "customer"), "customer")])
def test_columns_say_who_gives_feedback(coevo, evo, tmp_path, flags, unsaid):
    (file := tmp_path / "f.csv").write_text(
        f"key,comment,By,Share\na,{RULE}, Customer ,FALSE\nb,{RULE},staff,yes\nb,No.,customer,0\nc,{RULE},,\n"
    )
    assert f"and {2 + len(flags) // 2} as customers'" in coevo("feedback", "--file", file, *flags)[1]
    assert teachers(evo) == [("customer", False), ("staff", True), (unsaid, False)]


@pytest.mark.parametrize(
    ("cells", "message"), [("ann,", "by= takes"), ("customer,yes", "Only staff"), (",maybe", "yes or no")]
)
def test_a_bad_row_is_named_and_nothing_is_recorded(coevo, evo, tmp_path, cells, message):
    (file := tmp_path / "f.csv").write_text(f"key,score,by,share\na,1,,\nb,1,{cells}\n")
    status, _, error = coevo("feedback", "--file", file)
    assert (status, "line 3" in error, message in " ".join(error.split()), teachers(evo)) == (1, True, True, [None] * 3)


@pytest.mark.slow
async def test_conflicts_and_proposals_wait_in_one_place(coevo, evo, tmp_path):
    mine = evo.add_insight("Always refund late parcels.")
    await teach(evo, "task", rule="Never refund late parcels.", replaces=mine.id)
    await teach(evo, "I am ann@example.com", rule="Copy <b>ann@example.com</b> on invoices.")
    for scope in "xyz":
        await teach(evo, "task", scope=scope, rule=RULE)
    conflict, detail, proposal = (one["id"] for one in json.loads(coevo("status", "--json")[1])["pending"])
    coevo("report", "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text().partition('id="pending"')[2].partition("</table>")[0]
    for text in (coevo("status")[1], page):
        assert all(
            part in text for part in (conflict, detail, proposal, "contradicts", "personal detail", "in 3 scopes")
        )
    assert "<b>ann" not in page
    assert "none was rejected" in coevo("insights", "reject", detail, "nope")[2]
    assert "Approved 1. 2 would overrule a person or spread" in coevo("insights", "approve", "--all")[1]
    assert coevo("insights", "reject", detail)[1] == "Rejected 1.\n"
    assert coevo("insights", "approve", conflict)[1] == "Approved 1.\n"
    assert {one.text for one in evo.rulebooks(type="t")[0].rules} == {"Never refund late parcels.", RULE}
