"""`odqs grade`: try a grader or the leak guard on rows of one's own."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.engine import Request
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.records import Exchange
from odqs.core.short_answer import ShortAnswer
from odqs.core.thinking import split_reasoning
from odqs.core.verdict import Verdict
from odqs.environments import find_environment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import CURRENT_CONTEXT, EpisodeContext
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.tasks import Column, Row, Task, read_rows
from odqs.tasks.columns import match_columns, pick_columns
from odqs.tasks.literals import truth_of
from odqs.tasks.load import task_of
from odqs_pipelines.inputs import Location
from odqs_workers.slots import Failed, outcome_of

Outcome: TypeAlias = dict[str, Verdict] | Failed

# What is found out about each text that a row may hold.
FINDINGS = {"response": "correct", "teacher_reply": "leaks"}
_TEXTS = tuple(Column(name, required=False) for name in (*FINDINGS, "student_question"))
_LABELS = tuple(Column(name, required=False) for name in FINDINGS.values())
_NOBODY = "none"
_ROWS_AT_ONCE = 256
_IDS_SHOWN = 50


@dataclass(frozen=True, eq=False)
class Case:
    """One row to grade. `texts` are keyed by column, and `labels` are the expected findings."""

    task: Task
    texts: Mapping[str, str]
    labels: Mapping[str, bool]

    async def verdicts(self, agents: Agents) -> dict[str, Verdict]:
        CURRENT_CONTEXT.set(EpisodeContext(self.task, agents.recipe.seed))
        environment, verdicts = agents.environment, {}
        if "response" in self.texts:
            verdicts["correct"] = await environment.verdict(self.task, self.texts["response"])
        if "teacher_reply" in self.texts:
            _, reply = split_reasoning(self.texts["teacher_reply"])
            asked = self.texts.get("student_question", "")
            verdicts["leaks"] = await environment.leaks(self.task, (), Exchange(asked, reply))
        return verdicts


def grade(
    kind: str,
    file: Location,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Grade each row in order, and yield its `id`, `correct` or `leaks`, and `reason`.

    `overrides` may set `tasks.columns`, `tasks.options`, `judge` and `judging`. Every row is read
    before any is graded. A row that the grader fails on has None for its verdict, and `OdqsError`
    is raised after the last row.
    """
    if kind.lower() in ("leak", "leaks"):
        raise InputError(
            f'"{kind}" is not a kind of task: what counts as a leak depends on the kind. Name '
            f'that, as in `odqs grade math {file}`. Each row with a "teacher_reply" is checked.'
        )
    keys = {
        "tasks": {"kind": kind, "source": os.fspath(file)},
        "student": {"model": _NOBODY},
        "teacher": {"model": _NOBODY},
    }
    recipe = load_recipe(keys, overrides or {})
    agents = Agents(recipe, find_environment(recipe.tasks.kind), {"judge": _NoJudge()})
    rows = read_rows(recipe.tasks.source, subset=recipe.tasks.subset, split=recipe.tasks.split)
    cases = [_case(row, number, agents.environment) for number, row in enumerate(rows, 1)]
    if not cases:
        raise InputError(f"{file}: no rows to grade.")
    agents.check()
    if recipe.judge and recipe.judge.model != _NOBODY:
        return _results(cases, _with_judge(recipe, cases, address))
    return _results(cases, _without_judge(agents, cases))


def _case(row: Row, number: int, environment: Environment) -> Case:
    renamed = environment.recipe.tasks.columns

    def renames(columns: Sequence[Column]) -> dict[str, str]:
        return {column.name: renamed[column.name] for column in columns if column.name in renamed}

    filled = pick_columns(row, _TEXTS, renames(_TEXTS))
    # An empty response is still a response, and a wrong one.
    present = filled.keys() & FINDINGS.keys() or match_columns(
        tuple(row.values), _TEXTS[:2], tuple(renames(_TEXTS[:2]).items())
    )
    if not present:
        raise InputError(f'{row.place}: no "response" or "teacher_reply" column. Add one.')
    texts = dict.fromkeys(present, "") | filled
    for name, text in texts.items():
        if not isinstance(text, str):
            raise InputError(f'{row.place}: "{name}" holds a {type(text).__name__}. Make it text.')

    ours = renames((*_TEXTS, *_LABELS))
    theirs = {name: header for name, header in renamed.items() if name not in ours}
    # A column called "correct" may just as well hold the correct answer.
    cells = pick_columns(row, _LABELS, renames(_LABELS))
    labels = {
        name: truth
        for name, cell in cells.items()
        if (truth := truth_of(cell)) is not None and (name in ours or name not in theirs.values())
    }
    task = task_of(row, environment, theirs)
    # A hash would not lead back to the row, and all responses to one task would share it.
    return Case(replace(task, id=f"row {number}") if task.id == task.hash else task, texts, labels)


class _NoJudge:
    """Stands in for a missing judge, and fails only when called, since many rows need none."""

    async def sample(self, request: Request) -> NoReturn:
        raise InputError(
            "These rows are graded by a judge, and none is named. Add --set judge.model=NAME, "
            "and --set judge.base_url=URL if a server has it."
        )

    async def answer_probability(self, request: Request, answer: ShortAnswer) -> NoReturn:
        await self.sample(request)


def _without_judge(agents: Agents, cases: Sequence[Case]) -> Iterator[Outcome]:
    for start in range(0, len(cases), _ROWS_AT_ONCE):
        batch = cases[start : start + _ROWS_AT_ONCE]
        yield from run_interruptibly(together(outcome_of(case.verdicts(agents)) for case in batch))


def _with_judge(recipe: Recipe, cases: Sequence[Case], address: str | None) -> list[Outcome]:
    from odqs_workers.group import actor_group, agents_of

    outcomes: dict[Case, Outcome] = {}
    with actor_group(recipe.only("judge"), agents_of(recipe), address) as group:
        group.map(Case.verdicts, cases, outcomes.__setitem__)
    return [outcomes[case] for case in cases]


def _results(cases: Sequence[Case], outcomes: Iterable[Outcome]) -> Iterator[dict[str, Any]]:
    compared: dict[str, list[tuple[str, bool, bool]]] = {name: [] for name in FINDINGS.values()}
    failures = []
    for case, outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, Failed):
            failures.append(f"{case.task.id}: {outcome.error}")
            unknown = {finding: None for text, finding in FINDINGS.items() if text in case.texts}
            yield {"id": case.task.id, **unknown, "reason": outcome.error}
            continue
        found = {name: verdict.holds for name, verdict in outcome.items()}
        for name in found.keys() & case.labels.keys():
            compared[name].append((case.task.id, case.labels[name], found[name]))
        yield {"id": case.task.id, **found, "reason": "; ".join(v.reason for v in outcome.values())}
    for name, rows in compared.items():
        _log_agreement(name, rows)
    if failures:
        raise OdqsError(
            f"{len(failures)} of {len(cases)} row(s) got no verdict. The first is {failures[0]}"
        )


def _log_agreement(name: str, rows: Sequence[tuple[str, bool, bool]]) -> None:
    """Log how the verdicts agree with the labels. Each row is an id, a label and a verdict."""
    if rows:
        agreed = sum(label == found for _, label, found in rows)
        log.info('%d of %d verdicts agree with the "%s" column.', agreed, len(rows), name)
    for expected in (True, False):
        if ids := [row_id for row_id, label, found in rows if label == expected != found]:
            more = f" and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
            words = (str(expected).lower(), str(not expected).lower())
            log.warning("Labelled %s, found %s: %s%s", *words, ", ".join(ids[:_IDS_SHOWN]), more)
