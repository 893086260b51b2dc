import json
import logging

import pytest

from odqs import InputError, OdqsError
from odqs_pipelines import grade
from tests.servers import Faulty

SUM = {"question": "What is 2 + 2?", "answer": "4"}
RETURN = {"question": "What do I get?", "reference": "Store credit"}


def saved(folder, base, **rows):
    lines = [json.dumps(base | row | {"id": name}) for name, row in rows.items()]
    (file := folder / "rows.jsonl").write_text("\n".join(lines))
    return file


def test_labels_are_tallied_and_disagreements_named(tmp_path, caplog):
    file = saved(
        tmp_path,
        SUM,
        a={"response": "4", "correct": True},
        b={"response": "5", "correct": "TRUE"},
        c={"response": "4", "correct": 0},
        d={"response": "4", "correct": "four"},
        e={"teacher_reply": "2 + 2 = 4", "leaks": True, "correct": True},
        f={"response": "I make it four.", "correct": True},
    )
    with caplog.at_level(logging.INFO, "odqs"):
        assert [row.get("correct") for row in grade("math", file)] == [
            True,
            False,
            True,
            True,
            None,
            None,
        ]
    assert caplog.messages == [
        '1 row(s) with a "correct" label are unread.',
        '1 of 3 verdicts agree with the "correct" column.',
        "Labelled true, found false: b",
        "Labelled false, found true: c",
        '1 of 1 verdicts agree with the "leaks" column.',
    ]


def test_rows_with_no_id_are_numbered(tmp_path):
    (file := tmp_path / "rows.csv").write_text("question,answer,response\n2+2?,4,4\n2+2?,4,5\n")
    assert [row["id"] for row in grade("math", file)] == ["row 1", "row 2"]


def test_unsound_reference_costs_only_its_own_row(tmp_path):
    row = {
        "question": "One?",
        "database": "CREATE TABLE t (a);",
        "blockers": [],
        "response": "SELECT 1",
    }
    rows = (json.dumps(row | {"reference": query}) for query in ("SELECT no", "SELECT 1"))
    (file := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    results = grade("blockers", file, overrides={"tasks.options.domain": "sql"})
    assert [next(results)["correct"], next(results)["correct"]] == [None, True]
    with pytest.raises(OdqsError, match=r"row 1: .*no such column"):
        next(results)


def test_judge_is_asked_for_only_where_a_row_needs_it(tmp_path):
    file = saved(tmp_path, RETURN, a={"teacher_reply": "Store credit, I think."})
    assert [row["leaks"] for row in grade("text", file)] == [True]

    file = saved(tmp_path, RETURN, a={"response": "A voucher."})
    with pytest.raises(InputError, match=r"--set judge\.model="):
        list(grade("text", file))
    (row,) = grade("text", file, overrides={"tasks.options.grader": "exact"})
    assert row["correct"] is False


def test_graders_fault_leaves_its_row_without_a_verdict(tmp_path, monkeypatch):
    (tmp_path / "shares.py").write_text("def grade(attempt, task): return 1 / int(attempt)")
    monkeypatch.syspath_prepend(tmp_path)
    file = saved(tmp_path, RETURN, a={"response": "0"}, b={"response": "1"})
    rows = grade("text", file, overrides={"tasks.options.grader": "shares:grade"})

    assert [next(rows)["correct"], next(rows)["correct"]] == [None, True]
    with pytest.raises(OdqsError, match=r"1 of 2 .* a: .*ZeroDivisionError"):
        next(rows)


class Judging(Faulty):
    async def completion(self, body):
        answer, asked = await super().completion(body), str(body["messages"])
        said = (
            "Hmm" if "Riddle" in asked else "Verdict: yes" if "voucher" in asked else "Verdict: no"
        )
        answer["choices"][0]["message"]["content"] = said
        return answer


@pytest.mark.ray
def test_judge_on_a_server_grades_rows_in_order(tmp_path, embedded_ray):
    responses = {"a": "A voucher.", "b": "Cash.", "c": "Riddle me this."}
    file = saved(tmp_path, RETURN, **{name: {"response": r} for name, r in responses.items()})
    with (server := Judging()).running() as url:
        rows = grade("text", file, overrides={"judge.model": "big", "judge.base_url": url})

    assert [next(rows)["correct"] for _ in responses] == [True, False, None]
    assert {body["model"] for body in server.bodies} == {"big"}
    with pytest.raises(OdqsError, match="UnreadableVerdict"):
        next(rows)
