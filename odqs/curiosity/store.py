"""labels/: immutable Parquet shards, and judge.json, which says whose they are.

Only the shards that bear the id in judge.json count. Replacing that one file therefore changes
judges, and no crash can leave the labels of two mixed.
"""

import uuid
from collections.abc import Iterator, Mapping

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError, field_validator

from odqs.core.errors import InputError
from odqs.curiosity.labels import Labels
from odqs.curiosity.taxonomy import CURIOSITY, QUESTION_TYPES, UNKNOWN, Label
from odqs.recipe.keys import Judging, Models, Role
from odqs.recipe.resume import changes_to_data
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.shards import INT, TEXT, encode_shard, new_shard_stem, open_shard

_FOLDER = "labels"
_LABELLER = f"{_FOLDER}/judge.json"
_SCHEMA = pa.schema(
    {"key": INT, "curiosity": TEXT, "question_type": TEXT},
    metadata={"format_version": str(FORMAT_VERSION)},
)


class LabelRecipe(Models):
    """The settings of a labelling. Format 1 stored a whole recipe, of which these keys counted."""

    judge: Role
    judging: Judging = Judging()
    seed: int = 0


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class Labeller(_Versioned):
    """The contents of judge.json: the labelling's settings, and what its judge has cost so far."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    recipe: LabelRecipe
    usd: float = 0.0

    @field_validator("recipe", mode="before")
    @classmethod
    def _keys_that_count(cls, keys: object) -> object:
        counted = ("judge", "judging", "seed", "stop", "cluster")
        return {k: keys[k] for k in counted if k in keys} if isinstance(keys, dict) else keys

    @property
    def model(self) -> str:
        return self.recipe.judge.model

    def changes(self, other: LabelRecipe) -> list[str]:
        """The changes in `other` that would make it a different judge."""
        changes = changes_to_data(self.recipe, other)
        return [change for change in changes if change.startswith(("judge.", "judging."))]


def read_labeller(folder: Folder) -> Labeller | None:
    if (content := folder.read(_LABELLER)) is None:
        return None
    try:
        _check_version(folder, _Versioned.model_validate_json(content).format_version)
        return Labeller.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{folder}/{_LABELLER} is damaged. Restore it, or run `odqs label --restart`."
        ) from None


def read_labels(folder: Folder, labeller: Labeller | None) -> Labels:
    return Labels(read_shards(folder, labeller) if labeller else ())


def read_shards(folder: Folder, labeller: Labeller) -> Iterator[dict[int, Label]]:
    for name in folder.names(_FOLDER, f"-{labeller.id}.parquet"):
        with open_shard(folder, name, "run `odqs label` again") as shard:
            _check_version(folder, int((shard.schema_arrow.metadata or {})[b"format_version"]))
            columns = shard.read(use_threads=False).to_pydict()
            labels = map(_known, columns["curiosity"], columns["question_type"])
            yield dict(zip(columns["key"], labels, strict=True))


def write_labels(folder: Folder, labeller: Labeller, labels: Mapping[int, Label]) -> None:
    """Add a shard, and make `labeller` the folder's. The caller holds the lease."""
    if labels:
        rows = [{"key": key, **label._asdict()} for key, label in labels.items()]
        name = f"{_FOLDER}/{new_shard_stem()}-{labeller.id}.parquet"
        folder.write(name, encode_shard(rows, _SCHEMA))
    folder.write(_LABELLER, labeller.model_dump_json(indent=2).encode())


def remove_labels(folder: Folder, *, but: Labeller | None = None) -> None:
    if but is None:
        folder.remove(_LABELLER)
    folder.sweep(_FOLDER)
    for name in folder.names(_FOLDER, ".parquet"):
        if not (but and name.endswith(f"-{but.id}.parquet")):
            folder.remove(name)


def _known(curiosity: str, question_type: str) -> Label:
    """A stored label, in which a type that a later version has added becomes `UNKNOWN`."""
    return Label(
        curiosity if curiosity in CURIOSITY else UNKNOWN,
        question_type if question_type in QUESTION_TYPES else UNKNOWN,
    )


def _check_version(folder: Folder, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has labels in format {version}. Upgrade ODQS to open it.")
