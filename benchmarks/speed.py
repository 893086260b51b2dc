"""Right pairs a minute on real vLLM, beside the paper's protocol on the same tasks.

python -m benchmarks.speed calls --sgd SGD/dev/dialogues.json --judge URL
python -m benchmarks.speed facts
python -m benchmarks.speed tutor

The student's model is the peer and the tutor too. The judge is a model on a server, which reads the
questions of `calls` afterwards.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import tempfile
import time
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from benchmarks import paper
from benchmarks.paper import Sides
from benchmarks.simulated import ENGINE, SimulatedEngine
from odqs.core.concurrency import together
from odqs.core.engine import Engine, Request
from odqs.core.records import Candidate, Exchange, Reply
from odqs.method.agents import Agents
from odqs.method.facts import recall_worth, waste
from odqs.recipe import Recipe, Role
from odqs.scoring.pairs import Pairing
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines import generate
from odqs_pipelines.inputs import SHIPPED, environment_of, find_recipe, read_inputs, with_overrides
from odqs_workers.engines import Setup, engine_class
from odqs_workers.engines.vllm import VllmEngine

T = TypeVar("T")

GPU = shutil.which("nvidia-smi") is not None
_IN_FLIGHT = 256 if GPU else 128
# On a CPU, one core is left to Ray and the job, which take nothing from a GPU either.
_RESOURCES = {"GPU": 1} if GPU else {"GPU": 0, "CPU": max(1, (os.cpu_count() or 1) - 1)}
# A small model needs this wording to end its questions and replies at all.
_SHORT: dict[str, Any] = {
    "dialogue": {"turns": 1},
    "ask": {
        "max_tokens": 16,
        "system": "Ask.",
        "instruction": 'Write a short question that starts with "How many".',
    },
    "attempt": {
        "max_tokens": 6,
        "system": "Ask.",
        "instruction": 'Now give only the number of labels, as "Answer: <number>".',
    },
}
# So small a tutor cannot judge: it lets no question pass.
_SIMULATED_JUDGE = Role(model="simulated-judge", engine=ENGINE)
_NAMES = ("Mia", "Ana", "Lena", "Zoe", "Eva", "Sara", "Ida", "Nina")
_THINGS = ("jars", "hats", "cups", "books", "keys", "pens", "bags", "toys")


class BenchedEngine(VllmEngine):
    """Writes each request that reaches vLLM to the file in `engine_args.record`, if any."""

    def __init__(self, setup: Setup) -> None:
        arguments = dict(setup.role.engine_args)
        self._record = Path(arguments.pop("record", os.devnull)).open("a", buffering=1)  # noqa: SIM115
        role = setup.role.model_copy(update={"engine_args": arguments})
        super().__init__(replace(setup, role=role))

    async def _run(self, prompt: list[int], request: Request, lora: Any, **sampling: Any) -> Any:
        self._record.write(json.dumps([prompt, request.temperature, sampling]) + "\n")
        return await super()._run(prompt, request, lora, **sampling)

    async def timed(self, work: Awaitable[T]) -> tuple[T, float]:
        """Its result and its seconds, from an empty prefix cache."""
        await self._llm.reset_prefix_cache()
        began = time.monotonic()
        return await work, time.monotonic() - began

    async def replay(self, record: Path) -> None:
        """Send recorded requests again, as many at a time as a job does."""
        in_flight = asyncio.Semaphore(_IN_FLIGHT)

        async def send(prompt: list[int], temperature: float, sampling: dict[str, Any]) -> None:
            async with in_flight:
                await self._run(prompt, Request((), temperature, 0), None, **sampling)

        await together(send(*json.loads(line)) for line in record.read_text().splitlines())


def _cupboard(number: int, column: str) -> dict[str, Any]:
    """The user knows two counts, and the task needs that of the thing which it names last."""
    dice = random.Random(number)
    name, things, counts = (
        dice.choice(_NAMES),
        dice.sample(_THINGS, 2),
        dice.sample(range(12, 99), 2),
    )
    known = [f"{name} has {count} {thing}." for thing, count in zip(things, counts, strict=True)]
    wanted = dice.randrange(2)
    request = (
        f"{name} has {' and '.join(things)}. She puts a label on each of her {things[wanted]}."
    )
    cells = {"facts": known, "needed": [wanted]} if column == "facts" else {column: " ".join(known)}
    return {"question": request, "answer": counts[wanted], **cells}


def _keys(given: argparse.Namespace, scratch: Path, student: dict[str, Any]) -> dict[str, Any]:
    if given.tasks_of == "calls":
        keys: dict[str, Any] = yaml.safe_load((SHIPPED / "quickstart.yaml").read_text())
        tasks = {"kind": "calls", "source": given.sgd, "limit": given.tasks, "shuffle": True}
        tasks["options"] = {"exact_text": True}
        return keys | {"tasks": tasks, "student": student, "peer": student}
    column = "facts" if given.tasks_of == "facts" else "notes"
    rows = (json.dumps(_cupboard(number, column)) for number in range(given.tasks))
    (source := scratch / "tasks.jsonl").write_text("\n".join(rows))
    keys = _SHORT | {"tasks": {"kind": "math", "source": str(source)}, "student": student}
    if column == "facts":
        return keys | {"reply": {"matcher": "embedding"}}
    reply = {"max_tokens": 24, "system": "Answer the last question in one short sentence."}
    # So small a student cannot compute, so the reply that helps it states the answer.
    keys["dialogue"] = {"turns": 1, "leaks": "keep"}
    return keys | {"reply": reply, "teacher": student, "judge": _SIMULATED_JUDGE.model_dump()}


async def _true_worth(truth: Agents, task: Task, side: Candidate) -> float:
    """By SGD's labels or, in the cupboard, by whether a question names the wanted thing."""
    if truth.recipe.tasks.kind != "calls":
        return float(task.fields["question"].split()[-1].rstrip(".") in side.question)
    facts = task.facts or ()
    if side.answers or not task.needs_asking:
        return float(side.answers and not task.needs_asking)
    match = await truth.reader.match(task, (), side.question)
    reply = Reply("", facts=match.facts, others=match.others) if match else Reply("")
    worth = recall_worth(facts, (), Exchange("", "", facts=reply.facts))
    # Among questions that get nothing needed, and guesses, none is the better.
    return worth and worth - truth.recipe.dialogue.question_cost - waste(facts, (), reply)


