import json

import pytest

from odqs.core.errors import InputError


def rows(*answers):
    return "".join(json.dumps({"question": f"q{i}"} | a) + "\n" for i, a in enumerate(answers))


GOOD, EMPTY, UNREADABLE, ABSENT = {"answer": 1}, {"answer": ""}, {"answer": "unreadable"}, {"n": 1}


def test_bad_rows_are_skipped_and_counted_by_cause_with_the_first_named(load):
    tasks = load("t.jsonl", rows(ABSENT, *[EMPTY] * 4, UNREADABLE, UNREADABLE, *[GOOD] * 63))
    assert (len(tasks), tasks.rows_skipped) == (63, 7)
    assert tasks.warnings == [
        '4 row(s) skipped, such as t.jsonl, line 2: "answer" has no value. Fill it in or remove '
        "the row",
        "2 row(s) skipped, such as t.jsonl, line 6: the answer is unreadable",
        '1 row(s) skipped, such as t.jsonl, line 1: no "answer" column (found "question", "n"). '
        "Check tasks.kind, or set tasks.columns.answer",
    ]


def test_more_than_a_tenth_stops_the_reading_at_the_commonest_cause(load):
    text = rows(UNREADABLE, EMPTY, EMPTY, *[GOOD] * 26)
    with pytest.raises(InputError, match=r'^t.jsonl, line 2: "answer" has no.* 3 of 29 rows .*10%'):
        load("t.jsonl", text)
    assert len(load("t.jsonl", text, max_bad_share=0.2)) == 26


def test_a_share_of_zero_stops_at_the_first_bad_row(load):
    with pytest.raises(InputError, match=r"line 51: the answer is unreadable\.$"):
        load("t.jsonl", rows(*[GOOD] * 50, UNREADABLE) + "broken", max_bad_share=0)


def test_a_wrong_column_is_found_without_reading_to_the_end(load):
    with pytest.raises(InputError, match='line 1: no "answer" column'):
        load("t.jsonl", rows(*[ABSENT] * 1_000) + "broken")


def test_a_small_limit_does_not_make_one_bad_row_a_large_share(load):
    assert len(load("t.jsonl", rows(EMPTY, *[GOOD] * 20), limit=2)) == 2
    with pytest.raises(InputError, match="11 of 13 rows"):
        load("t.jsonl", rows(*[EMPTY] * 11, *[GOOD] * 20), limit=2)


def test_a_broken_file_is_never_read_past(load):
    with pytest.raises(InputError, match="line 51: not valid JSON"):
        load("t.jsonl", rows(*[GOOD] * 50) + "broken\n")
