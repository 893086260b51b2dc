"""`odqs train`: SFT on a run's best questions, then DPO on its pairs, as a LoRA adapter."""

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
from odqs_pipelines.inputs import Location, with_overrides
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export.record import recipe_as_exported
from odqs_pipelines.jobs.export.row_filter import with_filter
from odqs_pipelines.jobs.train.data import write_data
from odqs_pipelines.jobs.train.record import WORK, Training


def train(
    run: Location,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    where: str | None = None,
) -> Training:
    """Train the run's student on its `train` split, or go on with the training that is in `out`.

    The rows are those of the last export that meet the expression `where`. `overrides` may set
    `train.*` and `pairs.*`.
    """
    source, adapter = Folder(run), Folder(out)
    recipe = with_filter(_training_recipe(recipe_as_exported(source), overrides or {}), where)
    if not adapter.is_local:
        raise InputError(f"{out}: checkpoints need a local folder. Copy the adapter afterwards.")
    if not importlib.util.find_spec("trl"):
        raise InputError("Training needs TRL. Install the [train] extra.")

    with tempfile.TemporaryDirectory(prefix="odqs-train-") as data, sigterm_interrupts():
        wanted = write_data(source, recipe, Folder(data))
        if (training := _resumed(adapter, wanted)).finished:
            log.info("%s is already trained.", out)
            return training
        # torch and TRL take many seconds to import, which a refusal should not wait for.
        from odqs_pipelines.jobs.train.stages import run_stages

        return run_stages(training, recipe.student, Folder(data), adapter)


def _training_recipe(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    for key in overrides:
        if key.partition(".")[0] not in ("train", "pairs"):
            raise InputError(f"{key}: training takes only train.* and pairs.* keys.")
    changed = with_overrides(recipe, overrides)
    if changed.student.engine == "openai" and not changed.train.model:
        raise InputError(
            f'The student was "{changed.student.model}" on a server. '
            "Name its weights with --set train.model=HUB_ID_OR_FOLDER."
        )
    if changed.student.adapter and changed.train.lora != recipe.train.lora:
        raise InputError("train.lora: a second round keeps the shape of the student's adapter.")
    return changed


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
    return earlier.model_copy(update={"settings": wanted.settings})
