"""Measure the math grader and the leak guard: python -m benchmarks.math_grading DATA_FOLDER.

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

from odqs.environments.math.gold import gold_answer
from odqs.environments.math.grader import grade
from odqs.environments.math.leaks import reply_leaks

CASES = Path(__file__).parents[1] / "tests" / "cases"
MODELS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]

# Whether a verdict was the expected one, and what to print if it was not.
Outcomes = AsyncIterator[tuple[bool, str]]


def rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


async def math_cases(data: Path) -> Outcomes:
    for row in rows(CASES / "math.jsonl"):
        verdict = await grade(row["response"], row["answer"], row["question"])
        yield verdict.holds == row["correct"], f"{row['id']}: {verdict.reason}"


async def leak_cases(data: Path) -> Outcomes:
    for row in rows(CASES / "leak.jsonl"):
        verdict = await reply_leaks(row["teacher_reply"], row["answer"], row["question"])
        yield verdict.holds == row["leaks"], f"{row['id']}: {verdict.reason}"


async def published_verdicts(data: Path, *, marked: bool = True) -> Outcomes:
    for line, row in enumerate(rows(data / "gsm8k" / "example_model_solutions.jsonl"), start=1):
        for model in MODELS:
            solution = row[model]["solution"]
            if not marked:
                solution = re.sub(r"<<.*?>>|\nA:.*", "", solution)
            verdict = await grade(solution, row["ground_truth"], row["question"])
            detail = f"line {line}, {model}: {verdict.reason}: {solution[-120:]!r}"
            yield verdict.holds == row[model]["is_correct"], detail


def unmarked_verdicts(data: Path) -> Outcomes:
    return published_verdicts(data, marked=False)


async def own_answers(data: Path) -> Outcomes:
    for row in rows(data / "math500" / "test.jsonl"):
        verdict = await grade(row["solution"], row["answer"], row["problem"])
        yield verdict.holds, f"{row['unique_id']}: {verdict.reason}: {row['solution'][-120:]!r}"


async def other_answers(data: Path) -> Outcomes:
    problems = rows(data / "math500" / "test.jsonl")
    for row, other in zip(problems, problems[1:] + problems[:1], strict=True):
        if gold_answer(row["answer"]) != gold_answer(other["answer"]):
            verdict = await grade(row["solution"], other["answer"], row["problem"])
            yield not verdict.holds, f"{row['unique_id']}: {verdict.reason} = {other['answer']}"


async def solutions_leak(data: Path) -> Outcomes:
    for row in rows(data / "gsm8k" / "test.jsonl"):
        working = re.sub(r"<<.*?>>|\n####.*", "", row["answer"])
        verdict = await reply_leaks(working, row["answer"], row["question"])
        yield verdict.holds, f"{gold_answer(row['answer'])}: {working[-120:]!r}"


async def first_steps_do_not_leak(data: Path) -> Outcomes:
    for row in rows(data / "gsm8k" / "test.jsonl"):
        steps = re.sub(r"<<.*?>>", "", row["answer"]).splitlines()[:-1]
        if len(steps) > 2:
            verdict = await reply_leaks(steps[0], row["answer"], row["question"])
            yield not verdict.holds, f"{verdict.reason}: {steps[0]!r}"


MEASURES: dict[str, Callable[[Path], Outcomes]] = {
    "Grading cases": math_cases,
    "GSM8K published verdicts": published_verdicts,
    "The same without the answer line": unmarked_verdicts,
    "MATH-500 solutions pass": own_answers,
    "MATH-500 solutions fail the next row's answer": other_answers,
    "Leak cases": leak_cases,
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
        misses = [detail for expected, detail in outcomes if not expected]
        right = len(outcomes) - len(misses)
        print(f"{name}: {right} of {len(outcomes)} ({right / len(outcomes):.2%})")
        for detail in misses if show_misses else []:
            print(f"    {detail}")
    print(f"A direct attempt: {await microseconds_a_direct_attempt():.0f} µs of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--misses", action="store_true", help="print each unexpected verdict")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.data, arguments.misses))
