"""DPO in which each pair counts by its soft label."""

from collections.abc import Sequence
from typing import Any

import torch
import trl

from odqs.core.errors import InputError
from odqs_pipelines.jobs.train.record import WEIGHT


class WeightedDPOTrainer(trl.DPOTrainer):  # type: ignore[misc]
    """TRL gives only a batch's mean loss, so each batch must be one pair."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        collate, weights = self.data_collator, self.train_dataset[WEIGHT]  # type: ignore[has-type]
        if not (mean := sum(weights) / len(weights)):
            raise InputError("train.weigh_by: no pair weighs anything. Remove the key.")

        def with_weight(rows: Sequence[dict[str, Any]]) -> Any:
            return collate(rows) | {WEIGHT: torch.tensor([row[WEIGHT] / mean for row in rows])}

        self.data_collator = with_weight

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        (weight,) = inputs[WEIGHT]
        pair = {name: value for name, value in inputs.items() if name != WEIGHT}
        loss = super().compute_loss(model, pair, *args, **kwargs)
        return (weight * loss[0], *loss[1:]) if isinstance(loss, tuple) else weight * loss
