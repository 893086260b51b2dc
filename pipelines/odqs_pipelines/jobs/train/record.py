"""training.json: what an adapter was trained from, and how far it has come."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel

from odqs.recipe.keys import Train
from odqs.storage import FORMAT_VERSION

WORK = "checkpoints"
# The column of the training rows that `train.weigh_by` fills.
WEIGHT = "weight"
# What may be lowered after running out of memory, or changed at will, without changing the result.
_MAY_CHANGE = (
    "per_device_",
    "gradient_",
    "activation_",
    "logging_",
    "report_to",
    "dataloader_",
    "save_",
)


class Stage(BaseModel, frozen=True):
    """A finished stage. `too_long` counts the rows left out for exceeding `max_length`."""

    rows: int
    too_long: int
    steps: int
    loss: float


class Training(BaseModel, frozen=True):
    """An adapter's record. `data` names shards by content, and `tasks` the families it saw.

    `starts_from` is the hash of the student's own adapter, in a second round.
    """

    format_version: int = FORMAT_VERSION
    model: str
    starts_from: str | None
    settings: Train
    data: dict[str, dict[str, list[str]]]
    stages: dict[str, Stage] = {}
    finished: bool = False
    tasks: list[str]

    def changes(self, wanted: Self, begun: Collection[str]) -> list[str]:
        """The settings in `wanted` that would alter what the `begun` stages have done."""
        before, after = self._fixed_settings(begun), wanted._fixed_settings(begun)
        return [key for key in {**before, **after} if before.get(key) != after.get(key)]

    def _fixed_settings(self, begun: Collection[str]) -> dict[str, Any]:
        keys = {"the model": (self.model, self.starts_from), "the run's rows": self.data}
        for name, value in self.settings.model_dump(mode="json").items():
            if name in self.settings.stages and name not in begun:
                continue
            if isinstance(value, dict):
                keys |= {
                    f"train.{name}.{k}": v
                    for k, v in value.items()
                    if not k.startswith(_MAY_CHANGE)
                }
            else:
                keys[f"train.{name}"] = value
        return keys
