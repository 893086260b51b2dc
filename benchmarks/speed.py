"""A whole job on real vLLM, beside the paper's protocol and beside its own requests replayed."""

import asyncio
import json
import shutil
import tempfile
import time
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.paper import Paper
from benchmarks.table import Figure, show
from odqs.core.concurrency import together
from odqs.core.engine import Request
from odqs_pipelines import generate
from odqs_pipelines.inputs import Inputs, find_recipe, read_inputs
from odqs_workers.engines import Setup
from odqs_workers.engines.vllm import VllmEngine

GPU = shutil.which("nvidia-smi") is not None
_LOCAL_GSM8K = Path(__file__).parents[2] / "shared/data/gsm8k/train.jsonl"


class RecordingEngine(VllmEngine):
    """Writes each request that reaches vLLM to the file in `engine_args.record`."""

    def __init__(self, setup: Setup) -> None:
        arguments = dict(setup.role.engine_args)
        self._record = Path(arguments.pop("record")).open("a", buffering=1)  # noqa: SIM115
        super().__init__(
            replace(setup, role=setup.role.model_copy(update={"engine_args": arguments}))
        )

    async def _run(self, prompt: list[int], request: Request, lora: Any, **sampling: Any) -> Any:
        self._record.write(json.dumps([prompt, request.temperature, sampling]) + "\n")
        return await super()._run(prompt, request, lora, **sampling)


def recipe_keys(record: Path, model: str | None, tasks: int | None) -> dict[str, Any]:
    """Small enough for two cores, or large enough to fill a GPU. Both sides get the same."""
    role = {
        "model": model
        or ("Qwen/Qwen2.5-7B-Instruct" if GPU else "HuggingFaceTB/SmolLM2-360M-Instruct"),
        "engine": "benchmarks.speed:RecordingEngine",
        "engine_args": {"record": str(record)},
        "resources": {"GPU": int(GPU)},
        "concurrency": 256 if GPU else 24,
    }
    limit = {} if GPU else {"max_tokens": 48}
    source = str(_LOCAL_GSM8K) if _LOCAL_GSM8K.exists() else "openai/gsm8k"
    return {
        "tasks": {
            "kind": "math",
            "source": source,
            "subset": "main",
            "limit": tasks or (512 if GPU else 8),
        },
        "student": role,
        "teacher": role,
        "select": None,
        "dialogue": {"turns": 5 if GPU else 2, "stop_when_solved": False},
        **dict.fromkeys(("ask", "attempt"), limit),
        "reply": limit | {"samples": 1},
    }


async def _beside(inputs: Inputs, requests: list[Any]) -> tuple[float, float, float]:
    """The replay's tokens a second, then the paper's seconds without and with teacher grading."""
    role = inputs.recipe.student
    engine = VllmEngine(Setup("both", role.model_copy(update={"engine_args": {}}), 1, int(GPU)))
    in_flight, tokens = asyncio.Semaphore(role.concurrency or 1), []

    async def replay(prompt: list[int], temperature: float, sampling: dict[str, Any]) -> None:
        async with in_flight:
            result = await engine._run(prompt, Request((), temperature, 0), None, **sampling)
        tokens.append(len(prompt) + sum(len(output.token_ids) for output in result.outputs))

    async def timed(work: Awaitable[object]) -> float:
        await engine._llm.reset_prefix_cache()
        began = time.monotonic()
        await work
        return time.monotonic() - began

    try:
        seconds = await timed(together(replay(*request) for request in requests))
        papers = [Paper(inputs.environment, engine, teacher_grades=on) for on in (False, True)]
        alone, graded = [await timed(paper.run(list(inputs.tasks))) for paper in papers]
        return sum(tokens) / seconds, alone, graded
    finally:
        engine._llm.shutdown()


def measure(model: str | None = None, tasks: int | None = None) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        keys = recipe_keys(record := Path(scratch, "requests.jsonl"), model, tasks)
        job = generate(keys, out=Path(scratch, "run"))
        requests = list(map(json.loads, record.read_text().splitlines()))
    inputs = read_inputs(find_recipe(keys))
    replayed, alone, graded = asyncio.run(_beside(inputs, requests))

    # A turn of ours counts only if it has two scored candidates to rank.
    ours, turns = (
        60 * job.ranked_turns / job.seconds,
        len(inputs.tasks) * inputs.recipe.dialogue.turns,
    )
    yield Figure(
        "Scored turns a minute, beside the paper's protocol", ours, 60 * turns / graded, at_least=5
    )
    yield Figure("The same, without its teacher's grading", ours, 60 * turns / alone, at_least=2)
    yield Figure("Scored candidates a turn", job.scored / job.turns, 5)
    tokens = sum(usage.tokens for usage in job.usage.values())
    yield Figure(
        "Tokens a second, beside a replay into vLLM", tokens / job.seconds, replayed, at_least=0.9
    )
    for step, usage in job.usage_by_step.items():
        computed = (usage.tokens - usage.cached_tokens) / job.turns
        yield Figure(
            f"Tokens computed a turn for `{step}`, beside those sent",
            computed,
            usage.tokens / job.turns,
        )


if __name__ == "__main__":
    show(measure())
