"""`odqs prepare`: complete tasks or logs in, and tasks with facts out."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs.core.seeds import stable_hash
from odqs.environments import KINDS
from odqs.environments.sql.databases import folder_of
from odqs.loading import NOBODY
from odqs.preparing import Prepared, Separation, prepare_task, separation
from odqs.preparing.mining import LOG_FAMILY, LogReader
from odqs.preparing.rewriter import REWRITERS, Draft, Source, rewriter_of
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K, RECALL
from odqs.recipe.parsing import overridden, read_tree
from odqs.recipe.resume import data_keys
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.migrations import migrate_preparation
from odqs.storage.run import is_run
from odqs.storage.shards import Shards
from odqs.storage.store import Store, StoreSettings
from odqs.tasks import Row, RowError, TaskReader, layout_of
from odqs_pipelines.inputs import (
    SHIPPED,
    Inputs,
    Location,
    RecipeSource,
    find_file,
    find_recipe,
    read_inputs,
)
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.recording import Actors

TASKS_FILE = "tasks.jsonl"
_EXAMPLES = 3


class Preparation(BaseModel):
    """What `prepare` kept and dropped. With `left`, those add up to `tasks`.

    `auc` is how well a bag-of-words classifier tells the vague tasks from the complete ones, where
    0.5 is chance. It is None with too few of either. `mined` counts the tasks that were kept from
    logs, by what the assistant did in them. `examples` are the first vague tasks.
    """

    complete: bool
    tasks: int
    kept_vague: int
    kept_complete: int
    mined: Counter[str]
    why_dropped: Counter[str]
    left: int
    auc: float | None
    usage: Usage
    usd: float
    examples: list[Prepared]
    warnings: list[str]


class _Settings(StoreSettings):
    """The contents of prepare.json. `keys` are those that decide what comes of a task."""

    keys: dict[str, Any]


_PREPARED = Shards("prepared", Prepared, lambda record: record.task_hash)
_STORE = Store("prepare.json", _Settings, _PREPARED, migrate_preparation, "use another --out")
_OF_THE_TEACHER = ("teacher.", "judge.", "judging.", "attempt.", "reply.thinking", "reply.max_")


def prepare(
    recipe: RecipeSource,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Preparation:
    """Write the recipe's tasks, with details moved into facts, to `tasks.jsonl` in `out`.

    A row that is a logged conversation, with no reference, has a task mined from it.

    The same call resumes. Failed tasks and a spent budget raise nothing: `complete` is false.
    """
    folder = Folder(out)
    hashes = set(_PREPARED.column(folder, "task_hash"))
    loaded = _recipe(recipe, overrides or {})
    # Only the rows of `calls` are written so that a benchmark's are still known as such.
    is_calls = loaded.tasks.kind == "calls"
    inputs = read_inputs(loaded, prepared=hashes, for_evaluation=is_calls, reader_class=LogReader)
    _check_usable(folder, loaded)
    with sigterm_interrupts(), leased(folder) as check_lease:
        prepared = {record.task_hash: record for record in _PREPARED.read(folder)}
        settings = _resumed(folder, loaded, has_records=bool(prepared))
        folder.sweep("", _PREPARED.name)
        _STORE.write(folder, settings, [])
        actors = Actors(address, progress, settings.usd)

        def save(results: list[tuple[Source, Prepared]]) -> None:
            check_lease()
            settings.usd = actors.usd
            _STORE.write(folder, settings, [record for _, record in results])
            prepared.update((record.task_hash, record) for _, record in results)

        if count := sum(task.hash not in prepared for task in inputs.tasks):
            if prepared:
                log.info("Resuming: %d task(s) to go", count)
            roles = ("teacher", "judge") if loaded.prepare.writer == "teacher" else ()
            actors.work_through(
                loaded,
                prepare_task,
                (source for source, _ in sources(inputs) if source.task.hash not in prepared),
                save,
                models=loaded.only(*roles),
                count=count,
                noun="draft",
                made="kept",
                is_made=lambda record: not record.reason,
            )
        return _write_tasks(folder, inputs, prepared, settings.usd)


def _recipe(source: RecipeSource, overrides: Mapping[str, Any]) -> Recipe:
    """The recipe, which here needs no student and, for the rules, no teacher."""
    found = source if isinstance(source, Mapping) else find_file(source, SHIPPED, "recipes")
    given = overridden(read_tree(found) if isinstance(found, Path) else found, overrides)
    keys: dict[str, Any] = {
        role: {"model": NOBODY} for role in ("student", "teacher") if not given.get(role)
    }
    recipe = find_recipe(found, {**overrides, **keys})
    kind = recipe.tasks.kind
    writer = recipe.prepare.writer or ("rule" if "teacher" in keys else "teacher")
    if kind in KINDS and kind not in (known := (*REWRITERS, "calls")):
        raise InputError(f"tasks.kind: {kind} tasks cannot be prepared. Use {', '.join(known)}.")
    if writer == "rule" and kind not in ("math", "code"):
        raise InputError(
            f"teacher: rules cannot prepare {kind} tasks. Name a teacher to write them."
        )
    if writer == "teacher" and "teacher" in keys:
        raise InputError("teacher: missing. Add it, or set prepare.writer to rule.")
    if recipe.prepare.statements_only and (writer, kind) != ("rule", "math"):
        raise InputError("prepare.statements_only: it takes math tasks, and prepare.writer: rule.")
    # Whether a task can be solved is a question for the teacher at its best, and for no matcher.
    keys |= {"prepare.writer": writer, "reply.matcher": "none", "attempt.style": "reasoned"}
    # These two take facts, which the tasks do not have yet.
    keys["ask.hindsight"] = False
    if recipe.score.measure == RECALL and kind != "calls":
        keys["score.measure"] = PASS_AT_K
    if kind == "calls":
        keys["reply.matcher"] = "teacher"
    elif recipe.reply.function:  # It still matches the questions that show a gap to be noticed.
        del keys["reply.matcher"]
    if kind != "math" or "style" in (given.get("attempt") or {}):
        del keys["attempt.style"]
    return find_recipe(found, {**overrides, **keys})


def _check_usable(folder: Folder, recipe: Recipe) -> None:
    """Refuse a folder in which other files, or the source itself, would be replaced."""
    if is_run(folder) or (folder.exists(TASKS_FILE) and not folder.exists(_STORE.settings_file)):
        raise InputError(f"{folder} holds a run or another {TASKS_FILE}. Use another --out.")
    if recipe.tasks.source == f"{folder.path}/{TASKS_FILE}":
        raise InputError("tasks.source is what this would write. Name the complete tasks.")


def _resumed(folder: Folder, recipe: Recipe, *, has_records: bool) -> _Settings:
    """The settings to go on under. A change that would mix two kinds of tasks is refused."""
    by_model = _OF_THE_TEACHER if recipe.prepare.writer == "teacher" else ()
    wanted = ("seed", "tasks.kind", "tasks.options.", *by_model)
    keys = {key: value for key, value in data_keys(recipe).items() if key.startswith(wanted)}
    keys |= {f"prepare.{key}": value for key, value in recipe.prepare if key != "complete"}
    keys = _Settings(keys=keys).model_dump(mode="json")["keys"]
    earlier = _STORE.settings(folder) or _Settings(keys=keys)
    for key in earlier.keys | keys if has_records else ():
        # A key that only one version of ODQS knows is no change, but the user names these.
        is_known = (key in earlier.keys and key in keys) or "options." in key or "_args." in key
        if is_known and (before := earlier.keys.get(key)) != (now := keys.get(key)):
            raise InputError(
                f"Cannot resume {folder}: {key} was {before!r:.80} and is now {now!r:.80}. "
                "Undo the change, or use another --out."
            )
    return _Settings(keys=keys, usd=earlier.usd)


def sources(inputs: Inputs) -> Iterator[tuple[Source, Row]]:
    """Each of the recipe's tasks, with the row that it came from."""
    reader = LogReader(inputs.environment, inputs.known)
    wanted = {task.hash for task in inputs.tasks}
    for place, values in inputs.environment.rows():
        try:
            task, *_ = reader.forms(reader.read(values))
        except RowError:  # it was counted when the tasks were read
            continue
        if task.hash in wanted:
            wanted.remove(task.hash)
            row = Row(place, reader.laid_out(values))
            yield Source(task, reader.mapper.pick(row.values)), row
        if not wanted:
            return


