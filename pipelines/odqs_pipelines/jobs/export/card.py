"""The dataset card. It shows no key, host or path, and escapes all text from elsewhere."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any

import jinja2
import yaml

from odqs.core.messages import text_of
from odqs.recipe import Recipe
from odqs.storage.folder import Folder
from odqs.tasks import is_hub_id
from odqs_pipelines.jobs.export.decisions import Origin, read_origins
from odqs_pipelines.jobs.export.rows import SIDES
from odqs_pipelines.jobs.export.schemas import COLUMNS
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import ROWS_PER_GROUP, Shards, rows_in
from odqs_pipelines.results.report import templates
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.tables import Row
from odqs_pipelines.results.wording import HIDDEN, public_name
from odqs_pipelines.terminal import printable

CARD_FILE = "README.md"

_EXAMPLE_CHARACTERS = 600
# Who made the public sets that the recipes and the manual use.
_CREDITS = {
    "openai/gsm8k": "Cobbe et al. 2021",
    "openai/openai_humaneval": "Chen et al. 2021",
    "google-research-datasets/mbpp": "Austin et al. 2021",
    "HuggingFaceH4/MATH-500": "Hendrycks et al. 2021, and Lightman et al. 2023",
}
_KEPT = "A column of the source, kept as it was."
# Listed and not filtered: the other keys say how and where the job ran, and may hold anything.
_OF_AN_ENGINE = ("revision", "dtype", "quantization")
_UNRELATED = {"cluster", "publish", "train", "prepare"}
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""", re.DOTALL)
_LONG_NUMBER = re.compile(r"(?<![\w.])\d[\d_]{3,}(?:\.\d+)?")
_URL = re.compile(r"(?<![\w+.:-])[\w+.:-]*\w://\S+")
_PATH = re.compile(r"(?<![\w/<)\]}])(?:~|\.\.?)?(?:/[\w.@+-]+){2,}")
_WHOLE_PATH = re.compile(r"(?:~|\.\.?)?/[^\n]*/[^\n]*")


@dataclass(frozen=True)
class Release:
    """What a published card adds. `withheld_rows` are training rows that held an answer."""

    repo_id: str
    license: str | None
    withheld_rows: int
    languages: Sequence[str]
    redacted: bool


def card(
    selection: Selection,
    summary: Summary,
    shards: Shards,
    into: Folder,
    release: Release | None = None,
) -> str:
    """The card of the shards that were written `into` a folder."""
    recipe, origins = selection.recipe, read_origins(selection.folder, selection.recipe)
    columns = {config: selection.schemas[config].names for config in shards}
    # The first dataset is the default one, and a reader wants its training split.
    firsts = [splits.get("train", splits[min(splits)])[0] for splits in shards.values()]
    text = _template().render(
        metadata=_metadata(recipe, origins, shards, release),
        recipe=shown_recipe(recipe, origins),
        measure=recipe.measure_name,
        origins=origins,
        summary=summary,
        configs=list(shards),
        columns=list(_described(columns)),
        # Only a run with logged replies gives its training rows an origin.
        has_logs="origin" in selection.schemas["sft"].names,
        example=_shortened(example_row(into, firsts[:1])),
        credits=_CREDITS,
        release=release,
    )
    return printable(text)


@cache
def _template() -> jinja2.Template:
    pages = templates(keep_trailing_newline=True)
    pages.filters |= {"code": _code, "cell": _cell, "plain": _plain, "block": _block, "yaml": _yaml}
    return pages.get_template("card.md.jinja")


def _described(columns: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, list[str], str]]:
    """Each column, with the datasets that have it and its meaning. Ours come first."""
    for name in dict.fromkeys(chain(COLUMNS, *columns.values())):
        if datasets := [dataset for dataset, names in columns.items() if name in names]:
            yield name, datasets, COLUMNS[name][1] if name in COLUMNS else _KEPT


def example_row(folder: Folder, shards: Sequence[str]) -> Row | None:
    """Among the first rows, an early turn's short question with a wide margin."""

    def rank(row: Row) -> tuple[bool, int, float, int]:
        said = next((text_of(row[s][0]) for s in SIDES if s in row), row.get("question") or "")
        margin = row.get("score_chosen", 0) - row.get("score_rejected", 0)
        return not said.endswith(("?", '?")')), row["turn"], -round(margin, 1), len(said)

    return min(islice(rows_in(folder, shards), ROWS_PER_GROUP), key=rank, default=None)


def _shortened(value: Any) -> Any:
    match value:
        case dict():
            return {key: _shortened(inner) for key, inner in value.items()}
        case list():
            return [_shortened(inner) for inner in value]
        case float():
            return round(value, 3)
        case str() if len(value) > _EXAMPLE_CHARACTERS:
            return f"{value[:_EXAMPLE_CHARACTERS]} [...]"
    return value


def _metadata(
    recipe: Recipe, origins: Sequence[Origin], shards: Shards, release: Release | None
) -> dict[str, Any]:
    license = release.license if release else recipe.publish.license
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
        "language": release and list(release.languages),
        "task_categories": ["text-generation"],
        "annotations_creators": ["machine-generated"],
        "source_datasets": list(filter(is_hub_id, sources)),
        "tags": ["odqs", "synthetic", "dpo", "question-asking"],
        "configs": configs,
    }
    return {key: value for key, value in metadata.items() if value}


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as it reads, and not with escapes."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _yaml(value: object) -> str:
    # A folded line could cut a private value in two, and so hide it from the scan.
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf
    ).rstrip()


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


def shown_recipe(recipe: Recipe, origins: Sequence[Origin]) -> dict[str, Any]:
    """The recipe as a card may show it: with no key, address or path."""
    tree = recipe.model_dump(mode="json", exclude=_UNRELATED)
    # The card gives their number. The ids may run to thousands, and were meant to stay out.
    del tree["pairs"]["exclude_tasks"]
    if recipe.pairs.where:
        # Likewise a filter may name what it keeps out, such as a customer or an account.
        tree["pairs"]["where"] = _LONG_NUMBER.sub("...", _QUOTED.sub("'...'", recipe.pairs.where))
    for name, role in recipe.roles.items():
        args = {key: role.engine_args[key] for key in _OF_AN_ENGINE if key in role.engine_args}
        tree[name] = {"model": public_name(role.model), "engine": role.engine, "engine_args": args}
        if role.adapter:
            tree[name] |= {"adapter": public_name(role.adapter), "adapter_hash": role.adapter_hash}
    tree["tasks"]["source"] = public_name(recipe.tasks.source)
    if len(origins) > 1:
        del tree["seed"]
        tree["tasks"] = {key: tree["tasks"][key] for key in ("kind", "options")}
    shown: dict[str, Any] = _without_locations(tree)
    return shown


def _without_locations(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_locations(key): _without_locations(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_locations(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if _WHOLE_PATH.fullmatch(value):
        return public_name(value)
    return _PATH.sub(lambda found: public_name(found[0]), _URL.sub(HIDDEN, value))
