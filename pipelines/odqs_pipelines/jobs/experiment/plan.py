"""An experiment's file, the recipe keys that each step takes from it, and the steps' folders."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.recipe.keys import Count, Section
from odqs.recipe.parsing import dotted, in_order, read_tree, validated
from odqs.recipe.resume import data_keys
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.migrations import without_later_defaults
from odqs.storage.shards import EPISODES
from odqs_pipelines.inputs import SHIPPED, Location, find_file, find_recipe

Keys = Mapping[str, Any]

_COUNTS = ("seeds", "rounds")
_STEPS = ("prepare", "run", "eval")
_OF_TRAINING = ("train", "pairs")
# What an arm's student takes with it to the evaluation: which model it is, and how it asks.
_OF_STUDENT = ("student", "ask")
_UNTRAINED: Keys = {"train": False}


class Arm(NamedTuple):
    """`tokens_of` names the arm whose run sets this one's `stop.tokens`. An arm that `imitates`
    another has no run, and trains on as many of the tasks' logged replies as that one has rows.

    `of_student` are the keys that the evaluation takes too: none that is written after `run.`.
    """

    keys: Keys
    of_student: Keys
    is_trained: bool
    tokens_of: str | None
    imitates: str | None

    @classmethod
    def of(cls, written: Keys | None) -> Self:
        keys = dict(_UNTRAINED if written is None else written)
        is_trained = keys.pop("train") if isinstance(keys.get("train"), bool) else True
        sizes = keys.pop("tokens_of", None), keys.pop("imitates", None)
        of_student = _under(_OF_STUDENT, keys)
        both = {key: value for key, value in keys.items() if not key.startswith("run.")}
        return cls(in_order(both, _only("run", keys)), of_student, is_trained, *sizes)


class _File(Section):
    prepare: dict[str, Any] = Field(default_factory=dict)
    run: dict[str, Any]
    eval: dict[str, Any] = Field(default_factory=dict)
    tests: dict[str, str | None] = Field(default_factory=dict)
    seeds: Count = 1
    rounds: Count | Annotated[list[dict[str, Any]], Field(min_length=1)] = 1
    arms: dict[str, dict[str, Any] | None] = Field(min_length=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "recipe" not in self.run:
            raise ValueError("run.recipe: missing. Name a recipe's file, or a shipped one")
        for key, names in [("arms", [*self.arms]), ("tests", [*self.tests])]:
            if odd := [name for name in names if not re.fullmatch(r"\w[\w+-]*", name)]:
                raise ValueError(f'{key}: "{odd[0]}" cannot name a file. Use letters, digits and -')
        arms = {name: Arm.of(keys) for name, keys in self.arms.items()}
        plain = [n for n, a in arms.items() if a.is_trained and not (a.tokens_of or a.imitates)]
        for name, arm in arms.items():
            for key in ("tokens_of", "imitates"):
                if getattr(arm, key) not in (None, *plain):
                    raise ValueError(f"arms.{name}.{key}: name a trained arm that has no such key")
        return self


class Step(NamedTuple):
    recipe: Location
    keys: Keys

    def with_keys(self, more: Keys) -> "Step":
        return Step(self.recipe, in_order(self.keys, more))


class Plan(NamedTuple):
    """`tests` are sources of tasks, by name. Each of `rounds` has keys that win over an arm's.

    With `plays_selected`, evaluations play the test tasks that the plain run selected.
    """

    name: str
    prepare: Step | None
    run: Step
    eval: Step
    plays_selected: bool
    tests: Mapping[str, str]
    seeds: int
    rounds: Sequence[Keys]
    arms: Mapping[str, Arm]


def read_plan(file: Location, overrides: Keys) -> Plan:
    path = find_file(file, SHIPPED / "experiments", "experiments")
    tree = dict(read_tree(path, "an experiment, with the keys run and arms"))
    filed = validated(_File, tree, path.name)
    tree |= {key: overrides[key] for key in _COUNTS if key in overrides}
    arms = _arms(filed, _only("arms", overrides), path)
    written = validated(_File, tree | {"arms": arms}, f"{path.name} with --set")
    tests = {name: _beside(path, source) for name, source in written.tests.items() if source}
    for name, source in _only("tests", overrides).items():
        if not source and name not in written.tests:
            known = ", ".join(written.tests) or "none"
            raise InputError(f"--set tests.{name}: {path.name} has no such test. It has {known}.")
        tests[name] = source

    if written.prepare and (lost := overrides.keys() & {"tasks.source", "run.tasks.source"}):
        raise InputError(
            f"--set {min(lost)}: {path.name} runs the tasks that it prepares. "
            "Set prepare.tasks.source."
        )

    own = tuple(f"{name}." for name in (*_STEPS, "tests", "arms"))
    shared = {k: v for k, v in overrides.items() if k not in _COUNTS and not k.startswith(own)}
    run = in_order(written.run, given := in_order(shared, _only("run", overrides)))
    named = written.eval | _only("eval", overrides)
    tested = in_order(run if "recipe" not in named else {}, written.eval, shared)
    prepare = in_order(written.prepare, _only("prepare", overrides))

    def step(keys: dict[str, Any]) -> Step:
        if not isinstance(recipe := keys.get("recipe"), str):
            raise InputError(f"{path.name}: recipe: expected a file's name, or a shipped recipe's.")
        return Step(_beside(path, recipe), {k: v for k, v in keys.items() if k != "recipe"})

    sources = {name: str(source) for name, source in tests.items() if source}
    return Plan(
        name=path.stem,
        prepare=step({"recipe": run["recipe"]} | prepare) if prepare else None,
        run=step(run),
        eval=step(in_order(tested, _only("eval", overrides))),
        plays_selected=not (sources or {"recipe", "tasks.source"} & named.keys()),
        tests=sources,
        seeds=written.seeds,
        rounds=[_as_set(keys, given) for keys in _rounds(written.rounds, filed.rounds)],
        arms={name: Arm.of(keys) for name, keys in written.arms.items()},
    )


def _rounds(wanted: int | Sequence[Keys], filed: int | Sequence[Keys]) -> Sequence[Keys]:
    """A count cuts the file's list of rounds short, or repeats its last one."""
    listed = [{}] if isinstance(filed, int) else filed
    return [*listed, *[listed[-1]] * wanted][:wanted] if isinstance(wanted, int) else wanted


