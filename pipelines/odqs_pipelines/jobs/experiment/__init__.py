"""`odqs experiment`: run, train and evaluate several arms, and compare them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.recipe import Recipe
from odqs.recipe.parsing import dotted, in_order
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe, read_status
from odqs.tasks import Task
from odqs_pipelines.inputs import Location, find_recipe, read_inputs, with_overrides
from odqs_pipelines.jobs.evaluate import check_unseen, evaluate_on, held_out, recipe_to_evaluate
from odqs_pipelines.jobs.evaluate.result import Evaluation, Student, evaluation_of, plot
from odqs_pipelines.jobs.experiment.plan import Arm, Folders, Plan, Step, of_a_run, read_plan
from odqs_pipelines.jobs.prepare import TASKS_FILE, prepare
from odqs_pipelines.jobs.run import generate
from odqs_pipelines.jobs.train import train
from odqs_pipelines.jobs.train.data import NoRows, require_logged
from odqs_pipelines.jobs.train.record import Training
from odqs_pipelines.results.summary import Summary

_LEVEL = 0.5


class Results(Evaluation, frozen=True):
    """The last arm beside the others, on all the test tasks and then on each of `tests`.

    The arms in `without_rows` had nothing to train on, and so have no result.
    """

    without_rows: tuple[str, ...] = ()
    tests: dict[str, Evaluation] = {}  # noqa: RUF012 (pydantic copies it)


def experiment(
    file: Location,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Results:
    """Return the last arm's evaluation, which is compared with all the others. It resumes.

    `overrides` are `seeds`, `rounds`, `tests.NAME`, and recipe keys: for the run and the evaluation
    or, after `prepare.`, `run.`, `eval.` or `arms.NAME.`, for that step or arm alone.
    """
    if not Folder(out).is_local:
        raise InputError(f"{out}: an experiment needs a local folder. Copy it afterwards.")
    Folder(out).require_lasting()
    plan = read_plan(file, overrides or {})
    evaluated = [Folder(path.parent) for path in sorted(Path(out).glob("evals/*/episodes"))]
    tests = {name: _tasks_of(plan, name, evaluated[:1]) for name in plan.tests}
    steps = _Steps(plan, Folders(out), {"address": address, "progress": progress})
    folders: dict[str, list[Folder]] = {name: [] for name in plan.arms}
    without_rows: list[str] = []
    # All arms get one seed before any gets another, so a result can be had early.
    for seed in range(plan.seeds):
        before: list[Student] = []
        for name in [name for name in folders if plan.arms[name].is_trained or not seed]:
            log.info("Arm %s, seed %d", name, seed)
            try:
                folders[name].append(steps.evaluated(name, seed, [*tests.values()], before))
            except NoRows as error:
                if name == [*plan.arms][-1]:
                    raise InputError(f"arms.{name}: the last arm has no result. {error}") from None
                log.warning("Arm %s has no result. %s", name, error)
                without_rows.append(name)
                del folders[name]
            else:
                before.append(Student(name, folders[name][-1:]))

    *others, last = (Student(*arm) for arm in folders.items())
    ids = {name: {task.id for task in tasks} for name, tasks in tests.items()}
    results = Results(
        **dict(evaluation_of(last, others, _LEVEL)),
        without_rows=tuple(without_rows),
        tests={name: evaluation_of(last, others, _LEVEL, ids[name]) for name in tests},
    )
    (folder := Folder(out)).write(f"{plan.name}.json", results.model_dump_json(indent=2).encode())
    folder.write(f"{plan.name}.svg", plot(results).encode())
    for name, evaluation in results.tests.items():
        folder.write(f"{plan.name}-{name}.svg", plot(evaluation).encode())
    log.info("The results are in %s, as %s.json and as plots.", out, plan.name)
    return results


class _Steps:
    """Each step is done when it is first needed. `options` go to the jobs that play."""

    def __init__(self, plan: Plan, folders: Folders, options: Mapping[str, Any]) -> None:
        self._folders, self._options = folders, options
        self._runs: dict[Path, Summary] = {}
        self._rounds = cache(self._played_and_trained)
        if first := plan.prepare:
            tasks = folders.named("tasks", "prepared", Path(first.recipe).name, first.keys)
            source = {"tasks.source": str(tasks.resolve() / TASKS_FILE), "tasks.subset": None}
            tested = plan.eval.with_keys(source if plan.plays_selected else {})
            plan = plan._replace(run=plan.run.with_keys(source), eval=tested)
        # Every arm is checked before the first one takes hours.
        for name, arm in plan.arms.items():
            try:
                _check_arm(plan, arm)
            except InputError as error:
                raise InputError(f"arms.{name}: {error}") from None
        if not (plan.tests or plan.plays_selected):
            held_out(find_recipe(*plan.eval), None, "test")  # A fault here would come hours later.
        if first:
            _finished(tasks, prepare(first.recipe, out=tasks, overrides=first.keys, **options))
        self._plan = plan
        self._tasks_from = self._generated("plain", plan.run) if plan.plays_selected else None

    def evaluated(
        self, name: str, seed: int, tests: list[list[Task]], before: list[Student]
    ) -> Folder:
        plan, arm = self._plan, self._plan.arms[name]
        step = _tested(plan).with_keys(arm.of_student)
        if arm.imitates:
            step = step.with_keys({"student.adapter": self._imitation(name, seed, arm.imitates)})
        elif arm.is_trained:
            step = step.with_keys({"student.adapter": self._rounds(name, seed)[-1].adapter})
        which = plan.tests or (self._tasks_from and self._tasks_from.name)
        into = self._folders.played("evals", name, step, which)
        recipe = recipe_to_evaluate(*step, into)
        recipe = with_overrides(recipe, self._caches(recipe))
        tasks = [t for test in tests for t in test] or held_out(recipe, self._tasks_from, "test")
        check_unseen(recipe.student, tasks)
        student = Student(name, [Folder(into)])
        _finished(into, evaluate_on(recipe, tasks, student, before, _LEVEL, **self._options))
        return Folder(into)

    def _caches(self, recipe: Recipe) -> dict[str, str]:
        """All arms have the same models beside the student, which need answer nothing twice."""
        # A role that is the student's own model would have to be loaded twice.
        others = {n: role for n, role in recipe.roles.items() if not role.shares(recipe.student)}
        cache = str(self._folders.answers.resolve())
        return {f"{name}.cache": cache for name, role in others.items() if not role.cache}

    def _generated(self, name: str, step: Step) -> Path:
        if (run := self._folders.played("runs", name, step)) not in self._runs:
            # A cached response counts as no tokens, which would shrink another arm's budget.
            if not any(arm.tokens_of for arm in self._plan.arms.values()):
                step = step.with_keys(self._caches(find_recipe(*step)))
            self._runs[run] = generate(step.recipe, out=run, overrides=step.keys, **self._options)
            # An arm with a budget of tokens is meant to end with tasks left.
            budget = read_recipe(Folder(run)).stop.tokens
            if not budget or read_status(Folder(run)).tokens < budget:
                _finished(run, self._runs[run])
        return run

    def _played_and_trained(self, name: str, seed: int) -> list["_Round"]:
        """Generate and train in turn. A later round has a new seed, and the student so far."""
        plan, arm, done = self._plan, self._plan.arms[name], list[_Round]()
        for number, own in enumerate(plan.rounds):
            keys = in_order(arm.keys, own)
            if done:
                later = find_recipe(*plan.run.with_keys(keys)).seed + number
                keys |= {"seed": later, "student.adapter": done[-1].adapter}
            played = plan.run.with_keys(of_a_run(keys))
            if arm.tokens_of:
                usage = self._runs[self._rounds(arm.tokens_of, 0)[number].run].usage
                played = played.with_keys({"stop.tokens": sum(u.tokens for u in usage.values())})
            run, recipe = self._generated(name, played), _seeded(plan.run.with_keys(keys), seed)
            rules = recipe.model_dump(include={"train", "pairs"})
            adapter = str(self._folders.named("adapters", name, run.name, rules).resolve())
            # `rules` lacks some keys that are null, which must switch the run's off too.
            overrides = {key: dict(getattr(recipe, key)) for key in rules}
            # An experiment measures its arms, and some of them are meant to be poor.
            training = train(run, out=adapter, overrides=overrides, ignore_verdict=True)
            done.append(_Round(run, adapter, training))
        return done

    def _imitation(self, name: str, seed: int, other: str) -> str:
        """Train on as many logged replies as the other arm had rows, and return the adapter."""
        rounds = self._rounds(other, 0)
        rows = sum(stage.rows for each in rounds for stage in each.training.stages.values())
        own = self._plan.arms[name].keys
        share = find_recipe(*self._plan.run.with_keys(own)).splits.get("train") or 1
        keys = {"tasks.limit": round(rows / share), "train.stages": ["sft"]}
        step = self._plan.run.with_keys(in_order(keys, own))
        recipe = _seeded(step, seed)
        settings = recipe.model_dump(include={"tasks", "train", "seed"}), recipe.student.model
        adapter = str(self._folders.named("adapters", name, settings).resolve())
        step = step.with_keys({"train.seed": recipe.train.seed})
        train(step.recipe, out=adapter, overrides=step.keys)
        return adapter


class _Round(NamedTuple):
    run: Path
    adapter: str
    training: Training


def _seeded(step: Step, seed: int) -> Recipe:
    recipe = find_recipe(*step)
    if seed:
        return find_recipe(*step.with_keys({"train.seed": (recipe.train.seed or 0) + seed}))
    return recipe


def _tested(plan: Plan, test: str | None = None) -> Step:
    """The evaluation's step. Its recipe takes the defaults that suit the first test's tasks."""
    source = plan.tests[test] if test else next(iter(plan.tests.values()), None)
    return plan.eval.with_keys({"tasks.source": source} if source else {})


def _tasks_of(plan: Plan, test: str, evaluated: Sequence[Folder]) -> list[Task]:
    tasks = held_out(find_recipe(*_tested(plan, test)), None, "all", evaluated)
    # A task that is known from an earlier evaluation may have its test's name already.
    return [replace(task, id=f"{test}/{task.id.removeprefix(f'{test}/')}") for task in tasks]


def _check_arm(plan: Plan, arm: Arm) -> None:
    tested = find_recipe(*_tested(plan).with_keys(arm.of_student)).student
    if not arm.is_trained:
        if unused := arm.keys.keys() - arm.of_student.keys():
            raise InputError(f"{min(unused)} does nothing to an untrained arm.")
        return
    *_, recipe = (find_recipe(*plan.run.with_keys(in_order(arm.keys, own))) for own in plan.rounds)
    if arm.imitates:
        require_logged(read_inputs(find_recipe(*plan.run.with_keys(arm.keys))).tasks)
    else:
        for key, value in dotted(arm.keys):
            if all(dict(dotted(own)).get(key, value) != value for own in plan.rounds):
                raise InputError(f"{key} does nothing, since every round sets it.")
    trained = recipe.train.model or recipe.student.model
    if tested.engine == "openai" or tested.model != trained:
        raise InputError(
            f"its adapter is for {trained}, which the evaluation must load itself. "
            "Set student.model and student.engine under eval."
        )


def _finished(folder: Path, result: Any) -> None:
    if not result.complete:
        raise OdqsError(f"{folder} is incomplete. Run this again to go on with it.")
