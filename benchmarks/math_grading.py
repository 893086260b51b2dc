"""Measure the math rules on public sets: python -m benchmarks.math_grading DATA_FOLDER.

The folder holds gsm8k/test.jsonl, gsm8k/example_model_solutions.jsonl and math500/test.jsonl.
"""

import argparse
import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from odqs.environments.math import states_answer
from odqs.environments.math.gold import gold_answer
from odqs.environments.math.grader import grade

MODELS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]

# A verdict, the expected one, and what to print if they differ.
Outcomes = AsyncIterator[tuple[bool | None, bool, str]]


def rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


async def published_verdicts(data: Path) -> Outcomes:
    for line, row in enumerate(rows(data / "gsm8k" / "example_model_solutions.jsonl"), start=1):
        for model in MODELS:
            solution = row[model]["solution"]
            verdict = await grade(solution, row["ground_truth"], row["question"])
            detail = f"line {line}, {model}: {verdict.reason}: {solution[-120:]!r}"
            yield verdict.holds, row[model]["is_correct"], detail


async def own_answers(data: Path) -> Outcomes:
    for row in rows(data / "math500" / "test.jsonl"):
        verdict = await grade(row["solution"], row["answer"], row["problem"])
        yield (
            verdict.holds,
            True,
            f"{row['unique_id']}: {verdict.reason}: {row['solution'][-120:]!r}",
        )


async def other_answers(data: Path) -> Outcomes:
    problems = rows(data / "math500" / "test.jsonl")
    for row, other in zip(problems, problems[1:] + problems[:1], strict=True):
        if gold_answer(row["answer"]) != gold_answer(other["answer"]):
            verdict = await grade(row["solution"], other["answer"], row["problem"])
            yield verdict.holds, False, f"{row['unique_id']}: {verdict.reason} = {other['answer']}"


async def solutions_leak(data: Path) -> Outcomes:
    for row in rows(data / "gsm8k" / "test.jsonl"):
        working = re.sub(r"<<.*?>>|\n####.*", "", row["answer"])
        verdict = states_answer(working, row["answer"], row["question"])
        yield verdict.holds, True, f"{gold_answer(row['answer'])}: {working[-120:]!r}"


async def first_steps_do_not_leak(data: Path) -> Outcomes:
    for row in rows(data / "gsm8k" / "test.jsonl"):
        steps = re.sub(r"<<.*?>>", "", row["answer"]).splitlines()[:-1]
        if len(steps) > 2:
            verdict = states_answer(steps[0], row["answer"], row["question"])
            yield verdict.holds, False, f"{verdict.reason}: {steps[0]!r}"


MEASURES: dict[str, Callable[[Path], Outcomes]] = {
    "GSM8K published verdicts": published_verdicts,
    "MATH-500 solutions pass": own_answers,
    "MATH-500 solutions fail the next row's answer": other_answers,
    "GSM8K worked solutions leak": solutions_leak,
    "Their first steps do not": first_steps_do_not_leak,
}


async def microseconds_a_direct_attempt(count: int = 5_000) -> float:
    start = time.process_time()
    for number in range(count):
        await grade(f"Answer: {number}", "18", "A basket has 3 layers of 6 pears. How many?")
    return (time.process_time() - start) / count * 1e6


async def main(data: Path, show_misses: bool) -> None:
    for name, measure in MEASURES.items():
        outcomes = [outcome async for outcome in measure(data)]
        misses = [f"{found}: {detail}" for found, due, detail in outcomes if found != due]
        right, unread = len(outcomes) - len(misses), sum(o[0] is None for o in outcomes)
        print(f"{name}: {right} right, {len(misses) - unread} wrong, {unread} unread")
        for detail in misses if show_misses else []:
            print(f"    {detail}")
    print(f"A direct attempt: {await microseconds_a_direct_attempt():.0f} µs of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each unexpected verdict")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.data, arguments.misses))
