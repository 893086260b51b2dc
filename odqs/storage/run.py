"""The two small files that make a folder a run: its recipe and its progress."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Literal

import yaml
from pydantic import BaseModel, ValidationError, computed_field

from odqs.core.errors import InputError
from odqs.core.forecast import Forecast
from odqs.recipe import Recipe
from odqs.recipe.parsing import parse_yaml, validated
from odqs.storage.folder import Folder
from odqs.storage.migrations import FORMAT_VERSION, migrate_recipe, require_known_format
from odqs.storage.shards import EPISODES, UNFINISHED

State = Literal["running", "finished", "incomplete", "interrupted", "failed", "killed"]

MERGE_FILE = "merged.json"
_RECIPE, _PROGRESS = "recipe.yaml", "progress.json"
# A comment and no key, so that a stored recipe is also one that can be run.
_FORMAT_COMMENT = "# ODQS format "
_OURS = (_RECIPE, "README.md", "report.html", "summary.json", "dpo", "sft", "kto", "candidates")
# A running job writes its progress far more often than this.
_SILENT_SECONDS = 60


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class Status(_Versioned):
    """Where a run stands. `tasks` counts each play of a task, and `seconds` all time at work.

    `busy_seconds` weighs each second by the share of slots that held an episode. `refused` has,
    by role, the settings that its server would not take. `waiting_pairs` prefer answering, and
    count in `pairs` only once enough others prefer a question (`pairs.max_answer_share`).
    """

    state: State = "running"
    reason: str = ""
    updated: float = 0.0
    tasks: int = 0
    done: int = 0
    skipped: int = 0
    failed: int = 0
    pairs: int = 0
    waiting_pairs: int = 0
    usd: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    tasks_per_second: float = 0.0
    tokens_per_second: float = 0.0
    seconds_left: float | None = None
    busy_seconds: float = 0.0
    forecast: Forecast | None = None
    refused: dict[str, list[str]] = {}

    def refusing(self, more: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """`refused`, with those too."""
        roles = {**self.refused, **more}
        return {role: sorted({*self.refused.get(role, ()), *more.get(role, ())}) for role in roles}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pending(self) -> int:
        return max(0, self.tasks - self.done - self.skipped - self.failed)


def is_run(folder: Folder) -> bool:
    return folder.exists(_PROGRESS) or folder.exists("episodes")


def require_run(folder: Folder) -> None:
    if not is_run(folder):
        raise InputError(f"{folder} holds no run. Give the folder that `odqs run --out` wrote.")


def holds_turns(folder: Folder) -> bool:
    """Whether anything has been played, which binds a run to its settings."""
    return any(folder.names(shards.name, ".parquet") for shards in (EPISODES, UNFINISHED))


def check_usable(folder: Folder) -> None:
    """Refuse a folder in which a run would overwrite somebody's own files."""
    if not is_run(folder) and (taken := [name for name in _OURS if folder.exists(name)]):
        raise InputError(
            f"{folder} is not a run, and a run would overwrite its {taken[0]}. Use another --out."
        )


def read_recipe(folder: Folder) -> Recipe:
    read_status(folder)
    require_run(folder)
    place = f"{folder}/{_RECIPE}"
    if (content := folder.read(_RECIPE)) is None:
        if folder.exists(MERGE_FILE):
            raise InputError(f"{folder} holds no run, since its merge was cut short. Merge again.")
        raise InputError(
            f"{place} is missing, so the settings of this run are unknown. Restore it. If it is "
            f"lost, start the same command with another --out, and copy the {_RECIPE} from there."
        )
    text = content.decode("utf-8-sig")
    stamp = re.search(rf"^{_FORMAT_COMMENT}(\d+)", text, re.MULTILINE)
    tree = parse_yaml(text, place)
    if isinstance(tree, dict):
        tree = migrate_recipe(tree, int(stamp[1]) if stamp else 0)
    return validated(Recipe, tree, place)


def write_recipe(folder: Folder, recipe: Recipe) -> None:
    text = yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
    folder.write(_RECIPE, f"{_FORMAT_COMMENT}{FORMAT_VERSION}\n{text}".encode())


def read_status(folder: Folder) -> Status:
    content = folder.read(_PROGRESS) or b"{}"
    try:
        require_known_format(folder, _Versioned.model_validate_json(content).format_version)
        status = Status.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{folder}/{_PROGRESS} is damaged. Delete it and run the same command, which loses "
            "only the time so far, and what failed tasks have cost."
        ) from None
    if status.state == "running" and time.time() - status.updated > _SILENT_SECONDS:
        return status.model_copy(update={"state": "killed", "seconds_left": None})
    return status


def write_status(folder: Folder, status: Status) -> None:
    stamped = status.model_copy(update={"updated": time.time()})
    folder.write(_PROGRESS, stamped.model_dump_json(indent=2).encode())
