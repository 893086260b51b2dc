"""`odqs eval`: how well a student does on held-out tasks, asking one question a turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.core.seeds import stable_hash
from odqs.environments import find_environment
from odqs.recipe import Recipe, Role
from odqs.recipe.keys import AUTO
from odqs.recipe.parsing import in_order
from odqs.storage.adapters import trained_on
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.migrations import families_of
from odqs.storage.run import check_usable
from odqs.storage.shards import EPISODES
from odqs.tasks import Task, split_of
from odqs_pipelines.inputs import (
    Inputs,
    Location,
    RecipeSource,
    environment_of,
    find_recipe,
    read_inputs,
    with_overrides,
)
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.evaluate.result import (
    EVAL_FILE,
    PLOT_FILE,
    Evaluation,
    Student,
    check_comparable,
    evaluation_of,
    plot,
)
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.run import play_all

# Nothing is picked by its outcome: not a task, not a question, and not the moment to stop.
_UNAIDED = {
    "peer": None,
    "select.student_score_below": None,
    "select.teacher_solves": False,
    "select.score_with_facts_above": None,
    "ask.candidates": 1,
    "ask.resamples": 0,
    "ask.hindsight": False,
    "reply.samples": 1,
    "dialogue.stop_when_solved": False,
    "dialogue.stop_when_stuck": False,
    "score.otherwise": "fixed",
    "stop.pairs": None,
    "stop.tokens": None,
    "publish.repo_id": None,
}


def evaluate(
    recipe: RecipeSource,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    tasks_from: Location | None = None,
    split: str = "test",
    compare: Sequence[Location] = (),
    level: float = 0.5,
    allow_trained: bool = False,
    address: str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Evaluate the recipe's student into `out`, or go on with the evaluation that is there.

    The tasks are those of `split` ("all" for every one): the recipe's, or the ones that the run
    `tasks_from` selected. `compare` holds earlier evaluations. Students go by their folders' names.
    """
    if not 0 < level <= 1:
        raise InputError(f"--level is {level:g}. Give a score above 0 and up to 1, such as 0.5.")
    given = recipe_to_evaluate(recipe, overrides or {}, out)
    student, *others = map(Student.at, (out, *compare))
    tasks = held_out(given, tasks_from, split, [each.folders[0] for each in (student, *others)])
    if not allow_trained:
        check_unseen(given.student, tasks)
    return evaluate_on(given, tasks, student, others, level, address=address, progress=progress)


def recipe_to_evaluate(recipe: RecipeSource, overrides: Mapping[str, Any], out: Location) -> Recipe:
    given = find_recipe(recipe, overrides, out)
    if given.dialogue.turns < (turns := find_environment(given.tasks).turns_to_evaluate):
        overrides = in_order({"dialogue.turns": turns}, overrides)
    if given.reply.samples == AUTO:  # nothing is raced, so the defaults are those of one reply
        overrides = {**overrides, "reply.samples": 1}
    return find_recipe(recipe, overrides, out)


def evaluate_on(
    recipe: Recipe,
    tasks: Sequence[Task],
    student: Student,
    others: Sequence[Student],
    level: float,
    *,
    address: str | None,
    progress: bool,
) -> Evaluation:
    unaided, (folder,) = _unaided(recipe), student.folders
    for other in others:
        check_comparable(unaided, tasks, *other.folders)
    check_usable(folder)
    check_no_others(folder, tasks)
    with sigterm_interrupts(), leased(folder) as check_lease:
        inputs = Inputs(unaided, environment_of(unaided), tasks)
        play_all(folder, inputs, check_lease, address=address, progress=progress)
        evaluation = evaluation_of(student, others, level)
        folder.write(PLOT_FILE, plot(evaluation).encode())
        folder.write(EVAL_FILE, evaluation.model_dump_json(indent=2).encode())
        return evaluation


def _unaided(recipe: Recipe) -> Recipe:
    # Under the run's own seed, turn 0 would repeat the unlucky attempts that selected a task.
    keys = _UNAIDED | {"seed": stable_hash("eval", recipe.seed)}
    if recipe.score.method == "adaptive":
        keys["score.method"] = "fixed"
    return with_overrides(recipe, keys, "recipe")


def held_out(
    recipe: Recipe, run: Location | None, split: str, played_in: Sequence[Folder] = ()
) -> list[Task]:
    """The split's tasks: the recipe's own, or those that a run selected and played.

    They come without their logged replies, since every question is to be the student's. The
    recipe's tasks keep the splits that they have in the evaluations that they were `played_in`.
    """
    if run is None:
        read = read_inputs(recipe, played_in, for_evaluation=True).tasks
        tasks, splits = [replace(task, logged_reply="") for task in read], recipe.splits
    else:
        its = recipe_as_exported(Folder(run))
        if its.tasks.kind != recipe.tasks.kind:
            raise InputError(
                f"{run} has {its.tasks.kind} tasks, and the recipe {recipe.tasks.kind}."
            )
        played = {task.id: task for task in Selection(Folder(run), its).played_tasks()}
        tasks, splits = sorted(played.values(), key=lambda task: task.hash), its.splits
    if split not in (*splits, "all"):
        raise InputError(f'--split: there is no "{split}". Use {", ".join(splits)} or all.')
    kept = [t for t in tasks if split in ("all", split_of(t.family, splits))]
    if not kept:
        raise InputError(
            f'None of the {len(tasks)} tasks is in the split "{split}". Use more tasks or, if they '
            "are all held out, --split all."
        )
    kept = kept[: recipe.tasks.limit]
    log.info("Evaluating on %d of %d tasks (--split %s)", len(kept), len(tasks), split)
    return kept


def check_no_others(out: Folder, tasks: Sequence[Task]) -> None:
    """Refuse a folder that holds other tasks' episodes, which would count in the scores."""
    ids = {task.id for task in tasks}
    if other := next((e for e in EPISODES.read(out) if e.task_id not in ids), None):
        raise InputError(
            f'{out} holds "{other.task_id}", which is not among these tasks. Use another --out.'
        )


def check_unseen(student: Role, tasks: Sequence[Task]) -> None:
    if not student.adapter:
        return
    if (seen := trained_on(student.adapter)) is None:
        log.warning(
            "%s does not say what it was trained on, so that is unchecked.", student.adapter
        )
    elif known := [task for task in tasks if families_of(task) & seen]:
        raise InputError(
            f"{student.adapter} was trained on {len(known)} of these {len(tasks)} tasks, such as "
            f'"{known[0].id}". Use the test split of the same splits, or pass --allow-trained.'
        )