async def _tally(truth: Agents, task: Task, pairs: Sequence[Sides]) -> tuple[int, int, int]:
    """A task's pairs, and those of them that are right, and reversed."""
    worths = [[await _true_worth(truth, task, side) for side in sides] for sides in pairs]
    return len(pairs), sum(a > b for a, b in worths), sum(a < b for a, b in worths)


async def _beside(
    given: argparse.Namespace, recipe: Recipe, run: Path, record: Path
) -> tuple[Any, Any, float, float]:
    """Both sides' tallies by task, the paper's seconds, and those of the job's replay."""
    local = recipe.student.model_copy(update={"engine_args": {}})
    student = BenchedEngine(Setup("student", local, _IN_FLIGHT, int(GPU)))
    served: dict[str, Engine] = {}
    if given.judge:
        judge = Role(model=given.judge_model, base_url=given.judge, engine="openai")
        served["teacher"] = engine_class("openai")(Setup("teacher", judge, 64))
    kind, tasks = type(environment_of(recipe)), list(read_inputs(recipe).tasks)
    one_reply = with_overrides(recipe, {"reply.samples": 1, "ask.temperature": 0.8})
    engines: dict[str, Any] = dict.fromkeys(recipe.roles, student)
    if recipe.judge:
        engines["judge"] = SimulatedEngine(Setup("judge", _SIMULATED_JUDGE, 64))
    agents = Agents(one_reply, kind, engines)
    try:
        _, replayed = await student.timed(student.replay(record))
        theirs, seconds = await student.timed(paper.play(agents, tasks))
    finally:
        student._llm.shutdown()
    pairs = {e.task_id: Pairing(recipe.pairs).pairs(e) for e in EPISODES.read(Folder(run))}
    # The paper's protocol can only prefer a question, so our other pairs are not counted.
    ours = [[(p.chosen, p.rejected) for p in pairs[t.id] if not p.chosen.answers] for t in tasks]
    truth = Agents(with_overrides(recipe, {"reply.matcher": "teacher"}), kind, served)
    tallies = [
        np.array(await together(_tally(truth, *each) for each in zip(tasks, side, strict=True)))
        for side in (ours, theirs)
    ]
    return tallies[0], tallies[1], seconds, replayed


def measure(given: argparse.Namespace) -> Iterator[str]:
    """Loading a model is not timed. The ratio's interval is a bootstrap over tasks."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        student = {
            "model": given.model,
            "engine": "benchmarks.speed:BenchedEngine",
            "engine_args": {"record": str(record := scratch / "requests.jsonl")},
            "resources": _RESOURCES,
            "concurrency": _IN_FLIGHT,
        }
        keys = _keys(given, scratch, student)
        seconds = generate(keys, out=scratch / "run").seconds
        beside = _beside(given, find_recipe(keys), scratch / "run", record)
        ours, theirs, their_seconds, replayed = asyncio.run(beside)
    for side, tally, taken in [("ODQS", ours, seconds), ("The paper's", theirs, their_seconds)]:
        pairs, right, reverse = tally.sum(axis=0)
        yield f"{side}: {pairs} pairs in {taken:.0f} s, of which {right} right, {reverse} reversed"
    draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = ours[draws, 1].sum(1) / seconds / (theirs[draws, 1].sum(1) / their_seconds)
        ratio = ours[:, 1].sum() / seconds / (theirs[:, 1].sum() / their_seconds)
    low, high = np.nanquantile(ratios, [0.025, 0.975], method="nearest")
    yield f"Right pairs a minute, on {len(ours)} tasks: {ratio:.1f} times ({low:.1f} to {high:.1f})"
    yield f"The student's tokens a second, beside a replay: {replayed / seconds:.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks_of", choices=("calls", "facts", "tutor"))
    parser.add_argument("--sgd", help="a file of SGD's dialogues")
    parser.add_argument("--judge", help="a server's base URL")
    parser.add_argument("--judge-model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tasks", type=int, default=512 if GPU else 24)
    print(*measure(parser.parse_args()), sep="\n")
