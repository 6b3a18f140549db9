import json
from datetime import date

import openpyxl
import pytest

from coevo_plugins.files.rows import StreamError
from coevo_plugins.streams.reader import read_stream

TASKS = [("Café, or tea?", "007"), ("Two\nlines", "1.50")]
CSV = 'text,expected\n"Café, or tea?",007\n"Two\nlines",1.50\n'
OBJECTS = [json.dumps({"text": text, "expected": expected}) for text, expected in TASKS]


@pytest.fixture
def read(tmp_path):
    def read(name, content, columns=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(item.text, item.expected) for item in read_stream(tmp_path / name, columns, **options)]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("t.csv", CSV.replace("\n", "\r\n").encode(e)) for e in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        ("t.csv", 'sep=;\nMay, part 1;\n;\n Question ;LABEL;Notes\nCafé, or tea?;007;\n\n"Two\nlines";1.50\n'),
        ("t.csv", 'text, expected\n"Café, or tea?" , 007\ntext, expected\n"Two\nlines", 1.50,,\n'),
        ("t.tsv", 'Target\tPrompt\n007\tCafé, or tea?\n1.50\t"Two\nlines"'),
        ("t.txt", CSV),
        ("t.csv", f"```csv\n{CSV.replace(' ', chr(0xA0))}```\n"),
        ("t.json", f"[\n{OBJECTS[0]},\n{OBJECTS[1]},\n]"),
        ("t.json", f'{{"tasks": [{", ".join(OBJECTS)}]}}'),
        ("t.jsonl", f'```json\n// May\n{OBJECTS[0]}\n\n{{"Input": "Two\\nlines", "answer": 1.50}}\n```'),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, name, content):
    assert read(name, content) == TASKS


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tasks")
    for row in (
        ["May"],
        [],
        ["Question", "Answer", "Type"],
        ["a", 7, "Codes"],
        ["b", 1.5],
        ["c", date(2025, 1, 2), "codes."],
        [12, 0.125, "x"],
    ):
        sheet.append(row)
    sheet["B4"].number_format, sheet["B5"].number_format, sheet["B7"].number_format = "000", "0.00", "0.0"
    sheet.merge_cells("C4:C5")
    book.save(path := tmp_path / "t.xlsx")
    assert [(i.line, i.text, i.expected, i.type) for i in read_stream(path)] == [
        (4, "a", "007", "Codes"),
        (5, "b", "1.50", "Codes"),
        (6, "c", "2025-01-02", "Codes"),
        (7, "12", "0.125", "x"),
    ]
    sheet.append(["a_x000D_\nb", 2134])
    sheet["B8"].number_format = "00000-0000"
    book.save(path)
    assert [(i.text, i.expected) for i in read_stream(path)[-1:]] == [("a\nb", "00000-2134")]
    book.create_sheet("June").append(["text"])
    book.save(path)
    with pytest.raises(StreamError, match="the sheets Tasks and June"):
        read_stream(path)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        (["1,5", "1,234", "1.234,50 €", "1 000"], ["1.5", "1.234", "1234.50 €", "1000"]),
        (["1.5", "1,234", "2,5E+04"], ["1.5", "1,234", "25000"]),
    ],
)
def test_decimal_commas(read, written, wanted):
    content = "text;expected\n" + "".join(f"q;{number}\n" for number in written)
    assert [expected for _, expected in read("t.csv", content, numbers=True)] == wanted


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "question,input,answer\na,b,1", "line 1: 'question' and 'input' could each be the text"),
        ("t.csv", "body,answer\na,1", "only: body, answer. Name it with --column text=NAME"),
        ("t.csv", "text,expected\na,1\nb, c,2", "line 3: more cells than the header"),
        ("t.csv", 'text,expected\n"a,1\nb,2\n', "line 2: a quotation mark"),
        ("t.csv", "text,expected\n,1", "line 2: the task's text is empty"),
        ("t.csv", "text,expected\na,#N/A", "line 2: a cell holds the spreadsheet error"),
        ("t.csv", "text;expected\na;12\nb;1,234", "line 3: 1,234 could be a decimal or thousands"),
        ("t.csv", "text,expected\nщюжлф,1".encode("cp1251"), "line 2: this is not UTF-8"),
        ("t.json", f"[{OBJECTS[0]},", "never closed"),
        ("t.csv", "text,expected\na,1\nTotal,1", "line 3: this looks like a row of totals"),
        ("t.tsv", 'text\texpected\n"a\t1\nb 15"\t2', "line 2: a quotation mark makes one cell"),
        ("t.json", '["a"]', "must be a JSON object"),
        ("t.xlsx", b"PK\x03\x04 cut off", "can't be read as an .xlsx workbook"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(StreamError, match=message):
        read(name, content, numbers=True)


def test_a_dry_run_prints_what_was_read_with_the_columns_named(coevo, tmp_path):
    (path := tmp_path / "t.csv").write_text("Body,question,Desk\nbadge,ignored,007\n")
    flags = ["--dry-run", "--json", "--column", "text=body", "--column"]
    assert json.loads(coevo("run", path, *flags, "expected=Desk")[1])["read"] == [{"text": "badge", "expected": "007"}]
    assert "no column 'Dsk'" in coevo("run", path, *flags, "expected=Dsk")[2]


def test_columns_that_only_share_a_name_with_ours_do_not_stop_a_file(tmp_path):
    row = {"text": "Fix a shelf", "expected": "joinery", "tools": "hammer, nails", "comment": {"by": "Ann"}}
    (path := tmp_path / "t.jsonl").write_text(json.dumps(row))
    assert [(item.expected, item.tools) for item in read_stream(path)] == [("joinery", None)]
