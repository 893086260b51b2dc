"""`odqs grade`: try a grader, the leak guard or the matcher on rows of one's own."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.markdown import split_reasoning
from odqs.core.records import Ask, Candidate, Exchange, Flag
from odqs.core.tool_calls import split_calls
from odqs.environments import find_environment
from odqs.loading import NOBODY, load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.tasks import (
    Column,
    ColumnMapper,
    NotATask,
    Row,
    RowError,
    SkippedRows,
    Task,
    TaskReader,
    read_rows,
    truth_of,
)
from odqs_pipelines.inputs import Location
from odqs_workers.slots import Failed, outcome_of

# What is found out about each text that a row may hold.
FINDINGS = {"response": "correct", "teacher_reply": "leaks", "student_question": "fact"}
_TEXTS = tuple(Column(name, required=False) for name in FINDINGS)
_LABELS = tuple(Column(name, required=False) for name in FINDINGS.values())


class Finding(NamedTuple):
    value: bool | int | list[int] | None
    reason: str


@dataclass(frozen=True, eq=False)
class Case:
    """`texts` are keyed by column. `wanted` names the findings, and `labels` the expected ones."""

    task: Task
    texts: Mapping[str, str]
    wanted: Sequence[str]
    labels: Mapping[str, bool | int | None]

    @classmethod
    def of(
        cls, row: Row, number: int, environment: Environment, reader: TaskReader, *, matches: bool
    ) -> Self:
        """With `matches`, a question is matched to facts that come from notes too."""
        renamed = environment.recipe.tasks.columns
        row_texts, row_labels = ColumnMapper(_TEXTS, renamed), ColumnMapper(_LABELS, renamed)
        ours = row_texts.renamed | row_labels.renamed
        reader.check_renamed(ours)
        theirs = {name: header for name, header in renamed.items() if name not in ours}
        values = reader.laid_out(row.values)
        texts = row_texts.pick(values)
        if not texts.keys() - {"student_question"}:
            # An empty response is still a response, and a wrong one.
            texts |= dict.fromkeys(row_texts.headers(values).keys() - {"student_question"}, "")
        if (
            isinstance(texts.get("response"), dict | list)
            and environment.recipe.tasks.kind == "calls"
        ):
            texts["response"] = json.dumps(texts["response"], ensure_ascii=False)
        for name, text in texts.items():
            if not isinstance(text, str):
                raise InputError(
                    f'{row.place}: "{name}" holds a {type(text).__name__}. Make it text.'
                )
        nothing = InputError(
            f'{row.place}: no "response" or "teacher_reply" column, and no "student_question" '
            'with "facts". Add one.'
        )
        if not texts:
            raise nothing
        task = reader.read(row.values)
        wanted = [finding for name, finding in FINDINGS.items() if name in texts]
        if "fact" in wanted and (
            environment.known_facts(task) is None or not (matches or len(wanted) == 1)
        ):
            wanted.remove("fact")
        if not wanted:
            raise nothing

        # A column called "correct" may just as well hold the correct answer.
        cells = row_labels.pick(values)
        labels: dict[str, bool | int | None] = {
            name: truth
            for name in ("correct", "leaks")
            if (truth := truth_of(cells.get(name))) is not None
            and (name in ours or name not in theirs.values())
        }
        if "fact" in row_labels.headers(values):
            index = str(cells.get("fact", ""))
            labels["fact"] = int(index) if index.isdecimal() else None
        # A hash would not lead back to the row, and all responses to one task would share it.
        task = replace(task, id=f"row {number}") if task.id == task.hash else task
        return cls(task, texts, wanted, labels)

    async def findings(self, agents: Agents) -> dict[str, Finding]:
        environment, found = agents.environment, {}
        asked = self.texts.get("student_question", "")
        if "correct" in self.wanted:
            # A response is the last word, after the user has told all.
            informed = replace(self.task, told=tuple(range(len(self.task.facts or ()))))
            verdict = await environment.verdict(informed, self.texts["response"])
            found["correct"] = Finding(verdict.holds, verdict.reason)
        if "leaks" in self.wanted:
            _, reply = split_reasoning(self.texts["teacher_reply"])
            verdict = await agents.reader.leaks(self.task, (), Exchange(asked, reply))
            found["leaks"] = Finding(verdict.holds, verdict.reason)
        if "fact" in self.wanted:
            told, reason = await _facts(agents, self.task, asked)
            found["facts"] = Finding(told, reason)
            found["fact"] = Finding(told[0] if told else None, "")
        return found


async def _facts(agents: Agents, task: Task, message: str) -> tuple[list[int] | None, str]:
    """The facts that the message would get in a run, and why. They are None if it is unread."""
    environment, reader = agents.environment, agents.reader
    has_call = bool(split_calls(message, environment.tool_schemas(task))[1])
    if has_call or await reader.asks(task, (), message) is False:
        return [], "it acts, and does not ask"
    if flag := await environment.question_flag(task, (), message):
        return [], f"a run would drop it as {flag}"
    asked = Candidate(Ask(message))
    replied = await agents.teacher.reply(EpisodeContext(task, agents.recipe.seed), (), asked, 0)
    if Flag.UNMATCHED in replied.flags:
        return None, "it is not clear what it asks for"
    if Flag.ASKS_ANSWER in replied.flags:
        return [], "it asks for the solution"
    (reply,) = replied.replies
    return list(reply.facts), f"it gets: {reply.text}" if reply.facts else "it asks for no fact"


Outcome: TypeAlias = dict[str, Finding] | Failed

_ROWS_AT_ONCE = 256
_IDS_SHOWN = 50


def grade(
    kind: str,
    file: Location,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Grade each row in order, and yield its `id`, `correct`, `leaks` or `facts`, and `reason`.

    `overrides` may set `tasks.columns`, `tasks.options` and the models. Every row is read
    before any is graded. A row that is unread has None for its verdict. So has one that the grader
    fails on, and `OdqsError` is then raised after the last row.
    """
    keys = {
        "tasks": {"kind": kind, "source": os.fspath(file)},
        "student": {"model": NOBODY},
        "teacher": {"model": NOBODY},
    }
    recipe = load_recipe(keys, overrides or {})
    named = [name for name, role in recipe.roles.items() if role.model != NOBODY]
    agents = Agents(recipe, find_environment(recipe.tasks), {})
    judges = ["judge"] if "judge" in named else [name for name in named if name == "teacher"]
    matches = bool(judges) or recipe.reply.matcher != "teacher"
    rows = read_rows(recipe.tasks.source, subset=recipe.tasks.subset, split=recipe.tasks.split)
    # Its output must line up with its rows, so a bad one stops it.
    skipped, reader, cases = SkippedRows(0), TaskReader(agents.environment), list[Case]()
    for row in rows:
        try:
            cases.append(Case.of(row, len(cases) + 1, agents.environment, reader, matches=matches))
        except NotATask as error:
            # A public set's rows of another kind are passed over, but not a task with no gold.
            skipped.add(row.place, error if reader.layout(row.values) else RowError(error))
        except RowError as error:
            skipped.add(row.place, error)
    for line in skipped.lines():
        log.warning("%s.", line)
    if not cases:
        raise InputError(f"{file}: no rows to grade.")
    agents.check()
    if not matches and any("fact" in case.wanted for case in cases):
        raise InputError(
            "These questions are matched to facts by a model, and none is named. Add "
            "--set teacher.model=NAME, or --set reply.matcher=embedding."
        )
    if judges:
        return _results(cases, _on_actors(recipe, judges, cases, address))
    return _results(cases, _in_process(agents, cases))


