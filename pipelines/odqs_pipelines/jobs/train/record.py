"""training.json: what an adapter was trained from, and how far it has come."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel

from odqs.recipe.keys import Train
from odqs.storage import FORMAT_VERSION

WORK = "checkpoints"
# What may be lowered after running out of memory, or changed at will, without changing the result.
_FREE = ("per_device_", "gradient_", "activation_", "logging_", "report_to", "dataloader_", "save_")


class Stage(BaseModel, frozen=True):
    """`too_long` rows were left out, which happens only if the settings have a `max_length`."""

    rows: int
    too_long: int
    steps: int
    loss: float


class Training(BaseModel, frozen=True):
    """`data` names the rows' shards by content. `tasks` are the families of all that it has seen.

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
        """Those that would alter what the `begun` stages have done."""
        before, after = self._binding(begun), wanted._binding(begun)
        return [key for key in {**before, **after} if before.get(key) != after.get(key)]

    def _binding(self, begun: Collection[str]) -> dict[str, Any]:
        keys = {"the model": (self.model, self.starts_from), "the run's rows": self.data}
        for name, value in self.settings.model_dump(mode="json").items():
            if name in self.settings.stages and name not in begun:
                continue
            if isinstance(value, dict):
                keys |= {
                    f"train.{name}.{k}": v for k, v in value.items() if not k.startswith(_FREE)
                }
            else:
                keys[f"train.{name}"] = value
        return keys
