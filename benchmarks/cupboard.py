"""Toy tasks that a very small tutor can help with, for the benchmark of speed."""

import random
from typing import Any

_MODEL = {"model": "HuggingFaceTB/SmolLM2-360M-Instruct", "engine_args": {"max_model_len": 512}}
# Short texts, so that two cores can play it. Scoring and the pair rules are the defaults.
RECIPE: dict[str, Any] = {
    "student": _MODEL,
    "teacher": _MODEL,
    "dialogue": {"turns": 1},
    "ask": {
        "candidates": 5,
        "resamples": 1,
        "max_tokens": 16,
        "system": "Ask.",
        "instruction": 'Write a short question that starts with "How many".',
    },
    "reply": {"max_tokens": 24, "system": "Answer the last question in one short sentence."},
    "attempt": {
        "max_tokens": 6,
        "system": "Ask.",
        "instruction": 'Now give only the number of labels, as "Answer: <number>".',
    },
}
_NAMES = ("Mia", "Ana", "Lena", "Zoe", "Eva", "Sara", "Ida", "Nina")
_THINGS = ("jars", "hats", "cups", "books", "keys", "pens", "bags", "toys")


def cupboard(n: int) -> dict[str, Any]:
    """The teacher knows two counts, and the task needs one of them."""
    dice = random.Random(n)
    name, things = dice.choice(_NAMES), dice.sample(_THINGS, 2)
    counts, wanted = (
        dict(zip(things, dice.sample(range(12, 99), 2), strict=True)),
        dice.choice(things),
    )
    return {
        "question": f"{name} has {' and '.join(things)}. She puts a label on each of her {wanted}.",
        "notes": " ".join(f"{name} has {count} {thing}." for thing, count in counts.items()),
        "answer": counts[wanted],
    }
