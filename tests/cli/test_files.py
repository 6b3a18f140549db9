import gzip
import json
from datetime import date

import openpyxl
import pyarrow.parquet
import pytest

from coevo_plugins.files import rows
from coevo_plugins.files.header import StreamError
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.decoding import FileWarning
from coevo_plugins.streams.reader import read_stream

TASKS = [("Café, or tea?", "007"), ("Two\nlines", "1.50")]
CSV = 'text,expected\n"Café, or tea?",007\n"Two\nlines",1.50\n'
OBJECTS = [json.dumps({"text": text, "expected": expected}) for text, expected in TASKS]


@pytest.fixture
def read(tmp_path):
    def read(name, content, columns=None, encoding=None, part=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        items = read_stream(tmp_path / name, Reading(columns or {}, encoding, part), **options)
        return [(item.text, item.expected) for item in items]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("t.csv", CSV.replace("\n", "\r\n").encode(e)) for e in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        ("t.csv", 'sep=;\nMay, part 1;\n;\n Question ;LABEL;Notes\nCafé, or tea?;007;\n\n"Two\nlines";1.50\n'),
        ("t.csv", 'text, expected\n"Café, or tea?" , 007\ntext, expected\n"Two\nlines", 1.50,,\n'),
        ("t.tsv", 'Target\tPrompt\n007\tCafé, or tea?\n1.50\t"Two\nlines"'),
        ("t.txt", CSV),
        ("t.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("t.json", f'{{"canary": "x", "examples": [{", ".join(OBJECTS)}], "tags": ["a"]}}'),
        ("t.json", f'{{"data": [{", ".join(OBJECTS)}], "version": "2"}}'),
        ("t.json", json.dumps(TASKS)),
        ("t.json", json.dumps({"text": dict(enumerate(dict(TASKS))), "label": {"0": "007", "1": "1.50"}})),
        ("t.json", json.dumps({"text": list(dict(TASKS)), "label": ["007", "1.50"]})),
        ("t.json", json.dumps({"features": [{"name": "a"}], "rows": [{"row": json.loads(one)} for one in OBJECTS]})),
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
        ("t.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "Can't read .* ended before"),
        ("t.jsonl", '{"messages": [{"role": "System."}, {"role": "caller"}]}', "the role 'caller'"),
        ("t.json", '{"instruction": "Pet?", "input": "", "output": "cat", "text": "Pet? cat"}', "the whole prompt"),
        ("t.parquet", b"PAR1 cut off", "can't be read as Parquet"),
        ("t.json", '{"train": [["a", "b"]], "test": [["c", "d"]]}', "the lists train, test could each be meant"),
        ("t.jsonl", '{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "line 1: .*an image"),
        ("t.json", f"[{OBJECTS[0]},", "never closed"),
        ("t.tsv", 'text\texpected\n"a\t1\nb 15"\t2', "line 2: a quotation mark makes one cell"),
        ("t.json", '["a"]', "must be a JSON object"),
        ("t.xlsx", b"PK\x03\x04 cut off", "can't be read as an .xlsx workbook"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, name, content, message):
    with pytest.raises(StreamError, match=message):
        read(name, content, numbers=True)


def test_a_last_task_may_say_total(read):
    assert read("t.csv", "text,expected\nSum,Summe\nTotal,Gesamt")[-1] == ("Total", "Gesamt")


def test_a_dry_run_prints_what_was_read_with_the_columns_named(coevo, tmp_path):
    (path := tmp_path / "t.csv").write_text("Body,question,Desk\nbadge,ignored,007\n")
    flags = ["--dry-run", "--json", "--column", "text=body", "--column"]
    assert json.loads(coevo("run", path, *flags, "expected=Desk")[1])["read"] == [{"text": "badge", "expected": "007"}]
    assert "no column 'Dsk'" in coevo("run", path, *flags, "expected=Dsk")[2]


def test_columns_that_only_share_a_name_with_ours_do_not_stop_a_file(tmp_path):
    row = {"text": "Fix a shelf", "expected": "joinery", "tools": "hammer, nails", "comment": {"by": "Ann"}}
    (path := tmp_path / "t.jsonl").write_text(json.dumps(row))
    assert [(item.expected, item.tools) for item in read_stream(path)] == [("joinery", None)]


def test_a_guessed_encoding_is_named_and_can_be_corrected(read):
    polish = "text,expected\npłatność,1".encode("cp1250")
    with pytest.warns(FileWarning, match="read as Windows-1252, which gives 'p³atno.*--encoding"):
        read("t.csv", polish)
    assert read("t.csv", polish, encoding="cp1250") == [("płatność", "1")]
    for encoding, message in (("utf-8", "line 2: this is not utf-8"), ("klingon", "no encoding 'klingon'")):
        with pytest.raises(StreamError, match=message):
            read("t.csv", polish, encoding=encoding)


def test_parquet(tmp_path):
    table = {"question": ["a", "b"], "answers": [{"text": ["x", "y"], "answer_start": [0, 4]}, None]}
    pyarrow.parquet.write_table(pyarrow.table(table | {"id": [1.0, float("nan")]}), path := tmp_path / "t.parquet")
    assert [(one.text, one.expected, one.id) for one in read_stream(path)] == [
        ("a", ["x", "y"], "1.0"),
        ("b", None, None),
    ]


def test_a_file_past_the_limit_is_refused_packed_or_not(read, monkeypatch):
    monkeypatch.setattr(rows, "FILE_BYTES", 200)
    for name, content in (("t.csv", CSV * 9), ("t.csv.gz", gzip.compress(CSV.encode() * 9))):
        with pytest.raises(StreamError, match="over 200 bytes"):
            read(name, content)


def test_a_data_sets_nested_rows_inherit_their_passage_and_columns_are_joined(read):
    answers = [{"text": "red", "answer_start": 6}] * 2
    passage = {"context": "It is red.", "qas": [{"question": "Colour?", "answers": answers}]}
    content = json.dumps({"version": "1", "data": [{"paragraphs": [passage]}]})
    with pytest.warns(FileWarning, match="not used: 'context'"):
        assert read("t.json", content) == [("Colour?", ["red"])]
    assert read("t.json", content, {"text": "context+question"})[0][0] == "context: It is red.\n\nquestion: Colour?"
    quiz = json.dumps({"question": {"stem": "Which?", "choices": ["a", "b"]}, "answerKey": "B"})
    joined = read("t.jsonl", quiz, {"text": "question.stem+question.choices"})
    assert joined == [('stem: Which?\n\nchoices: ["a", "b"]', "B")]
    assert read("t.json", '{"data": [["a", "b"]], "test": [["c", "d"]]}', part="test") == [("c", "d")]


def test_the_command_names_unused_columns_in_plain_words(coevo, tmp_path):
    (path := tmp_path / "t.csv").write_text("Body,question,answer,output\nKim has 9.,How many?,9,8\n")
    assert coevo("run", path, "--dry-run")[2].startswith(f"{path}: these columns are not used: 'Body', 'output'.")


def test_an_instruction_is_the_task_where_there_is_no_input(tmp_path):
    given = [
        {"instruction": "Sort.", "input": "2 1", "output": "1 2"},
        {"instruction": "Hi", "input": "", "output": "Ho"},
    ]
    (path := tmp_path / "t.json").write_text(json.dumps([*given, {"instruction": "Up", "response": "Down"}]))
    found = [(one.instructions, one.text, one.expected) for one in read_stream(path)]
    assert found == [("Sort.", "2 1", "1 2"), (None, "Hi", "Ho"), (None, "Up", "Down")]


def test_chat_messages(tmp_path):
    def say(*turns):
        return [dict(zip(("role", "content"), turn.split(": "), strict=True)) for turn in turns]

    tools = [{"type": "function", "function": {"name": "find"}}]
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]}
    given = [
        {"messages": say("system: Route.", "user: badge", "assistant: personnel")},
        {"input": say("user: a", "assistant: b", "user: c"), "ideal": ["d", "e"]},
        {"conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "ho"}]},
        {"messages": [*say("user: where"), call, *say("tool: here"), call], "tools": tools},
        {"messages": [*say("user: thanks", "assistant: Welcome."), call | {"weight": 0}], "tools": tools},
    ]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, given)))
    items = read_stream(path)
    assert [(one.instructions, one.text, one.expected) for one in items[:3]] == [
        ("Route.", "badge", "personnel"),
        (None, "User: a\n\nAssistant: b\n\nUser: c", ["d", "e"]),
        (None, "hi", "ho"),
    ]
    assert [[call.name for call in one.expected_calls] for one in items[3:]] == [["find"], []]


def test_what_a_data_set_says_of_all_its_tasks_is_kept(tmp_path):
    rows = {"task_prefix": "Reverse it: ", "examples": [{"input": "abc", "target": "cba"}]}
    (path := tmp_path / "t.json").write_text(json.dumps(rows))
    assert read_stream(path)[0].instructions == "Reverse it:"