def _write_tasks(
    folder: Folder, inputs: Inputs, prepared: Mapping[str, Prepared], usd: float
) -> Preparation:
    records = [prepared[task.hash] for task in inputs.tasks if task.hash in prepared]
    vague, whole, separated = _forms(records, inputs.recipe.prepare.complete)
    reader, rewriter = TaskReader(inputs.environment), rewriter_of(inputs.environment)
    with tempfile.TemporaryFile() as file:
        for source, row in sources(inputs):
            if (task_hash := source.task.hash) not in vague and task_hash not in whole:
                continue
            record, is_complete = prepared[task_hash], task_hash in whole
            draft, needed = record.draft, record.needed
            assert draft
            if is_complete and not record.outcome:
                draft, needed = Draft(draft.complete(record.original), (), draft.extra), ()
            if record.row:
                cells = _new_row(reader, source, row, record, draft)
            else:
                changed = rewriter.cells(source, draft, needed)
                cells = _rewritten(reader, source, row, changed, folder)
            family = f"{LOG_FAMILY if record.outcome else ''}{source.task.family}"
            cells |= {"complete": is_complete, "family": family}
            file.write(f"{json.dumps(cells, ensure_ascii=False, default=str)}\n".encode())
        file.seek(0)
        folder.write(TASKS_FILE, file)

    dropped = Counter(record.reason for record in records if record.reason)
    left = len(inputs.tasks) - len(records)
    return Preparation(
        complete=not left,
        tasks=len(inputs.tasks),
        kept_vague=len(vague),
        kept_complete=len(whole),
        mined=Counter(r.outcome for r in records if r.outcome and not r.reason),
        why_dropped=dropped + Counter(telltale=len(separated.dropped)),
        left=left,
        auc=separated.auc,
        usage=sum((used for record in records for used in record.usage.values()), Usage()),
        usd=usd,
        examples=[record for record in records if record.task_hash in vague][:_EXAMPLES],
        warnings=list(_warnings(separated, left)),
    )