def _in_process(agents: Agents, cases: Sequence[Case]) -> Iterator[Outcome]:
    for start in range(0, len(cases), _ROWS_AT_ONCE):
        batch = cases[start : start + _ROWS_AT_ONCE]
        yield from run_interruptibly(together(outcome_of(case.findings(agents)) for case in batch))


def _on_actors(
    recipe: Recipe, roles: list[str], cases: Sequence[Case], address: str | None
) -> list[Outcome]:
    from odqs_workers.group import actor_group, agents_of

    outcomes: dict[Case, Outcome] = {}
    with actor_group(recipe.only(*roles), agents_of(recipe), address) as group:
        group.map(Case.findings, cases, outcomes.__setitem__)
    return [outcomes[case] for case in cases]


def _results(cases: Sequence[Case], outcomes: Iterable[Outcome]) -> Iterator[dict[str, Any]]:
    compared: dict[str, list[tuple[str, object, object]]] = {name: [] for name in FINDINGS.values()}
    failures = []
    for case, outcome in zip(cases, outcomes, strict=True):
        if isinstance(outcome, Failed):
            failures.append(f"{case.task.id}: {outcome.error}")
            unknown = dict.fromkeys(case.wanted)
            yield {"id": case.task.id, **unknown, "reason": outcome.error}
            continue
        found = {name: finding.value for name, finding in outcome.items()}
        for name in found.keys() & case.labels.keys():
            compared[name].append((case.task.id, case.labels[name], found[name]))
        reasons = (finding.reason for finding in outcome.values() if finding.reason)
        yield {"id": case.task.id, **found, "reason": "; ".join(reasons)}
    for name, rows in compared.items():
        _log_agreement(name, rows)
    if failures:
        raise OdqsError(
            f"{len(failures)} of {len(cases)} row(s) got no verdict. The first is {failures[0]}"
        )


def _log_agreement(name: str, rows: Sequence[tuple[str, object, object]]) -> None:
    """Log how the verdicts agree with the labels. Each row is an id, a label and a verdict."""
    if name != "fact" and (unread := sum(found is None for _, _, found in rows)):
        rows = [row for row in rows if row[2] is not None]
        log.info('%d row(s) with a "%s" label are unread.', unread, name)
    if rows:
        agreed = sum(label == found for _, label, found in rows)
        log.info('%d of %d verdicts agree with the "%s" column.', agreed, len(rows), name)
    slips: dict[tuple[str, str], list[str]] = {}
    for row_id, label, found in rows:
        if label != found:
            slips.setdefault((json.dumps(label), json.dumps(found)), []).append(row_id)
    for words, ids in sorted(slips.items(), reverse=True):
        more = f" and {len(ids) - _IDS_SHOWN} more" if len(ids) > _IDS_SHOWN else ""
        log.warning("Labelled %s, found %s: %s%s", *words, ", ".join(ids[:_IDS_SHOWN]), more)
