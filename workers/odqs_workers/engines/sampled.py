"""What every engine reads from a sample in the same way: where it stops, and its entropy."""

import math
from collections.abc import Collection, Iterable

# Entropy and the exact score look at this many next tokens, which is vLLM's default limit.
TOP_TOKENS = 20


def up_to_stop(text: str, stops: Iterable[str]) -> tuple[str, str]:
    """The text before the stop that is completed first, and that stop, which may be none."""
    stop = min((s for s in stops if s in text), key=lambda s: text.find(s) + len(s), default="")
    return text.partition(stop)[0] if stop else text, stop


def entropy_of(logits: Collection[float]) -> float:
    """The entropy over these tokens alone, in nats. Log probabilities serve as logits."""
    most = max(logits)
    weights = [weight for logit in logits if (weight := math.exp(logit - most))]
    total = sum(weights)
    return -sum(weight / total * math.log(weight / total) for weight in weights)
