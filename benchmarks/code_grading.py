"""Programs graded a second, against the human-eval package on the same cores.

    python benchmarks/code_grading.py DATA    # DATA holds humaneval/HumanEval.jsonl.gz

Both sides grade the same programs: each reference solution, made distinct by a statement of its
own so that no cache helps. Each side runs in a fresh interpreter, since human-eval forks its
caller and would be slowed by our imports. Our time includes reading the rows, extraction and
starting the sandbox. human-eval gets the better of one and two threads a core. The last line is our
rate when the same tests are in a class, which pytest must run.
"""

import argparse
import asyncio
import gzip
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

Program = tuple[dict[str, str], str]


def with_odqs(programs: list[Program], workers: int) -> tuple[float, int]:
    from odqs.environments.code import CodeEnvironment
    from odqs.environments.code.rows import read_problem
    from odqs.sandbox import Sandbox
    from odqs_pipelines.inputs import find_recipe

    async def grade_all() -> int:
        rows = {row["task_id"]: row for row, _ in programs}
        fields = {
            name: read_problem({**row, "question": row["prompt"], "tests": row["test"]})
            for name, row in rows.items()
        }
        grades = (grader.passes(fields[row["task_id"]], body) for row, body in programs)
        return sum(map(bool, await asyncio.gather(*grades)))

    grader = CodeEnvironment(find_recipe("code"))
    start = time.perf_counter()
    grader.sandbox = Sandbox(isolate=True, seconds=15, memory_mb=1024, workers=workers)
    passed = asyncio.run(grade_all())
    grader.close()
    if grader.sandbox.runs != len(programs):
        raise SystemExit("Some programs were not distinct.")
    return time.perf_counter() - start, passed


def with_human_eval(programs: list[Program], workers: int) -> tuple[float, int]:
    from human_eval.execution import check_correctness

    # Its default on Linux, and its fastest. This process inherited "spawn".
    multiprocessing.set_start_method("fork", force=True)
    start = time.perf_counter()
    with ThreadPoolExecutor(workers) as threads:
        results = list(threads.map(lambda pair: check_correctness(*pair, timeout=15), programs))
    return time.perf_counter() - start, sum(result["passed"] for result in results)


def rate(
    side: Callable[[list[Program], int], tuple[float, int]], programs: list[Program], workers: int
) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, passed = process.submit(side, programs, workers).result()
    name, count = side.__name__.removeprefix("with_"), len(programs)
    print(f"{name:<11}{workers:>3} workers {count / seconds:6.0f} a second  {passed}/{count} pass")
    return count / seconds


def _in_a_class(row: dict[str, str]) -> dict[str, str]:
    suite = f"class TestAll:\n    def test_all(self): check({row['entry_point']})"
    return row | {"test": f"{row['test']}\n{suite}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--copies", type=int, default=5, help="variants of each solution")
    options = parser.parse_args()
    with gzip.open(options.data / "humaneval" / "HumanEval.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file]
    programs = [
        (row, f"    _variant = {copy}\n{row['canonical_solution']}")
        for copy in range(options.copies)
        for row in rows
    ]
    cores = len(os.sched_getaffinity(0))
    theirs = max(rate(with_human_eval, programs, workers) for workers in (cores, 2 * cores))
    print(f"ratio {rate(with_odqs, programs, cores) / theirs:.1f} on {cores} cores")
    print("under pytest:")
    rate(with_odqs, [(_in_a_class(row), body) for row, body in programs[: len(rows)]], cores)


if __name__ == "__main__":
    main()
