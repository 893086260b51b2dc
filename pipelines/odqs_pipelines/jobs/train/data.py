"""What to train on: rows, derived from episodes as an export derives them, and GRPO's prompts."""

import random
from collections.abc import Iterable, Iterator

import pyarrow as pa

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.messages import calls_in, calls_message, text_of
from odqs.core.records import Episode, Message
from odqs.core.seeds import stable_hash
from odqs.core.tool_calls import split_calls
from odqs.method.environment import Environment
from odqs.recipe import Recipe, Step
from odqs.recipe.keys import Train
from odqs.rl.columns import agent_rows, sound_tasks
from odqs.storage.adapters import fingerprint, trained_on
from odqs.storage.folder import Folder
from odqs.storage.shards import FLOAT, TEXT
from odqs.tasks import Task, split_of
from odqs_pipelines.inputs import environment_of, read_inputs
from odqs_pipelines.jobs.export import stream
from odqs_pipelines.jobs.export.rows import SIDES, completion_of
from odqs_pipelines.jobs.export.schemas import OBJECTS, SCHEMAS, with_tools
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import DatasetWriter, Shards
from odqs_pipelines.jobs.online_rl import columns_of
from odqs_pipelines.jobs.train.record import SPLITS, WEIGHT, Online, Training, respondents_of
from odqs_pipelines.results.rules import check_verdict
from odqs_pipelines.results.tables import NamedRow, Row


class NoRows(InputError):
    """A stage has nothing to train on."""


def write_data(
    run: Folder | None, recipe: Recipe, into: Folder, *, ignore_verdict: bool = False
) -> Training:
    """Write each stage's shards, and return the training that they are for.

    With no `run`, the tasks are the recipe's, and SFT imitates their logged replies.
    """
    settings, student = recipe.train, recipe.student
    if (earlier := trained_on(student.adapter) if student.adapter else set()) is None:
        log.warning("%s lists no tasks, so `odqs eval` cannot refuse them.", student.adapter)
    seen = earlier or set()
    if student.adapter and fingerprint(student.adapter) != student.adapter_hash:
        raise InputError(f"{student.adapter} has changed since the run. Restore it.")

    def screen(episode: Episode, rows: Iterable[NamedRow]) -> Iterator[NamedRow]:
        if split_of(episode.family, recipe.splits) not in SPLITS:
            return
        for config, row in rows:
            if config in settings.stages:
                seen.add(episode.family)
                if config == "dpo" and settings.weigh_by:
                    row[WEIGHT] = _weight(row, settings.weigh_by)
                yield config, shuffled(row, episode, settings.seed) if settings.control else row

    shards: Shards = {}
    if run and (offline := [stage for stage in settings.stages if stage != "grpo"]):
        schemas = with_tools(SCHEMAS | {"dpo": _dpo_schema(settings)}, run, recipe)
        with DatasetWriter(into, schemas) as writer:
            summary = stream(Selection.of(run, recipe), writer, screen)
            shards = writer.finish()
        for stage in (stage for stage in offline if "train" not in shards.get(stage, {})):
            raise NoRows(
                f'{run} has no {stage} rows in a split named "train". `odqs export` says why. '
                "Loosen pairs.* or --where, or leave the stage out of train.stages."
            )
        check_verdict(summary, run, ignore=ignore_verdict)
        if summary.verdict and summary.verdict.answer != "train":
            log.warning("%s", summary.verdict)
        if not summary.complete:
            log.warning("%s is unfinished. Once it grows, this training cannot be resumed.", run)
    elif "sft" in settings.stages:
        shards, families = _write_logged(recipe, into)
        seen |= families
    online = None
    if "grpo" in settings.stages:
        prompts, online, families = _write_prompts(run, recipe, into)
        shards, seen = shards | prompts, seen | families
    return Training(
        model=settings.model or student.model,
        starts_from=student.adapter_hash,
        settings=settings,
        data=shards,
        online=online,
        tasks=sorted(seen),
    )


def _dpo_schema(settings: Train) -> pa.Schema:
    """Shards are named by content, so a training can resume only if they gain no column."""
    own = list(SCHEMAS["dpo"])[: SCHEMAS["dpo"].get_field_index("confidence") + 1]
    return pa.schema([*own, (WEIGHT, FLOAT)] if settings.weigh_by else own)


def _weight(row: Row, by: str) -> float:
    """A pair that is as likely wrong as right weighs nothing."""
    if row[by] is None:
        raise InputError(f"train.weigh_by: this run is too old to have an {by}. Use confidence.")
    return max(0.0, float(2 * row[by] - 1 if by == "confidence" else row[by]))


