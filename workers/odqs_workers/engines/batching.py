"""Samples of several prompts as one batch of transformers' forward passes.

A step reads all the weights whatever the batch holds, so on a CPU it costs little more for many.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
import transformers
from torch.nn.functional import pad

from odqs.core.engine import Request
from odqs_workers.engines.sampled import TOP_TOKENS, entropy_of


@dataclass
class Sample:
    """One sample, from a prompt whose `cache` and next `logits` are computed."""

    request: Request
    max_tokens: int
    logits: Any
    cache: Any
    dice: Random
    tokens: list[int] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    ended: bool = False

    def draw(self, logits: Any) -> None:
        bounds = probabilities(logits, self.request.temperature).cumsum(dim=0)
        self.tokens.append(int(torch.searchsorted(bounds, (1 - self.dice.random()) * bounds[-1])))
        if self.request.entropy:
            self.entropies.append(entropy_of(logits.topk(TOP_TOKENS).values.tolist()))


def decode(
    samples: Sequence[Sample],
    forward: Callable[..., tuple[Any, Any]],
    has_ended: Callable[[list[int], Request], bool],
) -> None:
    """Write each sample to its end. Samples of different prompts need caches that are `plain`."""
    logits, (cache, mask) = [sample.logits for sample in samples], _joined(samples)
    while True:
        for sample, row in zip(samples, logits, strict=True):
            sample.draw(row)
            sample.ended = has_ended(sample.tokens, sample.request)
        going = [i for i, s in enumerate(samples) if not s.ended and len(s.tokens) < s.max_tokens]
        if not going:
            return
        if len(going) < len(samples):
            cache.reorder_cache(torch.tensor(going))
        samples, padding = [samples[i] for i in going], {}
        if mask is not None:
            mask = pad(mask[going], (0, 1), value=1)
            padding = {"attention_mask": mask, "position_ids": mask.sum(dim=1, keepdim=True) - 1}
        logits, cache = forward([sample.tokens[-1:] for sample in samples], cache, **padding)


def is_plain(cache: Any) -> bool:
    """Sliding-window and recurrent layers can be neither padded nor wound back to a prefix."""
    return all(type(layer) is transformers.DynamicLayer for layer in cache.layers)


def probabilities(logits: Any, temperature: float) -> Any:
    if temperature:
        return (logits / temperature).softmax(dim=-1)
    return torch.nn.functional.one_hot(logits.argmax(dim=-1), logits.shape[-1]).float()


def _joined(samples: Sequence[Sample]) -> tuple[Any, Any]:
    """A cache with a row for each sample and, if prompts are padded on the left, their mask."""
    cache = copy.deepcopy(samples[0].cache)
    if all(sample.cache is samples[0].cache for sample in samples):
        cache.reorder_cache(torch.zeros(len(samples), dtype=torch.long))
        return cache, None
    lengths = [sample.cache.get_seq_length() for sample in samples]
    longest = max(lengths)
    for i, layer in enumerate(cache.layers):
        for name in ("keys", "values"):
            rows = (getattr(sample.cache.layers[i], name) for sample in samples)
            padded = [pad(row, (0, 0, longest - row.shape[2], 0)) for row in rows]
            setattr(layer, name, torch.cat(padded))
    mask = [[0] * (longest - length) + [1] * length for length in lengths]
    return cache, torch.tensor(mask, device=cache.layers[0].keys.device)
