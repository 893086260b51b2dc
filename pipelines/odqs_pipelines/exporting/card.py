"""The dataset card. It is public, so it names no key, address or path."""

import re
from pathlib import PurePosixPath
from typing import Any

import jinja2
import yaml

from odqs.recipe import Recipe
from odqs.tasks import is_hub_id
from odqs_pipelines.advice import meaning
from odqs_pipelines.exporting.writer import Shards
from odqs_pipelines.summary import Summary

# How and where the job ran, which says nothing about the data.
_PRIVATE = {"base_url", "api_key_env", "resources", "replicas", "concurrency", "timeout_seconds"}
_LOCATION = re.compile(r"([/~]|\.\.?/|\w+://)\S")


def card(recipe: Recipe, summary: Summary, shards: Shards) -> str:
    configs = [
        {
            "config_name": config,
            "data_files": [
                {"split": name, "path": splits[name]} for name in recipe.splits if name in splits
            ],
            "default": index == 0,
        }
        for index, (config, splits) in enumerate(shards.items())
    ]
    metadata: dict[str, Any] = {
        "task_categories": ["text-generation"],
        "annotations_creators": ["machine-generated"],
        "tags": ["odqs", "synthetic", "dpo", "question-asking"],
        "configs": configs,
    }
    if is_hub_id(recipe.tasks.source):
        metadata["source_datasets"] = [recipe.tasks.source]

    exclude: dict[str, Any] = {"cluster": True} | dict.fromkeys(recipe.roles, _PRIVATE)
    shown = _unlocated(recipe.model_dump(mode="json", exclude=exclude, exclude_none=False))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("odqs_pipelines"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters |= {"code": _code, "block": _block, "yaml": _yaml, "meaning": meaning}
    template = pages.get_template("card.md.jinja")
    return template.render(metadata=metadata, recipe=shown, summary=summary, configs=list(shards))


def _unlocated(value: Any) -> Any:
    """Cut each path and URL down to its last part."""
    if isinstance(value, dict):
        return {key: _unlocated(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_unlocated(inner) for inner in value]
    if isinstance(value, str) and _LOCATION.match(value):
        return PurePosixPath(value.partition("?")[0]).name
    return value


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).rstrip()


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close its own quoting."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, line = _ticks(text, 1), " ".join(text.split())
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"
