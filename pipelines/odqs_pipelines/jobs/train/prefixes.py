"""Training on a CPU computes each prefix of a batch once.

A pair's sides share their prompt, and rows that offer the same tools share most of theirs. The
batch goes through the decoder as one tree of tokens, and the trainer sees the usual states.
"""

import random
from collections.abc import Sequence
from typing import Any

import torch

# These place a token by its position id, and let it see exactly what the mask allows.
_MODEL_TYPES = ("llama", "qwen2", "qwen3", "smollm3")
# Attention is quadratic in the tree's size, so a large tree or a small saving is not worth it.
_MOST_TOKENS, _MOST_SHARE = 2048, 0.8


def can_share(model: Any) -> bool:
    config = model.config
    is_plain = config.model_type in _MODEL_TYPES and not getattr(config, "sliding_window", None)
    return is_plain and not torch.accelerator.is_available()


def grouped(keys: Sequence[str], size: int, seed: int) -> list[int]:
    """A shuffled order of the rows, in which each batch of `size` has equal or near keys."""
    order = sorted(range(len(keys)), key=keys.__getitem__)
    whole = len(order) - len(order) % size
    batches = [order[start : start + size] for start in range(0, whole, size)]
    random.Random(seed).shuffle(batches)
    return [row for batch in batches for row in batch] + order[whole:]


def share_prefixes(model: Any) -> None:
    """Hook the model's decoder, so that it is given trees and gives back rows."""
    packed: list[torch.Tensor] = []

    def pack(decoder: Any, args: tuple[Any, ...], given: dict[str, Any]) -> Any:
        ids, mask = given.get("input_ids"), given.get("attention_mask")
        if ids is None or mask is None or given.get("position_ids") is not None:
            return None
        nodes: dict[tuple[int, int], int] = {}  # by the parent's node and the token
        places, paths = torch.zeros_like(ids), []
        for row, is_token in enumerate(mask.bool()):
            path = [-1]
            for token in ids[row, is_token].tolist():
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            paths.append(torch.tensor(path[1:]))
            places[row, is_token] = paths[-1]
        if len(nodes) > min(_MOST_TOKENS, _MOST_SHARE * ids.numel()):
            return None
        sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        for each in paths:
            sees[each[:, None], each] |= torch.ones(len(each), len(each), dtype=torch.bool).tril()
        bias = torch.zeros_like(sees, dtype=decoder.dtype).masked_fill(~sees, -torch.inf)
        packed.append(places)
        return args, given | {
            "input_ids": torch.tensor([[token for _, token in nodes]]),
            "position_ids": sees.sum(dim=1)[None] - 1,
            "attention_mask": bias[None, None],
            "use_cache": False,
        }

    def unpack(decoder: Any, args: tuple[Any, ...], output: Any) -> None:
        if packed:
            output.last_hidden_state = output.last_hidden_state[0, packed.pop()]

    model.get_decoder().register_forward_pre_hook(pack, with_kwargs=True)
    model.get_decoder().register_forward_hook(unpack)
