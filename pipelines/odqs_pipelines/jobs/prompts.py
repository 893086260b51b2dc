"""`odqs prompts`: a recipe's tasks as prompts for GRPO. No model is loaded."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import yaml

from odqs.core.errors import InputError
from odqs.rl.columns import agent_rows, prompt_row, sound_tasks
from odqs.storage.folder import Folder
from odqs.storage.shards import CHAT, TEXT
from odqs.tasks import Task, split_of
from odqs_pipelines.inputs import Location, RecipeSource, find_recipe, read_inputs
from odqs_pipelines.jobs.export.schemas import OBJECTS, KeptColumns
from odqs_pipelines.jobs.export.writer import DatasetWriter

_CONFIG, _CARD = "prompts", "README.md"
_TITLE = "# Prompts for online RL"
_WARNING = (
    "**Not for publishing.** The `task` column holds what the policy must not see, and the rewards "
    "need: hidden facts, answers and tests."
)


def prompts(
    recipe: RecipeSource,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    tools: bool = False,
) -> dict[str, int]:
    """Write a folder that `datasets.load_dataset` reads, and return the rows in each split.

    With `tools`, or `dialogue.tools`, they are for the multi-turn form. Unsound tasks are left out.
    The rows hold every hidden fact and answer, so the folder is not for publishing.
    """
    inputs, folder = read_inputs(find_recipe(recipe, overrides)), Folder(out)
    folder.require_lasting()
    card = folder.read(_CARD)
    if folder.exists("recipe.yaml") or (card is not None and _TITLE.encode() not in card):
        raise InputError(f"{folder}: holds a run or another {_CARD}. Give prompts a new folder.")

    environment = inputs.environment
    row_of: Callable[[Task], dict[str, Any]] = partial(prompt_row, environment)
    if tools or inputs.recipe.dialogue.tools:
        row_of = agent_rows(environment)
    columns = columns_of(map(row_of, inputs.tasks))
    kept = KeptColumns(inputs.recipe.tasks.keep or (), (task.kept for task in inputs.tasks))
    for name in sorted(kept.types.keys() & columns.keys()):
        raise InputError(
            f'tasks.keep: prompts have a column named "{name}". Keep yours under another name.'
        )

    with DatasetWriter(folder, {_CONFIG: pa.schema(columns | kept.types)}) as writer:
        for task in sound_tasks(environment, inputs.tasks):
            split = split_of(task.family, inputs.recipe.splits)
            writer.add(_CONFIG, split, row_of(task) | kept.values(task.kept))
        if not (shards := writer.finish().get(_CONFIG)):
            raise InputError(
                f"{inputs.recipe.tasks.source}: no task is sound. Correct the references."
            )

    files = [{"split": split, "path": names} for split, names in sorted(shards.items())]
    header = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    folder.write(_CARD, f"---\n{header}---\n\n{_TITLE}\n\n{_WARNING}\n".encode())
    writer.remove_stale()
    return dict(sorted(writer.rows[_CONFIG].items()))


def columns_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, pa.DataType]:
    """The rows' types. Chats are lists of JSON if any holds a tool call, as in an export."""
    columns: dict[str, pa.DataType] = {}
    for row in rows:
        columns = columns or dict.fromkeys(row, TEXT) | {"prompt": CHAT}
        if any("tool_calls" in message for message in row["prompt"]):
            return columns | {"prompt": OBJECTS}
    return columns
