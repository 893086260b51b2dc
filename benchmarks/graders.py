"""Measure the graders and the leak checks on the labelled cases in tests/cases.

    python -m benchmarks.graders                                  # the rules alone
    python -m benchmarks.graders --model NAME --log verdicts.jsonl

With a model, on vLLM, it reads what the rules leave unread. Verdicts that the log already has are
not asked for again, so a stopped measurement resumes.
"""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator, Container
from pathlib import Path
from typing import Any

from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.environments import find_environment
from odqs.loading import NOBODY, load_recipe
from odqs.method.agents import Agents
from odqs.recipe import Role
from odqs.tasks import TaskReader, read_rows
from odqs_pipelines.jobs.grade import Case

CASES = Path(__file__).parents[1] / "tests" / "cases"
# Each file's kind of task. Those in hard/ were written to defeat rules.
KINDS = {
    "math": "math",
    "code": "code",
    "leak": "math",
    "hard/math": "math",
    "hard/code": "code",
    "hard/sql": "sql",
    "hard/leak-math": "math",
    "hard/leak-sql": "sql",
    "hard/leak-text": "text",
}
_AT_ONCE = 8

Outcome = dict[str, Any]


async def outcomes(
    file: str, judge: Engine | None = None, done: Container[tuple[str, str]] = ()
) -> AsyncIterator[Outcome]:
    """Each case's label and verdict, but for the cases that are `done`."""
    source = str(CASES / f"{file}.jsonl")
    options = {"code": {"seconds": 1}}.get(KINDS[file], {})
    tasks = {"kind": KINDS[file], "source": source, "options": options}
    recipe = load_recipe(
        {"tasks": tasks, "student": {"model": NOBODY}, "teacher": {"model": NOBODY}}, {}
    )
    engines = {"teacher": judge, "judge": judge} if judge else {}
    agents = Agents(recipe, find_environment(recipe.tasks), engines)
    reader = TaskReader(agents.environment)
    cases = [
        Case.of(row, 0, agents.environment, reader, matches=False) for row in read_rows(source)
    ]
    cases = [case for case in cases if (file, case.task.id) not in done]
    try:
        for start in range(0, len(cases), _AT_ONCE):
            batch = cases[start : start + _AT_ONCE]
            for case, found in zip(
                batch, await together(c.findings(agents) for c in batch), strict=True
            ):
                ((name, label),) = case.labels.items()
                verdict, reason = found[name]
                yield {
                    "file": file,
                    "id": case.task.id,
                    "label": label,
                    "verdict": verdict,
                    "reason": reason,
                }
    finally:
        agents.environment.close()


def show(results: list[Outcome]) -> None:
    for result in results:
        if result["verdict"] not in (None, result["label"]):
            print(f"wrong: {result['file']} {result['id']}: {result['reason']}")
    for file in [*KINDS, "all"]:
        own = [result for result in results if file in (result["file"], "all")]
        right = sum(result["verdict"] == result["label"] for result in own)
        unread = sum(result["verdict"] is None for result in own)
        print(f"{file:<15}{right:>4} right {len(own) - right - unread:>3} wrong {unread:>3} unread")


async def main(model: str | None, log: Path | None) -> None:
    results = list(map(json.loads, log.read_text().splitlines())) if log and log.exists() else []
    done, engine = {(result["file"], result["id"]) for result in results}, None
    if model:
        from odqs_workers.engines import Setup
        from odqs_workers.engines.vllm import VllmEngine

        engine = VllmEngine(Setup("judge", Role(model=model), _AT_ONCE))
    try:
        for file in KINDS:
            async for result in outcomes(file, engine, done):
                results.append(result)
                if log:
                    with log.open("a") as lines:
                        print(json.dumps(result), file=lines)
    finally:
        if engine:
            engine._llm.shutdown()
    show(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the judge, such as HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--log", type=Path, help="a file that keeps each verdict")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.model, arguments.log))
