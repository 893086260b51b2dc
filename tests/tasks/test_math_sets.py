"""The rows are model-written. Only their layouts are those of the public sets."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from odqs.core.errors import InputError
from odqs_pipelines import grade, plan
from odqs_pipelines.cli.messages import plan_lines
from odqs_pipelines.inputs import read_inputs
from tests.stage import recipe_with

BODY, ASKED = "A shelf has 8 rows of 7 jars.", "How many jars are there?"
JARS = f"{BODY} {ASKED}"
LISTED = f"{JARS}\n(A) 15\n(B) 1\n(C) 56"
CHOICES = ["15", "1", "56"]
DAPO = (
    "Solve the following math problem step by step. The last line of your response should be of "
    "the form Answer: $Answer (without quotes) where $Answer is the answer to the problem.\n\n"
    f'{JARS}\n\nRemember to put your answer on its own line after "Answer:".'
)


def verl(text, *before):
    prompt = [*before, {"content": text, "role": "user"}]
    return {"prompt": prompt, "reward_model": {"ground_truth": "56", "style": "rule"}}


SETS = {
    "DAPO": (verl(DAPO), JARS, "56"),
    "verl": (
        verl(f'{JARS} Let\'s think step by step and output the final answer after "####".'),
        JARS,
        "56",
    ),
    "SVAMP": ({"Body": BODY, "Question": ASKED, "Equation": "8 * 7", "Answer": 56.0}, JARS, "56"),
    "ASDiv": ({"body": BODY, "question": ASKED, "formula": "8*7", "answer": "56"}, JARS, "56"),
    "OlympiadBench": (
        {"context": BODY, "question": ASKED, "solution": ["So."], "final_answer": ["$2,9$"]},
        JARS,
        "2, 9",
    ),
    "AQuA": ({"question": JARS, "options": ["A)15", "B)1", "C)56"], "correct": "C"}, LISTED, "C"),
    "MMLU": ({"question": JARS, "subject": "s", "choices": CHOICES, "answer": 1}, LISTED, "B"),
    "index": ({"question": JARS, "choices": CHOICES, "answer": 2}, LISTED, "C"),
    "value": ({"question": JARS, "choices": CHOICES, "answer": 56}, LISTED, "56"),
    "by letter": (
        {"question": JARS, "options": dict(zip("ABC", CHOICES, strict=True)), "answer": "c"},
        LISTED,
        "C",
    ),
    "as text": ({"question": JARS, "options": "A) 15 B) 1 C) 56", "answer": "C"}, LISTED, "C"),
    "MATH": ({"problem": JARS, "solution": r"It is $\boxed 56$."}, JARS, "56"),
}


@pytest.fixture
def keys(write):
    def keys(*rows, suffix="jsonl", **more):
        content = {
            "jsonl": lambda: "\n".join(map(json.dumps, rows)),
            "parquet": lambda: pa.Table.from_pylist(rows),
            "csv": lambda: pd.DataFrame(rows).to_csv(index=False),
            "numpy.csv": lambda: pa.Table.from_pylist(rows).to_pandas().to_csv(index=False),
        }[suffix]()
        source = {"kind": "math", "source": write(f"tasks.{suffix}", content)}
        return {f"tasks.{key}": value for key, value in (source | more).items()}

    return keys


def fields_of(keys):
    return [dict(task.fields) for task in read_inputs(recipe_with(keys)).tasks]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("name", SETS)
def test_set_loads_with_no_columns_line_and_no_warning(keys, caplog, name, suffix):
    row, question, answer = SETS[name]
    assert fields_of(keys(row, suffix=suffix)) == [{"question": question, "answer": answer}]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("name", ["SVAMP", "AQuA", "MMLU", "DAPO"])
def test_case_and_spaces_of_a_sets_headers_make_no_difference(keys, name):
    row, question, answer = SETS[name]
    respelt = {f" {header.upper()} ": cell for header, cell in row.items()}
    assert fields_of(keys(respelt, suffix="csv")) == [{"question": question, "answer": answer}]


@pytest.mark.parametrize("kind", ["premise", "pir"])
@pytest.mark.parametrize("name", ["DAPO", "SVAMP", "OlympiadBench", "MMLU"])
def test_kinds_that_build_on_math_read_its_sets(keys, kind, name):
    row, question, answer = SETS[name]
    first = fields_of(keys(row, kind=kind))[0]
    assert (first["question"], first["answer"]) == (question, answer)


@pytest.mark.parametrize("suffix", ["parquet", "numpy.csv"])
def test_chat_gives_its_system_message(keys, suffix):
    row = verl(JARS, {"content": "Be brief.", "role": "system"})
    [task] = read_inputs(recipe_with(keys(row, suffix=suffix))).tasks
    assert (task.fields, task.system) == ({"question": JARS, "answer": "56"}, "Be brief.")


@pytest.mark.parametrize(
    ("row", "columns", "question", "answer"),
    [
        ({"a": BODY, "b": ASKED, "answer": 56}, {"question": ["a", "b"]}, JARS, "56"),
        (verl(JARS), {"answer": "reward_model"}, JARS, "56"),
        (
            {"question": JARS, "A": 15, "B": 1, "C": 56, "answer": "C"},
            {"choices": [*"ABC"]},
            LISTED,
            "C",
        ),
    ],
)
def test_columns_line_names_several_columns_or_a_mapping(keys, row, columns, question, answer):
    assert fields_of(keys(row, columns=columns)) == [{"question": question, "answer": answer}]


def test_options_in_columns_of_their_own_are_named_as_unread(keys, caplog):
    with caplog.at_level("INFO", "odqs"):
        fields_of(keys({"question": JARS, "A": 15, "B": 1, "C": 56, "answer": "C"}))
    assert 'not reading "A", "B", "C"' in caplog.text


@pytest.mark.parametrize(
    ("row", "columns", "fields"),
    [
        ({"question": LISTED, "choices": CHOICES, "answer": "(C)"}, {}, (LISTED, "(C)")),
        ({"question": DAPO, "answer": "[2, 9]"}, {}, (DAPO, "[2, 9]")),
        (SETS["SVAMP"][0], {"question": "Question"}, (ASKED, "56")),
        (SETS["MMLU"][0], {"choices": ""}, (JARS, "1")),
    ],
)
def test_rows_can_be_read_as_earlier_releases_read_them(keys, row, columns, fields):
    assert fields_of(keys(row, columns=columns)) == [{"question": fields[0], "answer": fields[1]}]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"choices": ["1", "2", "3"], "answer": 1}, "could be option B.* or the text of option A"),
        ({"choices": CHOICES, "answer": 3}, "none of the 3 options"),
        ({"choices": CHOICES, "answer": "D"}, "none of the 3 options"),
        ({"choices": "15; 1; 56", "answer": "C"}, "choices are not a list"),
        ({"Body": "", "Equation": "8 * 7", "answer": 56}, '"Body" has no value'),
        ({"answer": {"value": 56}}, r"mapping.*COLUMN\.value"),
        ({"question": verl(JARS, *verl(BODY)["prompt"])["prompt"], "answer": 1}, "not one message"),
        ({"question": '[{"role": "user", "content": "Cut', "answer": 1}, "not a list of messages"),
    ],
)
def test_row_that_could_be_misread_is_named_with_its_cause(keys, cells, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        fields_of(keys({"question": JARS} | cells))


def test_proofs_are_skipped_in_any_share_and_the_dry_run_shows_what_is_left(keys, caplog):
    proof = "Write them as 2a + 1 and 2b + 1, so that the sum is even."
    rows = [{"problem": "Find the side.", "answer": word} for word in ("proof", "notfound")]
    rows += [{"problem": "Prove that the sum of two odd numbers is even.", "answer": proof}]
    rows += [{"id": n, "problem": f"What is {n} + 1?", "answer": n + 1} for n in range(1, 5)]

    printed = "\n".join(plan_lines(plan("tutor", overrides=keys(*rows))))

    assert printed.startswith("4 tasks (3 row(s) skipped)\n")
    assert "Task 3\n  question   What is 3 + 1?\n  reference  4\n" in printed
    assert "Task 4" not in printed
    assert [message[:16] for message in caplog.messages if "skipped" in message] == [
        "2 row(s) skipped",
        "1 row(s) skipped",
    ]


def test_recipe_sets_the_share_of_bad_rows(keys):
    rows = [{"problem": JARS, "answer": "56"}, {"problem": ASKED, "answer": ""}]
    with pytest.raises(InputError, match=r'line 2: "answer" has no value.*tasks.max_bad_share'):
        fields_of(keys(*rows))
    assert len(fields_of(keys(*rows, max_bad_share=0.5))) == 1


def test_grade_reads_a_layout_and_tells_a_gold_from_a_label(keys):
    labelled = {"question": JARS, "options": CHOICES, "answer": "A", "correct": False}
    rows = [row | {"response": "Answer: 56"} for row in (SETS["AQuA"][0], labelled)]
    assert [row["correct"] for row in grade("math", keys(*rows)["tasks.source"])] == [True, False]


@pytest.mark.parametrize(
    "choices", [CHOICES, [15, 1, 56], ["it's 15", 'a "1"', "56 " * 40 + "jars"]]
)
def test_choices_saved_as_a_numpy_array_read_as_the_list_does(keys, choices):
    row = SETS["MMLU"][0] | {"choices": choices}
    assert fields_of(keys(row, suffix="numpy.csv")) == fields_of(keys(row))


def indexed(answers):
    choices = [f"jar {letter}" for letter in "abcdefghijkl"]
    return [{"question": f"Q{n}?", "choices": choices, "answer": a} for n, a in enumerate(answers)]


def test_indexes_that_count_from_one_stop_the_run_though_few_rows_are_bad(keys):
    with pytest.raises(InputError, match=r"line 12: .* If the answers count from 1"):
        fields_of(keys(*indexed(range(1, 13)), max_bad_share=0.5))


def test_one_stray_index_among_many_is_skipped(keys):
    assert len(fields_of(keys(*indexed([12, *range(12)] + [0] * 100)))) == 112


@pytest.mark.parametrize("placeholder", ["Not found", "TBD", "?"])
def test_placeholder_is_no_gold(keys, placeholder):
    rows = [{"question": JARS, "answer": answer} for answer in (placeholder, "56")]
    assert [f["answer"] for f in fields_of(keys(*rows, max_bad_share=0.5))] == ["56"]


def test_dry_run_counts_and_shows_logged_replies(keys):
    row = {"question": JARS, "answer": 56, "notes": "One is empty.", "logged_reply": "It is 15."}
    planned = plan(recipe_with(keys(row, {"question": ASKED, "answer": 1})).model_dump())
    lines = [" ".join(line.split()) for line in plan_lines(planned)]
    assert lines[0] == "2 tasks, 1 with a logged reply"
    assert {"notes One is empty.", "logged It is 15."} <= {*lines}
