"""Whether pairs hold in `odqs audit` on real models: replies from facts, beside a free teacher.

python -m benchmarks.facts_audit GSM8K_TRAIN.jsonl --out DIR    It resumes.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.table import Figure, show
from odqs.recipe.parsing import parse_overrides
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines import Summary, audit, generate, prepare

_MODEL = {
    "model": "HuggingFaceTB/SmolLM3-3B",
    "engine_args": {"max_model_len": 2048, "kv_cache_memory_bytes": 3 * 10**9},
}
# One turn of few and short texts, and exact scores, so that two cores can play it.
_RECIPE: dict[str, Any] = {
    "student": _MODEL,
    "teacher": _MODEL,
    "dialogue": {"turns": 1, "may_answer": True},
    "ask": {
        "candidates": 3,
        "resamples": 0,
        "max_tokens": 32,
        "system": "You reply with one short question and nothing else. You never explain.",
        "instruction": 'Ask me a question of ten words at most. Start with "How" or "What".',
    },
    "reply": {"max_tokens": 40},
    "attempt": {"max_tokens": 8, "instruction": 'Give only "Answer: <number>".'},
    "score": {"samples": 8},
    # A pair that prefers answering compares one state with itself, and always holds.
    "pairs": {"max_answer_share": 0},
}


def measure(
    source: Path, out: Path, tasks: int, pairs: int, free_tasks: int, keys: dict[str, Any]
) -> Iterator[Figure]:
    # The shortest solutions, since the student must answer with no reasoning.
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    rows.sort(key=lambda row: (row["answer"].count("\n"), len(row["question"] + row["answer"])))
    easy = _written(out / "easy.jsonl", rows[:tasks])
    by_rule = {"tasks": {"kind": "math", "source": easy}, "prepare": {"complete": 0}}
    prepare(by_rule, out=out / "prepared")

    vague = out / "prepared" / "tasks.jsonl"
    solvable = {"select.score_with_facts_above": 0.5, "stop.pairs": pairs}
    facts = _audited(out / "facts", str(vague), keys | solvable)
    played = {e.family for e in EPISODES.read(Folder(out / "facts")) if e.status == "done"}
    rows = [json.loads(line) for line in vague.read_text().splitlines()]
    same = _written(out / "same.jsonl", [r for r in rows if r["family"] in played][:free_tasks])
    free = _audited(out / "free", same, keys | {"reply.matcher": "none", "reply.samples": 1})

    ours, theirs = facts.audit, free.audit
    assert ours
    assert theirs
    yield Figure("Pairs", facts.pairs, free.pairs, 100, ratio=False)
    yield Figure("Pairs replayed, one a task", ours.pairs, theirs.pairs, ratio=False)
    held = (100 * found.holds.value for found in (ours, theirs))
    yield Figure("% of pairs whose order held", next(held), next(held), 90, ratio=False)
    kept = (100 * a.replayed_margin.value / a.stored_margin.value for a in (ours, theirs))
    yield Figure("% of the margin that held", next(kept), next(kept), ratio=False)
    yield Figure("Pairs a task", facts.pairs / facts.done, free.pairs / free.done)
    for name, cost in [("Tokens", _tokens), ("Tokens not cached", _computed), ("Output", _output)]:
        each = (
            cost(out / run) / summary.pairs for run, summary in [("facts", facts), ("free", free)]
        )
        yield Figure(f"{name} a pair, of the tasks played", next(each), next(each))


def _audited(run: Path, tasks: str, keys: dict[str, Any]) -> Summary:
    recipe = _RECIPE | {"tasks": {"kind": "math", "source": tasks}}
    summary = generate(recipe, out=run, overrides=keys, progress=True)
    return summary if summary.audit else audit(run, replies=1, progress=True)


def _written(path: Path, rows: list[Any]) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def _usage(run: Path) -> list[Any]:
    return [u for e in EPISODES.read(Folder(run)) if e.status == "done" for u in e.usage.values()]


def _tokens(run: Path) -> int:
    return sum(used.tokens for used in _usage(run))


def _computed(run: Path) -> int:
    return sum(used.tokens - used.cached_tokens for used in _usage(run))


def _output(run: Path) -> int:
    return sum(used.output_tokens for used in _usage(run))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=470, help="rows to prepare")
    parser.add_argument("--pairs", type=int, default=100, help="where the run with facts ends")
    parser.add_argument(
        "--free-tasks", type=int, default=30, help="of those played, for the free teacher"
    )
    parser.add_argument("--set", action="append", default=[], help="a recipe key, as in odqs run")
    given = parser.parse_args()
    source, out = given.source.resolve(), given.out.resolve()
    keys = parse_overrides(given.set)
    show(measure(source, out, given.tasks, given.pairs, given.free_tasks, keys))
