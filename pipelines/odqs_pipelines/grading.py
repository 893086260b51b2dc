"""`odqs grade`: try a grader or the leak guard on rows of one's own."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from odqs.concurrency import together
from odqs.environments import Environment, find_environment
from odqs.errors import InputError
from odqs.recipe.loading import load_recipe
from odqs.records import Exchange
from odqs.tasks import Column, Row, Task, read_rows
from odqs.tasks.columns import match_columns, pick_columns
from odqs.tasks.load import task_of
from odqs.thinking import split_reasoning
from odqs_pipelines.inputs import Location
from odqs_pipelines.interrupts import run_interruptibly

_TEXTS = (
    Column("response", required=False),
    Column("teacher_reply", required=False),
    Column("student_question", required=False),
)
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class _Case:
    task: Task
    texts: Mapping[str, str]


def grade(
    kind: str, file: Location, *, overrides: Mapping[str, Any] | None = None
) -> Iterator[dict[str, Any]]:
    """For each row in order: `id`, then `correct` or `leaks`, and `reason`.

    `overrides` may set `tasks.columns` and `tasks.options`. Every row is read before any is graded.
    """
    nobody = {"model": "none"}
    keys = {
        "tasks": {"kind": kind, "source": os.fspath(file)},
        "student": nobody,
        "teacher": nobody,
    }
    recipe = load_recipe(keys, overrides or {})
    environment = find_environment(kind)(recipe)
    rows = read_rows(recipe.tasks.source, subset=recipe.tasks.subset, split=recipe.tasks.split)
    cases = [_case(row, environment) for row in rows]
    if not cases:
        raise InputError(f"{file}: no rows to grade.")
    environment.check()

    async def judge(batch: list[_Case]) -> list[dict[str, Any]]:
        return await together(_judged(case, environment) for case in batch)

    batches = (cases[i : i + _ROWS_AT_ONCE] for i in range(0, len(cases), _ROWS_AT_ONCE))
    return itertools.chain.from_iterable(run_interruptibly(judge(batch)) for batch in batches)


def _case(row: Row, environment: Environment) -> _Case:
    renamed = environment.recipe.tasks.columns
    ours = {column.name: renamed[column.name] for column in _TEXTS if column.name in renamed}
    filled = pick_columns(row, _TEXTS, ours)
    # An empty response is still a response, and a wrong one.
    present = filled.keys() - {"student_question"} or match_columns(
        tuple(row.values), _TEXTS[:2], tuple(i for i in ours.items() if i[0] != "student_question")
    )
    if not present:
        raise InputError(f'{row.place}: no "response" or "teacher_reply" column. Add one.')
    texts = dict.fromkeys(present, "") | filled
    for name, text in texts.items():
        if not isinstance(text, str):
            raise InputError(f'{row.place}: "{name}" holds a {type(text).__name__}. Make it text.')
    theirs = {name: header for name, header in renamed.items() if name not in ours}
    return _Case(task_of(row, environment, theirs), texts)


async def _judged(case: _Case, environment: Environment) -> dict[str, Any]:
    verdicts = {}
    if "response" in case.texts:
        verdicts["correct"] = await environment.verdict(case.task, case.texts["response"])
    if "teacher_reply" in case.texts:
        _, reply = split_reasoning(case.texts["teacher_reply"])
        asked = case.texts.get("student_question", "")
        verdicts["leaks"] = await environment.leaks(case.task, (), Exchange(asked, reply))
    reason = "; ".join(verdict.reason for verdict in verdicts.values())
    return {"id": case.task.id, **{key: v.holds for key, v in verdicts.items()}, "reason": reason}
