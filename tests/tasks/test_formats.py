import csv
import gzip
import io
import json
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pytest

from odqs.core.errors import InputError
from odqs.tasks import MAX_ROW_CHARS, formats, read_rows

ROWS = [
    {"id": 7, "question": 'Zoë says "add",\nso 3 + 4?', "answer": 7},
    {"id": 8, "question": "Half of 5; exactly?", "answer": 2.5},
    {"id": 9, "question": "A tenth?", "answer": 0.1},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def with_answers(answers):
    return pa.Table.from_pylist(ROWS).set_column(2, "answer", answers)


CSV = as_csv()
SAME = {
    "bom-crlf.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n").replace("\\n", "\\r\\n"),
    "blank-lines.jsonl": "\n \n" + JSONL.replace("\n", "\n\n{}\n"),
    "joined.jsonl": JSONL.replace("\n", "\n\ufeff"),
    "no-last-newline.ndjson": JSONL.rstrip(),
    "text-numbers.jsonl": JSONL.replace(": 7", ': "7"').replace("2.5", '"2.5"'),
    "float-numbers.jsonl": JSONL.replace(": 7", ": 7.0").replace("0.1", "1e-1"),
    "nan-notes.jsonl": JSONL.replace("}", ', "notes": NaN}'),
    "array.jsonl": json.dumps(ROWS),
    "array.json": json.dumps(ROWS, indent=2),
    "lines.json": JSONL,
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "UPPER.JSONL.GZ": gzip.compress(JSONL.encode()),
    "plain.csv": CSV,
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "last-comma.json": json.dumps(ROWS, indent=1).removesuffix("\n]") + ",\n]\n",
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": as_csv(delimiter=";"),
    "excel-hint.csv": "sep=;\n" + as_csv(delimiter=";"),
    "tabs.tsv": as_csv(delimiter="\t"),
    "all-quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "blank-rows.csv": "\n,,\n" + CSV + ",,\n\n , ,\n",
    "other-names.csv": CSV.replace("id,question,answer", "Task ID,PROBLEM ,Final Answer"),
    "spaced.csv": CSV.replace("id,question,", "id, question, ").replace("7,", "7, "),
    "pandas.csv": as_csv([{"": i, **row, "id": float(row["id"])} for i, row in enumerate(ROWS)]),
    "spare-column.csv": as_csv([{**row, "": ""} for row in ROWS]),
    "joined.csv": CSV.replace("8,", "\ufeffid,question,answer\n8,"),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "plain.parquet": pa.Table.from_pylist(ROWS),
    "float32.parquet": with_answers(pa.array([7, 2.5, 0.1], pa.float32())),
    "decimal.parquet": with_answers(pa.array([Decimal("7"), Decimal("2.5"), Decimal("0.1")])),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_tasks_of_a_clean_one(load, name):
    tasks = list(load(name, SAME[name]))
    assert tasks == list(load("clean.jsonl", JSONL))
    assert [(task.id, task.fields["answer"]) for task in tasks] == [
        ("7", "7"),
        ("8", "2.5"),
        ("9", "0.1"),
    ]


GOOD = '{"question": "q", "answer": 1}\n'
HEAD = "question,answer\n"
FAULTS = {
    "cut.jsonl": (GOOD + '\n{"question": "r", "ans', "line 3: not valid JSON"),
    "unclosed.jsonl": (GOOD + '{"question": "r"\n' + GOOD, "line 2: not valid JSON"),
    "latex.jsonl": (GOOD + r'{"question": "\sqrt 4"}', "line 2: .*double each backslash"),
    "scalar.jsonl": (GOOD + '"r"\n', "line 2: expected an object"),
    "twice.jsonl": ('{"answer": 1, "answer": 2}', 'line 1: 2 columns are named "answer"'),
    "nan.jsonl": ('{"question": "q", "answer": NaN}', 'line 1: "answer" has no value'),
    "infinite.jsonl": ('{"question": "q", "answer": 1e999}', 'line 1: "answer" is an infinite'),
    "deep.jsonl": ('{"question": ' + "[" * 100_000, "line 1: maximum recursion depth"),
    "half.jsonl": (r'{"question": "\ud83d", "answer": 1}', "line 1: .* is half of a character"),
    "latin.jsonl": ((GOOD + JSONL).encode("latin-1"), "not UTF-8 text, near .*Zo"),
    "wide.jsonl": (GOOD.encode("utf-16"), "not UTF-8"),
    "zipped.jsonl": (gzip.compress(GOOD.encode()), "not UTF-8.*end its name in .gz"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "cannot be read .Compressed file ended"),
    "plain.jsonl.gz": (GOOD, "cannot be read .Not a gzipped file"),
    "cut.json": (f"[{GOOD},{GOOD}", "line 2: not valid JSON"),
    "item.json": (f'[{GOOD.strip()}, {{"question": "r"}}]', 'item 2: no "answer" column'),
    "columns.json": ('{"question": {"0": "q"}, "answer": {"0": 1}}', "line 1: .*not of rows"),
    "long.csv": (HEAD + '"a\nb",1\n\nx, y,2\n', r"line 5: the row has 3 cell\(s\)"),
    "short.csv": (HEAD + "q\n", r"line 2: the row has 1 cell\(s\)"),
    "shifted.csv": ("question,answer,notes\nx, y,2,\n", r"line 2: the row has 4 cell\(s\)"),
    "unnamed.csv": ("question,answer,\nx, y,2\n", "line 2: .*column that has no name"),
    "unclosed.csv": (HEAD + 'q,1\n"r,2\ns,3\n', "line 3: a quote is unclosed"),
    "stray.csv": (HEAD + '"r,2\n"s",3\n', "line 2: a quote is unclosed"),
    "twice.csv": ("question,answer,answer\nq,1,2\n", 'line 1: 2 columns are named "answer"'),
    "title.csv": ("Tasks\nMay\nWhy?,1\n", "line 3: .*no title above it"),
    "titel.csv": ("Aufgaben,\n\nFrage,Antwort\nq,1\n", "line 3: .*no title above it"),
    "formula.csv": (HEAD + "q,#DIV/0!\n", r'line 2: "answer" has no value \(#DIV/0!\)'),
    "comma.csv": ("question;answer\nq;2,500\n", 'line 2: "answer" is "2,500".*decimal mark'),
    "point.csv": ("question;answer\nq;1.500\n", 'line 2: "answer" is "1.500".*decimal mark'),
    "nul.csv": (HEAD + "q\0,1\n", "line 2: holds a NUL"),
    "latin.csv": (CSV.encode("latin-1"), "not UTF-8 text, near .*Zo"),
    "text.parquet": (JSONL, "not readable as Parquet"),
    "null.parquet": (with_answers(pa.array([1, 2, None])), 'row 3: "answer" has no value'),
    "bytes.parquet": (with_answers(pa.array([b"1"] * 3)), 'row 1: "answer" holds bytes'),
    "twice.parquet": (pa.table([[1], [2]], ["answer"] * 2), '2 columns are named "answer"'),
    "large.parquet": (pa.table({"a": ["x" * (MAX_ROW_CHARS + 1)]}), "row group 1: no row ends"),
    "book.xlsx": (b"PK", "unknown format"),
    "empty.jsonl": ("", "no tasks"),
    "empty.json": ("[]", "no tasks"),
    "empty.csv": ("", "no tasks"),
    "header-only.csv": (HEAD, "no tasks"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_refused_with_its_file_row_and_cause(load, name):
    content, message = FAULTS[name]
    with pytest.raises(InputError, match=f"^{name}[,:] {message}"):
        load(name, content)


@pytest.mark.parametrize("answer", ["007", "1/2", "1.10", "1.000", "1,350", "NA", "None", "9" * 30])
def test_csv_text_is_never_reinterpreted(load, answer):
    [task] = load("tasks.csv", f'{HEAD}q,"{answer}"\n')
    assert task.fields["answer"] == answer


@pytest.mark.parametrize("answer", ["1.10", "0.12345678901234567890123", "9" * 30, "true"])
def test_a_json_scalar_keeps_its_spelling(load, answer):
    [task] = load("tasks.jsonl", f'{{"question": "q", "answer": {answer}}}')
    assert task.fields["answer"] == answer


@pytest.mark.parametrize(
    ("cell", "number"), [("2,5", "2.5"), ("1250,5", "1250.5"), ("-1.250,75", "-1250.75")]
)
def test_decimal_comma_with_one_reading_is_read(load, cell, number):
    [task] = load("tasks.csv", f"question;answer\nq;{cell}\n")
    assert task.fields["answer"] == number


def test_ambiguous_number_in_an_unread_column_does_no_harm(load):
    [task] = load("tasks.csv", "question;answer;weight\nq;0.125;2,500\n")
    assert task.fields["answer"] == "0.125"


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
def test_a_large_unread_column_is_allowed(load, extension):
    rows = [{**row, "trace": "x" * (MAX_ROW_CHARS // 2)} for row in ROWS]
    text = as_csv(rows) if extension == "csv" else "\n".join(map(json.dumps, rows))
    assert len(load(f"tasks.{extension}", text)) == 3


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("line.jsonl.gz", '{"question": "', "x"),
        ("line.csv.gz", HEAD, "x"),
        ("quote.csv.gz", HEAD + '"', "x" * 99 + "\n"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_a_gigabyte_in_one_row_is_refused_without_unpacking_it(load, name, start, filler):
    megabyte = gzip.compress(filler.encode() * (2**20 // len(filler)))
    bomb = gzip.compress(start.encode()) + megabyte * 1024
    tracemalloc.start()
    try:
        with pytest.raises(
            InputError, match=r"no row ends within 4,000,000 char|quote is unclosed"
        ):
            load(name, bomb)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50e6


def test_an_array_that_is_too_large_to_read_whole_is_refused(load, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ARRAY_CHARS", 100)
    with pytest.raises(InputError, match=r"over 100 characters. Save it as JSON Lines"):
        load("tasks.json", json.dumps(ROWS))


def test_an_array_on_one_line_may_be_longer_than_a_row(load):
    rows = [{**row, "trace": "x" * (MAX_ROW_CHARS // 2)} for row in ROWS]
    assert len(load("tasks.json", json.dumps(rows))) == 3


@pytest.mark.parametrize(
    "above",
    ["Tasks\n", "Tasks,\n,\n\n", "Tasks, May 2025\n", "# question, answer\n# by Al\n", '"A, b";\n'],
)
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_title_or_comments_above_the_header_are_read_past(write, above, delimiter):
    text = above + "Question,Answer\n# of pens?,1\n".replace(",", delimiter)
    [row] = read_rows(write("t.csv", text))
    assert row == (f"t.csv, line {text.count(chr(10))}", {"Question": "# of pens?", "Answer": "1"})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("# Aufgaben\n\nFrage,Antwort\nq,1\n", {"Frage": "q", "Antwort": "1"}),
        ("#,Frage\n1,q\n", {"#": "1", "Frage": "q"}),
        ("clue,word\nA reply,answer\n", {"clue": "A reply", "word": "answer"}),
        ("clue\nanswer\n", {"clue": "answer"}),
    ],
)
def test_a_row_is_never_taken_for_the_header(write, text, values):
    assert [row.values for row in read_rows(write("t.csv", text))] == [values]
