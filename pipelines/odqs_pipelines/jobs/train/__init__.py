"""`odqs train`: LoRA by SFT on a run's best questions, DPO on its pairs, GRPO on its tasks."""

import importlib.util
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from odqs.core.errors import InputError
from odqs.core.log import log
from odqs.recipe import Recipe
from odqs.storage.adapters import TRAINING_FILE
from odqs.storage.folder import Folder
from odqs_pipelines.inputs import SHIPPED, Location, find_recipe, with_overrides
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.export.selection import with_filter
from odqs_pipelines.jobs.train.data import write_data
from odqs_pipelines.jobs.train.record import WORK, Training


def train(
    run: Location,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    where: str | None = None,
    ignore_verdict: bool = False,
) -> Training:
    """Train the run's student on its `train` split, or go on with the training that is in `out`.

    The rows are those of the last export that meet the expression `where`. `overrides` may set
    `train.*` and `pairs.*` and, for GRPO, `teacher.*`, `judge.*` and `stop.usd`. Without DPO,
    `run` may be a recipe, with any `overrides`. SFT then imitates its tasks' logged replies.

    A run whose verdict is not to train is refused, unless `ignore_verdict` is set.
    """
    source, adapter = None if _is_recipe(run) else Folder(run), Folder(out)
    if source:
        recipe = with_filter(_training_recipe(recipe_as_exported(source), overrides or {}), where)
    elif "dpo" in (recipe := find_recipe(run, overrides)).train.stages or where:
        raise InputError(
            f"{run} is a recipe, and DPO and --where need a run. Give the folder that "
            "`odqs run --out` wrote, or set train.stages to grpo or sft."
        )
    _check(recipe)
    if not adapter.is_local:
        raise InputError(f"{out}: checkpoints need a local folder. Copy the adapter afterwards.")
    adapter.require_lasting()
    if not importlib.util.find_spec("trl"):
        raise InputError("Training needs TRL. Install the [train] extra.")

    with tempfile.TemporaryDirectory(prefix="odqs-train-") as data, sigterm_interrupts():
        wanted = write_data(source, recipe, Folder(data), ignore_verdict=ignore_verdict)
        if (training := _resumed(adapter, wanted)).finished:
            log.info("%s is already trained.", out)
            return training
        # torch and TRL take many seconds to import, which a refusal should not wait for.
        from odqs_pipelines.jobs.train.stages import run_stages

        return run_stages(training, recipe, Folder(data), adapter)


def _is_recipe(run: Location) -> bool:
    path = Path(run).expanduser()
    return path.is_file() or (not path.exists() and (SHIPPED / f"{path}.yaml").is_file())


def _training_recipe(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    online = [key for key in overrides if key.startswith(("teacher.", "judge.", "stop.usd"))]
    for key in overrides:
        if key.partition(".")[0] not in ("train", "pairs") and key not in online:
            raise InputError(f"{key}: training takes only train.* and pairs.* keys.")
    roles = {key.partition(".")[0] for key in online} - {"stop"}
    for name in sorted(roles - recipe.roles.keys()):
        raise InputError(f"{name}: the run has none. It has: {', '.join(recipe.roles)}.")
    # A run stores the engine that it found, which a server replaces.
    for name in roles:
        if overrides.get(f"{name}.base_url") and (role := recipe.roles[name]).engine != "openai":
            served = role.model_copy(update={"engine": "openai", "engine_args": {}})
            recipe = recipe.model_copy(update={name: served})
    changed = with_overrides(recipe, overrides)
    if online and "grpo" not in changed.train.stages:
        raise InputError(
            f"{online[0]}: without GRPO, training takes only train.* and pairs.* keys."
        )
    if changed.student.adapter and changed.train.lora != recipe.train.lora:
        raise InputError("train.lora: a second round keeps the shape of the student's adapter.")
    return changed


def _check(recipe: Recipe) -> None:
    settings = recipe.train
    if recipe.student.engine == "openai" and not settings.model:
        raise InputError(
            f'The student was "{recipe.student.model}" on a server. '
            "Name its weights with --set train.model=HUB_ID_OR_FOLDER."
        )
    if "grpo" in settings.stages and settings.control:
        raise InputError("train.control: it shuffles pairs, and GRPO has none. Remove one of them.")
    if "grpo" in settings.stages and not recipe.dialogue.tools:
        log.warning("GRPO teaches asking by tool calls. Evaluate it with dialogue.tools: true.")


def _resumed(adapter: Folder, wanted: Training) -> Training:
    # Listed first: under a launcher, the main process may begin to fill the folder meanwhile.
    others = [name for name in adapter.names("") if not name.startswith(".")]
    if (stored := adapter.read(TRAINING_FILE)) is None:
        if others:
            raise InputError(f"{adapter} holds {others[0]}, and no training. Use another --out.")
        return wanted
    earlier = Training.model_validate_json(stored)
    checkpoints = Path(adapter.path, WORK).glob("*/checkpoint-*")
    if not (begun := {*earlier.stages, *(path.parent.name for path in checkpoints)}):
        return wanted
    if changes := earlier.changes(wanted, begun):
        raise InputError(
            f"Cannot resume {adapter}: {', '.join(changes)} changed. "
            "Undo the change, or use another --out."
        )
    return earlier.model_copy(update={"settings": wanted.settings, "online": wanted.online})