def _forms(records: Sequence[Prepared], share: float) -> tuple[set[str], set[str], Separation]:
    """The hashes of the tasks to write vague and of those to write complete.

    A mined task has the form that its log gave it.
    """
    forms = {
        r.task_hash: (r.draft.complete(r.original), r.draft.request)
        for r in records
        if r.draft and not (r.reason or r.outcome)
    }
    order = sorted(forms, key=lambda task_hash: stable_hash("complete", task_hash))
    count = round(share * len(order))
    texts = [forms[h][i >= count] for i, h in enumerate(order)]
    separated = separation(texts, [i >= count for i in range(len(order))])
    vague = {h for i, h in enumerate(order) if i >= count and i not in separated.dropped}
    whole = set(order[:count])
    for record in records:
        if record.outcome and not record.reason:
            (vague if record.needed else whole).add(record.task_hash)
    return vague, whole, separated


def _new_row(
    reader: TaskReader, source: Source, row: Row, record: Prepared, draft: Draft
) -> dict[str, Any]:
    """The record's own cells, with only the id and the kept columns of the source's row.

    The rest of a log holds the answer, and the rest of a public set's row would be read again.
    """
    cells = {"id": source.task.id, **json.loads(record.row)}
    if not (record.outcome or draft.moved):
        asked = [message for message in cells["messages"] if message["role"] == "user"][-1]
        asked["content"], cells["missing"], cells["facts"] = draft.request, [], []
    if (layout := layout_of(row.values, reader.kind.layouts)) and layout.evaluation_only:
        cells["evaluation_only"] = layout.name
    cells |= {name: json.loads(cell) for name, cell in source.task.kept.items()}
    # The same recipe must find every column that it renames.
    renamed = {name: own for name, own in reader.kind.recipe.tasks.columns.items() if own}
    named = {renamed.get(name, name): cell for name, cell in cells.items()}
    return dict.fromkeys(renamed.values(), "") | named


def _rewritten(
    reader: TaskReader, source: Source, row: Row, changed: dict[str, Any], folder: Folder
) -> dict[str, Any]:
    """The source's own row, under its own headers, so that the same recipe reads it."""
    if database := source.task.fields.get("database_file"):
        beside = os.path.join(folder_of(reader.kind.recipe.tasks.source) or "", database)
        changed["database"] = os.path.relpath(beside, folder.path)
    headers = reader.mapper.headers(row.values)
    if source.task.logged_reply and "logged_reply" in headers:
        changed["logged_reply"] = ""  # It was said to another request.
    # In JSON, a kept cell of a CSV file would be text, whatever it spells.
    typed = {
        header: json.loads(source.task.kept[name])
        for name, header in reader.kept.headers(row.values).items()
        if header not in headers.values()
    }
    rewritten = {headers.get(name, name): cell for name, cell in changed.items()}
    return {**row.values, **typed, **rewritten}


def _warnings(separated: Separation, left: int) -> Iterator[str]:
    if separated.dropped:
        yield (
            "The wording showed which tasks leave something out, so the most obvious tasks were "
            "dropped. A stronger teacher leaves fewer such cues."
        )
    if left:
        yield f"{left:,} task(s) failed or are left. Run the same command again to finish them."
