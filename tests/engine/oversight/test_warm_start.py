import pytest

from coevo_plugins import SetupError, hookimpl, tagged, write_report
from coevo_plugins.testing import bag_of_words
from support import Clerk, teach
from tool_support import TOOLS, Chain, Desk, calls

pytestmark = pytest.mark.usefixtures("both_databases")

ROWS = [{"Question": "lost my badge", "label": "security"}, ("printer is jammed", "facilities")]


async def answer(evo, text="lost my badge", **tags):
    return (await evo.solve(text, **tags)).answer


async def test_history_that_was_loaded_before_any_agent_is_used_with_no_call_and_no_second_embedding(
    coevo_engine, coevo_model, tmp_path
):
    embedded, seen = [], []

    def counting(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    options = {"store": tmp_path / "s.db", "embedder": counting}
    coevo_engine(**options).add_examples(iter(ROWS), progress=lambda *counts: seen.append(counts))
    evo = coevo_engine({"a": Clerk()}, **options)
    answers = [await answer(evo, "the printer is jammed", type="t"), await answer(evo, "lost my badge again")]
    assert (answers, coevo_model.calls, seen, len(embedded)) == (["facilities", "security"], [], [(2, 2)], 4)
    write_report(evo, tmp_path / "r.html")
    assert "from labelled history" in (tmp_path / "r.html").read_text()


async def test_loading_twice_adds_nothing_and_one_rollback_undoes_a_load(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    first = evo.add_examples(ROWS)
    assert evo.add_examples(ROWS).data == {"added": 0, "known": 2, "undo": None}
    second = evo.add_examples([("lost my badge", "desk"), ("lost my badge", "reception")])
    assert (await answer(evo), len(evo.insights())) == ("reception", 2)
    evo.rollback(second.data["undo"])
    assert await answer(evo) == "security"
    evo.rollback(first.data["undo"])
    assert (evo.insights(), evo.add_examples(ROWS).data["added"], await answer(evo)) == ([], 2, "security")


async def test_a_correction_replaces_it_and_loading_again_does_not_undo_that(coevo_engine):
    evo = coevo_engine({"a": Clerk()})
    evo.add_examples(ROWS)
    await teach(evo, "lost my badge", expected="reception")
    evo.add_examples(ROWS)
    assert sorted(one.answer for one in evo.insights()) == ["facilities", "reception"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "no label"}, "neither an expected answer"),
        ({"text": "no label", "expected": float("nan")}, "neither an expected answer"),
        ((" ", "x"), "no text"),
        ("only text", "is a str"),
        ({"text": "x", "expected_calls": "refund("}, ""),
        ({"text": "x", "expected_calls": [3]}, "takes a list"),
        ({"text": "x", "expected": "y", "scope": "s" * 300}, "scope"),
        ({"text": "x", "answer": "y", "label": "z"}, "could each be"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_loaded(coevo_engine, row, message):
    evo = coevo_engine()
    with pytest.raises(SetupError, match=rf"rows\[2\].*{message}"):
        evo.add_examples([*ROWS, row])
    assert (evo.insights(), evo.checkpoints()) == ([], {})


async def test_it_is_scoped_redacted_and_forgotten_like_any_example(coevo_engine):
    @hookimpl
    def coevo_redact(text):
        return text.replace("Ann", "[name]")

    evo = coevo_engine({"a": Clerk()}, plugins=[coevo_redact])
    with tagged(scope="ann"):
        evo.add_examples([("Ann lost my badge", "security"), {"text": "lost my badge", "expected": "desk", "scope": 7}])
    assert [await answer(evo, scope=scope) for scope in ("ann", 7, "bob")] == ["security", "desk", "no idea"]
    assert evo.insights(scope="ann")[0].text == "[name] lost my badge"
    evo.forget(scope="ann")
    assert [one.scope for one in evo.insights(retired=True)] == ["7"]


async def test_a_tool_agent_gets_the_calls_and_no_bare_answer(coevo_engine):
    evo = coevo_engine({"desk": (desk := Desk())})
    evo.add_examples([{"text": "Parcel A1 is damaged", "expected_calls": calls("A1", "escalate")}, *ROWS])
    await evo.solve("Parcel B2 is damaged", tools=TOOLS)
    assert (desk.ran, "security" in str(desk.requests)) == ([("escalate", "B2")], False)


async def test_a_seat_of_a_team_gets_only_what_was_loaded_for_it(coevo_engine):
    evo = coevo_engine([chain := Chain("clerk")])
    evo.add_examples(ROWS)
    evo.add_examples([("lost my key", "locksmith")], agents="shop/writer")
    await evo.solve("lost my badge", type="t")
    assert [[one.answer for one in chain.briefings[seat].examples] for seat in Chain.NAMES] == [[], [], ["locksmith"]]
    with pytest.raises(SetupError, match="no agent 'writer'"):
        evo.add_examples(ROWS, agents="writer")
