"""The dataset card. Text from a recipe or an environment is escaped, so it is never markup."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import yaml

from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.tasks import is_hub_id
from odqs_pipelines.jobs.export.anonymous import shown_recipe
from odqs_pipelines.jobs.export.exclusion import EXCLUDED
from odqs_pipelines.jobs.export.origins import Origin
from odqs_pipelines.jobs.export.writer import Shards
from odqs_pipelines.reporting.page import templates
from odqs_pipelines.results.advice import meaning
from odqs_pipelines.results.audit import audit_doubt, audit_figures
from odqs_pipelines.results.naming import public_name
from odqs_pipelines.results.quality import number
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.terminal import printable

CARD_FILE = "README.md"


@dataclass(frozen=True)
class Release:
    """What a published card adds. `withheld_rows` are training rows that held an answer."""

    repo_id: str
    license: str | None
    withheld_rows: int


def card(
    recipe: Recipe,
    origins: Sequence[Origin],
    summary: Summary,
    shards: Shards,
    release: Release | None = None,
) -> str:
    license = release.license if release else recipe.publish.license
    text = _template().render(
        metadata=_metadata(recipe, origins, shards, license),
        recipe=shown_recipe(recipe, origins),
        measure=recipe.measure_name,
        own_measure=recipe.score.measure != PASS_AT_K,
        origins=origins,
        summary=summary,
        excluded=summary.why_skipped[EXCLUDED],
        configs=list(shards),
        release=release,
    )
    return printable(text)


@cache
def _template() -> jinja2.Template:
    pages = templates(keep_trailing_newline=True)
    pages.filters |= {"code": _code, "cell": _cell, "plain": _plain, "block": _block}
    pages.filters |= {"yaml": _yaml, "meaning": meaning, "name": public_name, "number": number}
    pages.filters |= {"figures": audit_figures, "doubt": audit_doubt, "n": "{:,}".format}
    return pages.get_template("card.md.jinja")


def _metadata(
    recipe: Recipe, origins: Sequence[Origin], shards: Shards, license: str | None
) -> dict[str, Any]:
    sources = dict.fromkeys(origin.tasks.source for origin in origins)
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
    metadata = {
        "license": license and license.lower(),
        "task_categories": ["text-generation"],
        "annotations_creators": ["machine-generated"],
        "source_datasets": list(filter(is_hub_id, sources)),
        "tags": ["odqs", "synthetic", "dpo", "question-asking"],
        "configs": configs,
    }
    return {key: value for key, value in metadata.items() if value}


def _yaml(value: object) -> str:
    # A folded line could cut a private value in two, and so hide it from the scan.
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=math.inf).rstrip()


def _ticks(text: str, least: int) -> str:
    """A fence longer than any run of backticks in the text, so that the text cannot close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, line = _ticks(text, 1), " ".join(text.split())
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _cell(text: str) -> str:
    """Inline code for a table's cell. Bars are escaped, since they end it even in backticks."""
    return _code(text).replace("|", "\\|")


def _plain(text: str) -> str:
    return re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", " ".join(text.split()))


def _block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"
