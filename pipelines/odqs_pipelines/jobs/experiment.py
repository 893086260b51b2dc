"""`odqs experiment`: run, train and evaluate several arms, and compare them."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.recipe import Recipe, Role
from odqs.recipe.keys import Section
from odqs.recipe.parsing import read_tree, validated
from odqs.recipe.resume import data_keys
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines.inputs import SHIPPED, Location, find_file, find_recipe
from odqs_pipelines.jobs.evaluate import evaluate
from odqs_pipelines.jobs.evaluate.result import Evaluation
from odqs_pipelines.jobs.run import generate
from odqs_pipelines.jobs.train import train

_OF_TRAINING = ("train", "pairs")
# What an arm's student takes with it to the evaluation: which model it is, and how it asks.
_OF_STUDENT = ("student", "ask")


class Experiment(Section):
    """An experiment. `run` and `eval` hold a `recipe` and dotted keys. A null arm is untrained."""

    run: dict[str, Any]
    eval: dict[str, Any] = Field(default_factory=dict)
    arms: dict[str, dict[str, Any] | None] = Field(min_length=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "recipe" not in self.run:
            raise ValueError("run.recipe: missing. Name a recipe's file, or a shipped one")
        if odd := [name for name in self.arms if not re.fullmatch(r"\w[\w+-]*", name)]:
            raise ValueError(f'arms: "{odd[0]}" cannot name a folder. Use letters, digits and -')
        return self


def experiment(
    file: Location,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Evaluation:
    """Return the last arm's evaluation, which is compared with all the others.

    `overrides` are recipe keys, for both steps or, after `run.` or `eval.`, for one. Each step has
    a folder in `out` that is named by its settings, so steps resume, and experiments share them.
    """
    path = find_file(file, SHIPPED / "experiments", "experiments")
    plan = validated(Experiment, read_tree(path), path.name)
    run_keys = plan.run | _for_step("run", overrides or {})
    eval_keys = plan.eval | _for_step("eval", overrides or {})
    # With no tasks of its own, an evaluation plays the test tasks that the plain run selected.
    selected = not {"recipe", "tasks.source"} & {*plan.eval, *_only("eval", overrides or {})}
    if "recipe" not in eval_keys:
        eval_keys = run_keys | eval_keys
    run_recipe, eval_recipe = (_beside(path, keys.pop("recipe")) for keys in (run_keys, eval_keys))

    # Every arm is checked before the first one takes hours.
    for name, arm in plan.arms.items():
        tested = find_recipe(eval_recipe, eval_keys | _under(_OF_STUDENT, arm or {})).student
        if arm is not None:
            _check_loadable(name, find_recipe(run_recipe, run_keys | arm), tested)

    def folder(step: str, name: str, *settings: object) -> Path:
        earlier = next(Path(out, step).glob(f"*-{(digest := _digest(*settings))}"), None)
        return earlier or Path(out, step, f"{name}-{digest}")

    older: dict[tuple[str, str], Path] = {}

    def played(
        step: str, name: str, recipe: Location, keys: Mapping[str, Any], *more: object
    ) -> Path:
        """A step's folder. One that was begun under other defaults is named by those."""
        new = folder(step, name, _settings(find_recipe(recipe, keys)), *more)
        for old in () if new.exists() else Path(out, step).glob(f"{name}-??????"):
            if _is_of_older_defaults(old, recipe, keys, more):
                older[step, new.name[-6:]] = old
        return older.get((step, new.name[-6:]), new)

    def generated(name: str, keys: Mapping[str, Any]) -> Path:
        run = played("runs", name, run_recipe, keys)
        summary = generate(run_recipe, out=run, overrides=keys, address=address, progress=progress)
        if not summary.complete:
            raise OdqsError(f"{run} is incomplete. See `odqs status {run}`, and run this again.")
        return run

    tasks_from = generated("plain", run_keys) if selected else None
    evaluations: dict[str, Path] = {}
    for name, arm in plan.arms.items():
        log.info("Arm %s", name)
        keys = dict(eval_keys)
        if arm is not None:
            of_run = {k: v for k, v in arm.items() if k not in _under(_OF_TRAINING, arm)}
            run = generated(name, run_keys | of_run)
            rules = find_recipe(run_recipe, run_keys | arm).model_dump(include={*_OF_TRAINING})
            adapter = str(folder("adapters", name, run.name, rules).resolve())
            train(run, out=adapter, overrides=rules)
            keys |= _under(_OF_STUDENT, arm) | {"student.adapter": adapter}
        into = played("evals", name, eval_recipe, keys, tasks_from and tasks_from.name)
        evaluation = evaluate(
            eval_recipe,
            out=into,
            overrides=keys,
            tasks_from=tasks_from,
            compare=evaluations,
            name=name,
            address=address,
            progress=progress,
        )
        if not evaluation.complete:
            raise OdqsError(f"{into} is incomplete. See `odqs status {into}`, and run this again.")
        evaluations[name] = into
    log.info("The table, as JSON and as a plot, is in %s", into)
    return evaluation


def _is_of_older_defaults(
    folder: Path, recipe: Location, keys: Mapping[str, Any], more: Sequence[object]
) -> bool:
    """Whether the folder was named for this step, under the defaults that it has stored."""
    if EPISODES.first_format(Folder(folder)) < FORMAT_VERSION:
        with suppress(InputError):
            return folder.name.endswith(
                _digest(_settings(find_recipe(recipe, keys, folder)), *more)
            )
    return False


def _check_loadable(arm: str, recipe: Recipe, tested: Role) -> None:
    trained = recipe.train.model or recipe.student.model
    if tested.engine == "openai" or tested.model != trained:
        raise InputError(
            f"arms.{arm}: its adapter is for {trained}, which the evaluation must load itself. "
            "Set student.model and student.engine under eval."
        )


def _under(sections: Collection[str], keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key.partition(".")[0] in sections}


def _only(step: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(f"{step}."): v for k, v in overrides.items() if k.startswith(f"{step}.")}


def _settings(recipe: Recipe) -> list[object]:
    return [data_keys(recipe), recipe.tasks.model_dump(), recipe.splits, recipe.stop.pairs]


def _digest(*settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


def _for_step(step: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    both = {k: v for k, v in overrides.items() if not k.startswith(("run.", "eval."))}
    return both | _only(step, overrides)


def _beside(path: Path, recipe: object) -> Location:
    if not isinstance(recipe, str):
        raise InputError(f"{path.name}: recipe: expected a file's name, or a shipped recipe's.")
    return near if (near := path.parent / recipe).is_file() else recipe
