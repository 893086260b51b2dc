"""How often a matcher finds just the facts that a question asks for.

The questions are crowd workers' (SGD), a word problem's own question handed back (UMWP), and
model-written ones (tests/cases). Run it as `python -m benchmarks.matching DATA`, where DATA holds
sgd/questions-dev.jsonl and umwp/StandardDataset.jsonl. With `--log`, it resumes.
"""

import argparse
import asyncio
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.records import Ask, Candidate, Usage
from odqs.core.words import sentences
from odqs.environments import find_environment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.recipe import Role
from odqs.tasks import TaskReader

CASES = Path(__file__).parents[1] / "tests" / "cases"
_AT_ONCE = 20
Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """`gets` has the indices of the facts that it asks for, or is None if the message acts."""

    kind: str
    group: str
    row: Row
    message: str
    gets: list[int] | None


def cases(data: Path, seed: int) -> Iterator[Case]:
    for row in _rows(CASES / "asks.jsonl"):
        yield Case("calls", "ways of asking", row, row["logged_reply"], row["gets"])
    for row in random.Random(seed).sample(_rows(data / "sgd" / "questions-dev.jsonl"), 200):
        yield Case("calls", f"SGD, {row['type']}", row, row["student_question"], row["gets"])
    for row in random.Random(seed).sample(list(_restated(data)), 40):
        yield Case("math", "UMWP, restated request", row, sentences(row["question"])[-1], [])
    for row in _rows(CASES / "matching.jsonl"):
        if row["type"] in ("broad", "off_topic"):
            task = {"question": row["question"], "facts": row["facts"], "answer": "0"}
            yield Case("math", f"model-written, {row['type']}", task, row["student_question"], [])


def _restated(data: Path) -> Iterator[Row]:
    """UMWP's problems that lack whole sentences of their complete twins. Those are the facts."""
    problems = {row["id"]: row for row in _rows(data / "umwp" / "StandardDataset.jsonl")}
    for row in (row for row in problems.values() if row["category"] == 1):
        twin = problems[row["relevant_ids"][0]]
        kept, whole = sentences(row["question"]), sentences(twin["question"])
        if set(kept) < set(whole) and kept[-1].endswith("?"):
            facts = [sentence for sentence in whole if sentence not in kept]
            yield {"question": row["question"], "facts": facts, "answer": str(twin["answer"][0])}


def _rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def _agents(kind: str, engine: Engine | None) -> Agents:
    keys = {"tasks": {"kind": kind, "source": str(CASES / "asks.jsonl")}}
    keys |= {"student": {"model": "none"}, "teacher": {"model": "none"}}
    recipe = load_recipe(keys, {"reply.matcher": "teacher" if engine else "embedding"})
    return Agents(recipe, find_environment(recipe.tasks), {"judge": engine} if engine else {})


async def _read(agents: Agents, case: Case, check: bool) -> Row:
    """`found` is what the first reading gives. With `check`, `kept` says if the second agrees."""
    task, reader = TaskReader(agents.environment).read(case.row), agents.reader
    if case.group == "ways of asking":
        has_call = "<tool_call>" in case.message
        if (asks := not has_call and await reader.asks(task, (), case.message)) is not True:
            return {"found": "unread" if asks is None else None}
    if not (match := await reader.match(task, (), case.message)):
        return {"found": "unread"}
    asked = Candidate(Ask(case.message))
    kept = {"kept": await reader.certainty(task, (), asked) > 0} if check else {}
    return {"found": list(match.facts), **kept}


async def measure(todo: list[Case], engine: Engine | None, log: Path | None, check: bool) -> None:
    agents = {kind: _agents(kind, engine) for kind in {case.kind for case in todo}}
    results = _rows(log) if log and log.exists() else []
    while batch := todo[len(results) : len(results) + (_AT_ONCE if results else 1)]:
        read = await together(_read(agents[case.kind], case, check) for case in batch)
        results += [row | {"message": c.message} for row, c in zip(read, batch, strict=True)]
        if log:
            log.write_text("".join(json.dumps(row) + "\n" for row in results))
    for group in dict.fromkeys(case.group for case in todo):
        rows = [
            row | {"right": row["found"] == (case.gets and sorted(case.gets))}
            for case, row in zip(todo, results, strict=True)
            if case.group == group
        ]
        right, unread = sum(r["right"] for r in rows), sum(r["found"] == "unread" for r in rows)
        print(f"{group}: {right} of {len(rows)} right, {unread} unread")
        if kept := [row["right"] for row in rows if row.get("kept")]:
            print(f"  the second check keeps {len(kept)}, of which {kept.count(False)} are wrong")
    used = sum((u for a in agents.values() if a.judge for u in a.judge.bill().values()), Usage())
    uncached = used.prompt_tokens - used.cached_tokens
    print(f"The judge read {uncached:,} uncached tokens, and wrote {used.output_tokens:,}.")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a judge to run on vLLM; by default the encoder matches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true", help="run the second check too")
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    todo, engine = list(cases(arguments.data, arguments.seed)), None
    if arguments.model:
        from odqs_workers.engines import Setup
        from odqs_workers.engines.vllm import VllmEngine

        engine = VllmEngine(Setup("judge", Role(model=arguments.model), 2 * _AT_ONCE))
    try:
        await measure(todo, engine, arguments.log, arguments.check)
    finally:
        if engine:
            engine._llm.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
