"""Whether pairs hold in `odqs audit` when a real teacher writes freely: raced, beside one reply.

python -m benchmarks.reply_luck --out DIR    It resumes, and takes more --tasks.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.table import Figure, show
from odqs_pipelines import Summary, audit, generate, report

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


def measure(out: Path, tasks: int, cheap_tasks: int) -> Iterator[Figure]:
    out.mkdir(parents=True, exist_ok=True)
    source = out / "tasks.jsonl"
    source.write_text("".join(f"{json.dumps(cupboard(n))}\n" for n in range(tasks)))
    runs = (
        _audited(out / "raced", source, {}),
        _audited(out / "once", source, {"reply.samples": 1, "tasks.limit": cheap_tasks}),
    )
    ours, theirs = (run.audit for run in runs)
    assert ours
    assert ours.expected_margin
    assert theirs
    yield Figure("Pairs replayed, one a task", ours.pairs, theirs.pairs, 100, ratio=False)
    held = [100 * found.holds.value for found in (ours, theirs)]
    yield Figure("% of pairs whose order held", held[0], held[1], 90, ratio=False)
    beside = 100 * theirs.replayed_margin.value / theirs.stored_margin.value
    for name, margin in [
        ("expected_margin", ours.expected_margin),
        ("scores' margin", ours.stored_margin),
    ]:
        kept = 100 * ours.replayed_margin.value / margin.value
        yield Figure(f"% of the {name} that held", kept, beside, 80, ratio=False)
    for name, (raced, once) in {
        "Pairs a turn": [run.pairs / run.turns for run in runs],
        "Replies a turn": [run.usage_by_step["reply"].samples / run.turns for run in runs],
        "Tokens a turn": [_tokens(run) / run.turns for run in runs],
        "Tokens a pair": [_tokens(run) / run.pairs for run in runs],
    }.items():
        yield Figure(name, raced, once)


def _audited(run: Path, source: Path, keys: dict[str, Any]) -> Summary:
    recipe = RECIPE | {"tasks": {"kind": "math", "source": str(source)}}
    generate(recipe, out=run, overrides=keys, progress=True)
    return summary if (summary := report(run)).audit else audit(run, pairs=110, progress=True)


def _tokens(run: Summary) -> int:
    return sum(used.tokens for used in run.usage.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=130)
    parser.add_argument("--cheap-tasks", type=int, default=70, help="for reply.samples 1")
    given = parser.parse_args()
    show(measure(given.out.resolve(), given.tasks, given.cheap_tasks))