def shuffled(row: Row, episode: Episode, seed: int | None = None) -> Row:
    """A row for the control arm: the same turn, with its scored candidates shuffled."""
    if row["turn"] >= len(episode.turns):
        return row
    turn = episode.turns[row["turn"]]
    scored = [c for c in turn.candidates if c.score and (c.call or not turn.work)]
    if episode.tools and not turn.work:
        scored = [candidate for candidate in scored if not candidate.placeholder]
    place = stable_hash("control", episode.task_hash, episode.play, row["turn"])
    others = random.Random(place + (seed or 0)).sample(scored, len(scored))
    permuted = {one.completion: other for one, other in zip(scored, others, strict=True)}

    def swapped(side: list[Message]) -> list[Message]:
        # A completion may open with the reasoning that led to the question.
        said = text_of(side[0])
        if (own := max(filter(said.endswith, permuted), key=len, default=None)) is None:
            return side
        return completion_of(permuted[own], turn, said.removesuffix(own))

    return row | {side: swapped(row[side]) for side in SIDES if side in row}


def require_logged(tasks: Iterable[Task]) -> None:
    if not any(task.logged_reply for task in tasks):
        raise InputError(
            "These tasks have no logged reply to imitate, so SFT needs a run. Give the folder that "
            "`odqs run --out` wrote."
        )


def _write_logged(recipe: Recipe, into: Folder) -> tuple[Shards, set[str]]:
    """Write an SFT row for each of the recipe's tasks, as a baseline that needs no run.

    Its completion is the task's logged reply or, if it has none, its reference call.
    """
    inputs, seen = read_inputs(recipe), set[str]()
    environment = inputs.environment
    require_logged(inputs.tasks)
    columns = dict.fromkeys(("prompt", "completion", "tools"), OBJECTS) | {"task_id": TEXT}
    with DatasetWriter(into, {"sft": pa.schema(columns)}) as writer:
        for task in inputs.tasks:
            tools = environment.tool_schemas(task)
            can_call = tools and not task.needs_asking
            said = task.logged_reply or (environment.reference(task) if can_call else "")
            if said and (split := split_of(task.family, recipe.splits)) in SPLITS:
                prompt = environment.student_prompt(task, (), Step(temperature=0))
                text, calls = split_calls(said, tools)
                plain = Message(role="assistant", content=said)
                message = calls_message(text, calls, calls_in(prompt)) if calls else plain
                row = {"prompt": prompt, "completion": [message], "tools": list(tools)}
                writer.add("sft", split, row | {"task_id": task.id})
                seen.add(task.family)
        if "train" not in (shards := writer.finish()).get("sft", {}):
            raise NoRows('No logged reply is in a split named "train".')
    return shards, seen


def _write_prompts(
    run: Folder | None, recipe: Recipe, into: Folder
) -> tuple[Shards, Online, set[str]]:
    """Write a row for each task that the run played, or else for each of the recipe's.

    Returns the shards, how they are to be played, and the tasks' families.
    """
    environment = environment_of(recipe)
    if run:
        tasks = {t.hash: t for t in Selection(run, recipe).played_tasks()}
    else:
        tasks = {t.hash: t for t in sound_tasks(environment, read_inputs(recipe).tasks)}
    row_of, seen, has_facts = agent_rows(environment), set[str](), False
    schema = pa.schema(columns_of(map(row_of, tasks.values())))
    with DatasetWriter(into, {"grpo": schema}) as writer:
        for _, task in sorted(tasks.items()):
            family = task.family
            if (split := split_of(family, recipe.splits)) in SPLITS:
                writer.add("grpo", split, row_of(task))
                seen.add(family)
                has_facts |= environment.known_facts(task) is not None
        if "train" not in (shards := writer.finish()).get("grpo", {}):
            raise InputError(
                f'None of the {len(tasks)} sound tasks is in a split named "train". Use more '
                "tasks, or give that split a larger share."
            )
    models = {name: role.model for name, role in respondents_of(recipe).items()}
    online = Online(
        rewards=_rewards(environment, has_facts),
        respondents=models | ({"matcher": path} if (path := recipe.reply.function) else {}),
        turns=recipe.dialogue.turns,
        steps=recipe.dialogue.steps if recipe.dialogue.tools else None,
    )
    return shards, online, seen


def _rewards(environment: Environment, has_facts: bool) -> tuple[str, ...]:
    """Those of `train.rewards`, or else the kind's measure of asking, and the outcome."""
    score, graded = environment.recipe.score, environment.graded
    own = score.is_the_kinds_own and score.measure != "ask_f1"
    possible = {"ask_f1": has_facts, "shaped": has_facts, "measure": own, "outcome": graded}
    offered = [name for name in possible if possible[name]]
    wanted = environment.recipe.train.rewards or [name for name in offered if name != "shaped"]
    for name in (name for name in wanted if name not in offered):
        raise InputError(f"train.rewards: these tasks have no {name}. Use {' or '.join(offered)}.")
    return tuple(dict.fromkeys(wanted))
