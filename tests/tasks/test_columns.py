import json

import pytest

from odqs.core.errors import InputError
from odqs.tasks import ColumnMapper, RowError, texts_in
from tests.tasks.conftest import COLUMNS


@pytest.fixture
def pick():
    return lambda values, **renamed: ColumnMapper(COLUMNS, renamed).pick(values)


def test_a_name_wins_over_aliases_and_an_earlier_alias_over_a_later(pick):
    values = {"prompt": "p", "solution": "s", "Question": "q", "finalAnswer": "f"}
    assert pick(values) == {"question": "q", "answer": "f"}


def test_an_empty_cell_is_not_filled_from_an_alias(pick):
    with pytest.raises(RowError, match='"question" has no value'):
        pick({"question": " ", "prompt": "You are a tutor.", "answer": 1})


def test_a_missing_column_names_those_found_and_the_key_to_set(load):
    with pytest.raises(InputError) as error:
        load("tasks.jsonl", json.dumps({"question": "q", "result": 1}))
    assert str(error.value) == (
        'tasks.jsonl, line 1: no "answer" column (found "question", "result"). '
        "Check tasks.kind, or set tasks.columns.answer."
    )


def test_a_renamed_column_wins_over_its_own_name(pick):
    assert pick({"question": "q", "answer": 1, "Result": 2}, answer="result")["answer"] == "2"


def test_a_misspelt_rename_does_not_fall_back(pick):
    with pytest.raises(RowError, match='no "reslut" column'):
        pick({"question": "q", "answer": 1, "result": 2}, answer="reslut")


def test_a_column_renamed_to_one_thing_is_no_alias_of_another(pick):
    with pytest.raises(RowError, match='no "answer" column'):
        pick({"question": "q", "solution": "s"}, notes="solution")


def test_a_column_renamed_to_nothing_is_not_read(pick):
    assert "notes" not in pick({"question": "q", "answer": 1, "notes": "n"}, notes="")


def test_an_unknown_rename_is_refused(load):
    with pytest.raises(InputError, match=r'^tasks.columns.result: .*"question", "answer", "notes"'):
        load("t.csv", "question,result\nq,1\n", columns={"result": "answer"})


def test_headers_that_differ_only_in_case_are_refused_until_one_is_named(pick):
    values = {"question": "q", "answer": 1, "Answer": 2}
    with pytest.raises(RowError, match='"answer", "Answer" could each be'):
        pick(values)
    assert pick(values, answer="Answer")["answer"] == "2"


def test_zero_lists_and_indentation_survive(pick):
    picked = pick({"question": "    return x\n", "answer": 0, "notes": [1.0, "a"]})
    assert picked == {"question": "    return x\n", "answer": "0", "notes": [1.0, "a"]}


@pytest.mark.parametrize("header", ["Teacher Notes", "teacher_notes", "Teacher's notes", "Note"])
def test_notes_are_read_under_their_usual_names(pick, header):
    assert pick({"question": "q", "answer": 1, header: "n"})["notes"] == "n"


@pytest.mark.parametrize(
    ("keys", "unread"),
    [
        ({}, '"ntoes", "Passage"'),
        ({"columns": {"notes": "ntoes"}}, '"Passage"'),
        ({"columns": {"question": "passage + question"}}, '"ntoes"'),
        ({"keep": ["ntoes"]}, '"Passage"'),
    ],
)
def test_unread_columns_are_named_once(load, caplog, keys, unread):
    with caplog.at_level("INFO", "odqs"):
        load("t.csv", "question,answer,ntoes,Passage\nq,1,n,p\nr,2,n,p\n", **keys)
    assert caplog.messages == [
        f"t.csv, line 2: not reading {unread}. If a task needs one, name it in tasks.columns."
    ]


@pytest.mark.parametrize("saved", [lambda cell: cell, json.dumps, repr])
def test_a_dotted_path_reaches_into_mappings_and_lists_also_saved_as_text(pick, saved):
    values = {"Turns": saved([{"text": "a"}, {"text": "b"}]), "meta": saved({"gold": {"n": 7}})}
    picked = pick(values, question="turns.-1.text", answer="meta.gold.n")
    assert picked == {"question": "b", "answer": "7"}
    with pytest.raises(RowError, match=r'"meta.gold.m" is not in the row.*tasks.columns.answer'):
        pick(values, question="turns.0.text", answer="meta.gold.m")


def test_a_header_with_a_dot_or_a_plus_is_read_whole(pick):
    values = {"a": {"b": 1}, "a.b": 2, "x": "x", "y": "y", "X + Y": "whole"}
    assert pick(values, question="x + y", answer="a.b") == {"question": "whole", "answer": "2"}


@pytest.mark.parametrize(
    ("first", "question"),
    [
        ({"a": "One."}, "One. Two?"),
        ({"a": "One"}, "One\n\nTwo?"),
        ({"a": None}, "Two?"),
        ({}, "Two?"),
    ],
)
def test_several_columns_make_one_text(pick, first, question):
    assert pick(first | {"b": "Two?", "answer": 1}, question="a + b")["question"] == question


@pytest.mark.parametrize("columns", [{"question": "bdoy + question"}, {"notes": "meta.hnit"}])
def test_a_misspelt_part_or_path_is_refused(load, columns):
    row = {"body": "b", "question": "q", "answer": 1, "meta": {"hint": "h"}}
    with pytest.raises(InputError, match=r'no row that was read has a "(bdoy|meta.hnit)" column'):
        load("t.jsonl", json.dumps(row), columns=columns)


@pytest.mark.parametrize("cell", [["a b", "c"], '["a b", " c"]', "['a b' 'c']", "a b\r\n\nc"])
def test_texts_read_alike_however_their_list_was_saved(cell):
    assert texts_in({"keys": cell}, "keys") == ["a b", "c"]


@pytest.mark.parametrize("cell", [[1], {"a": "b"}, "[a b, c]", '["a b", "c'])
def test_cell_that_is_no_list_of_texts_is_refused(cell):
    with pytest.raises(RowError, match='"keys" is'):
        texts_in({"keys": cell}, "keys")
