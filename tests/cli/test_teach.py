import pytest

from support import Clerk


@pytest.mark.slow
def test_a_file_is_loaded_once_into_a_new_store(coevo, evolve, tmp_path):
    (file := tmp_path / "history.csv").write_text(
        "Body;Label;notes\nI lost my badge;security;\nThe printer is jammed;007;x\n"
    )
    command = ("teach", file, "--store", store := tmp_path / "s.db")
    assert ("--column text=NAME" in " ".join(coevo(*command)[2].split()), store.exists()) == (True, False)
    assert (
        "added: 2. Already known: 0. To undo this, run: coevo rollback before-teach-1"
        in coevo(*command, "--column", "text=Body")[1]
    )
    assert "added: 0. Already known: 2." in coevo(*command, "--column", "text=Body")[1]
    assert evolve({"a": Clerk()}, store=store).solve_sync("Paper is stuck in the printer").answer == "007"


def test_a_bad_line_is_named(coevo, tmp_path):
    (file := tmp_path / "history.jsonl").write_text('{"text": "a", "expected": "b"}\n{"text": "c"}\n')
    status, _, error = coevo("teach", file, "--store", tmp_path / "s.db")
    assert (status, "line 2: it has neither" in error) == (1, True)


def test_rows_that_were_rated_bad_are_counted_once(coevo, tmp_path):
    (file := tmp_path / "export.csv").write_text("input,output,score\npay,Paid.,1\ncancel,Gone.,0\n")
    _, out, error = coevo("teach", file, "--store", tmp_path / "s.db")
    assert ("added: 1." in out, error.count("Skipped 1 of 2 rows"), "not used" in error) == (True, 1, False)
