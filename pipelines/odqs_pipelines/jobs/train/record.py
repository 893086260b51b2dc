"""training.json: what an adapter was trained from, and how far it has come."""

from collections.abc import Collection
from operator import not_
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from odqs.core.log import log
from odqs.recipe import Recipe, Role
from odqs.recipe.keys import Train
from odqs.storage import FORMAT_VERSION

WORK = "checkpoints"
# Validation picks the checkpoint, so its tasks are no more held out than the training ones.
SPLITS = ("train", "validation")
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


def respondents_of(recipe: Recipe) -> dict[str, Role]:
    """The roles that play beside the policy in GRPO."""
    return {name: role for name, role in recipe.roles.items() if name in ("teacher", "judge")}


class Online(BaseModel, frozen=True):
    """How GRPO's rollouts are played. `respondents` has models by role, and a matcher's path."""

    rewards: tuple[str, ...]
    respondents: dict[str, str]
    turns: int
    steps: int | None


class Stage(BaseModel, frozen=True):
    """A finished stage. `too_long` counts the rows left out for exceeding `max_length`.

    GRPO's `rewards` are each one's mean in the first tenth of the steps, and in the last.
    """

    rows: int
    too_long: int
    steps: int
    loss: float
    rewards: dict[str, tuple[float, float]] | None = Field(None, exclude_if=not_)


class Training(BaseModel, frozen=True):
    """An adapter's record. `data` names shards by content, and `tasks` the families it saw.

    `starts_from` is the hash of the student's own adapter, in a second round.
    """

    format_version: int = FORMAT_VERSION
    model: str
    starts_from: str | None
    settings: Train
    data: dict[str, dict[str, list[str]]]
    online: Online | None = Field(None, exclude_if=not_)
    stages: dict[str, Stage] = {}
    finished: bool = False
    tasks: list[str]

    def changes(self, wanted: Self, begun: Collection[str]) -> list[str]:
        """The settings in `wanted` that would alter what the `begun` stages have done."""
        before, after = self._fixed_settings(begun), wanted._fixed_settings(begun)
        return [key for key in {**before, **after} if before.get(key) != after.get(key)]

    def _fixed_settings(self, begun: Collection[str]) -> dict[str, Any]:
        keys = {"the model": (self.model, self.starts_from), "the run's rows": self.data}
        if self.online and "grpo" in begun:
            keys |= {f"GRPO's {name}": value for name, value in self.online}
        for name, value in self.settings.model_dump(mode="json", exclude={"rewards"}).items():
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


def go_on(name: str, trainer: Any) -> Any:
    """Train from the last whole checkpoint. Its state is written last, so a broken one has none."""
    whole = [state.parent for state in Path(trainer.args.output_dir).glob("*/trainer_state.json")]
    last = max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    rows = len(trainer.train_dataset)
    log.info("%s: %d rows%s", name, rows, f", resuming from {last.name}" if last else "")
    return trainer.train(resume_from_checkpoint=last and str(last))