def _as_set(keys: Keys, given: Keys) -> Keys:
    """A round's keys, in which those that the command line sets too have its values."""
    own = dict(dotted(keys))
    return in_order(keys, {key: value for key, value in dotted(given) if key in own})


def _arms(written: _File, overrides: Keys, path: Path) -> dict[str, Keys | None]:
    """The file's arms, with each override of the form NAME.KEY applied."""
    arms: dict[str, Keys | None] = dict(written.arms)
    for written_key, value in overrides.items():
        name, _, key = written_key.partition(".")
        if name not in arms or not key:
            raise InputError(
                f"--set arms.{written_key}: expected arms.NAME.KEY, where {path.name} has the arms "
                f"{', '.join(arms)}. To add or drop one, copy the file."
            )
        arms[name] = in_order(_UNTRAINED if (own := arms[name]) is None else own, {key: value})
    return arms


def of_a_run(keys: Keys) -> Keys:
    """Without the keys of training, so that arms which differ only in those share a run."""
    return {key: value for key, value in keys.items() if key not in _under(_OF_TRAINING, keys)}


def _under(sections: Collection[str], keys: Keys) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key.partition(".")[0] in sections}


def _only(step: str, overrides: Keys) -> dict[str, Any]:
    return {k.removeprefix(f"{step}."): v for k, v in overrides.items() if k.startswith(f"{step}.")}


def _beside(path: Path, name: str) -> str:
    return str(near.resolve()) if (near := path.parent / name).is_file() else name


class Folders:
    """A step's folder is named by its settings, so steps resume, and experiments share them."""

    def __init__(self, out: Location) -> None:
        self._out, self.answers = Path(out), Path(out, "answers")
        self._older: dict[tuple[str, str], Path] = {}

    def named(self, kind: str, name: str, *settings: object) -> Path:
        earlier = next((self._out / kind).glob(f"*-{(digest := _digest(*settings))}"), None)
        return earlier or self._out / kind / f"{name}-{digest}"

    def played(self, kind: str, name: str, step: Step, *more: object) -> Path:
        """That of a run or an evaluation. One begun under other defaults is named by those."""
        new = self.named(kind, name, _settings(find_recipe(*step)), *more)
        for old in () if new.exists() else (self._out / kind).glob(f"{name}-??????"):
            if EPISODES.first_format(Folder(old)) < FORMAT_VERSION:
                with suppress(InputError):
                    if old.name.endswith(_digest(_settings(find_recipe(*step, old)), *more)):
                        self._older[kind, new.name[-6:]] = old
        return self._older.get((kind, new.name[-6:]), new)


def _settings(recipe: Recipe) -> list[object]:
    stops = [recipe.stop.pairs, *filter(None, [recipe.stop.tokens])]
    return [data_keys(recipe), recipe.tasks.model_dump(), recipe.splits, *stops]


def _digest(*settings: object) -> str:
    text = json.dumps(without_later_defaults(settings), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:6]
