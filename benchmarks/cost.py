"""Tokens for each right pair, beside the paper's protocol, on simulated models with known truth.

A token is four characters. Every role's output counts, the judge's too, and so does the part of
each prompt that a prefix cache does not hold. Texts are padded with random words to real lengths.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import facts, paper
from benchmarks.judge import reading
from benchmarks.simulated import SimulatedEngine, puzzle, simulated_recipe
from benchmarks.table import Figure
from odqs.core.engine import Completion, Engine, Request
from odqs.core.records import Candidate, Usage
from odqs.core.short_answer import ShortAnswer
from odqs.environments.math import MathEnvironment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.scoring.pairs import Pairing
from odqs.tasks import Fact, Task
from odqs_workers.engines import Setup

# Lengths in tokens. The last is that of the working in a reasoned attempt.
TASK, QUESTION, REPLY, WORKING = 60, 20, 40, 150
# The tokens in a block of the cache, and those that an exact score writes.
_BLOCK, _EXACT = 16, 4
_PAPER = {
    "reply.matcher": "none",
    "reply.samples": 1,
    "reply.temperature": 0.8,
    "dialogue.may_answer": False,
    "score.measure": "pass_at_k",
}
_SAMPLED = {"score.method": "adaptive"}


def _padded(text: str, tokens: int, dice: random.Random) -> str:
    """The text, with random words before its last mark."""
    count = max(0, 4 * tokens - len(text)) // 6
    words = (" " + "".join(dice.choices("bcdfghjklmnpqrstvwxz", k=5)) for _ in range(count))
    return f"{text[:-1]}{''.join(words)}{text[-1]}"


@dataclass
class Metered:
    """An engine whose tokens are counted. Each attempt is also charged `working` tokens."""

    engine: Engine
    working: int = 0
    computed: int = 0
    cached: int = 0
    _blocks: set[int] = field(default_factory=set)

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        self._read(request)
        said, usage = await self.engine.sample(request)
        if said[0].text.startswith("Answer:"):
            self.computed += self.working * len(said)
        elif not reading(request.messages, facts.by_dial):
            dice = random.Random(request.seed)
            sizes = (QUESTION if s.text.endswith("?") else REPLY for s in said)
            said = [Completion(_padded(s.text, n, dice)) for s, n in zip(said, sizes, strict=True)]
        self.computed += sum(len(s.text.removeprefix(request.lead)) // 4 + 1 for s in said)
        return said, usage

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        self._read(request)
        self.computed += _EXACT
        return await self.engine.answer_probability(request, answer)

    def _read(self, request: Request) -> None:
        text = "".join(f"{m['role']}: {m['content']}\n" for m in request.messages) + request.lead
        size, prefix, cached = 4 * _BLOCK, 0, 0
        for start in range(0, len(text) - size, size):
            prefix = hash((prefix, text[start : start + size]))
            cached += _BLOCK if prefix in self._blocks else 0
            self._blocks.add(prefix)
        self.computed += len(text) // 4 - cached
        self.cached += cached


class Setting(NamedTuple):
    """`worth` is a candidate's true worth in the n-th task."""

    engine: Engine
    task: Callable[[int], Task]
    worth: Callable[[int, Candidate], float]
    keys: Mapping[str, Any]
    working: int = 0


def with_facts(engine: facts.LockEngine, keys: Mapping[str, Any], working: int = 0) -> Setting:
    """Only under `recall` do the tasks say which of their facts are needed."""

    def task(n: int) -> Task:
        row, is_labelled = facts.lock(n), keys.get("score.measure") == "recall"
        known = tuple(
            Fact(text, needed=not is_labelled or text.split()[1] in engine.needed(n))
            for text in row["facts"]
        )
        fields = {"answer": row["answer"], "notes": "\n".join(row["facts"])}
        question = _padded(row["question"], TASK, random.Random(n))
        return Task(str(n), str(n), fields | {"question": question}, facts=known)

    def worth(n: int, candidate: Candidate) -> float:
        return engine.is_solvable(n) and any(d in candidate.question for d in engine.needed(n))

    return Setting(engine, task, worth, {"reply.matcher": "teacher", **keys}, working)


def with_a_tutor(keys: Mapping[str, Any], working: int = 0, **world: float) -> Setting:
    recipe = load_recipe(simulated_recipe(Path("none.jsonl"), **world), {})
    engine = SimulatedEngine(Setup("both", recipe.student, 1))

    def task(n: int) -> Task:
        question = _padded(puzzle(n)["question"], TASK, random.Random(n))
        return Task(str(n), str(n), puzzle(n) | {"question": question})

    def worth(n: int, candidate: Candidate) -> float:
        return engine.world.chance(n, [candidate.question.split()[3]])

    return Setting(engine, task, worth, keys, working)


async def play(setting: Setting, tasks: range, *, is_paper: bool) -> np.ndarray:
    """By task's first turn: the tokens computed, the tokens in all, the right pairs, all pairs."""
    keys = {"dialogue.turns": 1, **setting.keys, **(_PAPER if is_paper else {})}
    recipe = load_recipe(simulated_recipe(Path("none.jsonl")), keys)
    meter = Metered(setting.engine, setting.working)
    # The paper reads no question, so it is not charged for the reading that our teacher does.
    judge = setting.engine if is_paper else meter
    agents = Agents(recipe, MathEnvironment, {"student": meter, "teacher": meter, "judge": judge})
    rows = []
    for n in tasks:
        meter.computed = meter.cached = 0
        if is_paper:
            (pairs,) = await paper.play(agents, [setting.task(n)])
        else:
            episode = await play_episode(EpisodeContext(setting.task(n)), agents)
            pairs = [(p.chosen, p.rejected) for p in Pairing(recipe.pairs).pairs(episode)]
        right = sum(setting.worth(n, chosen) > setting.worth(n, other) for chosen, other in pairs)
        rows.append((meter.computed, meter.computed + meter.cached, right, len(pairs)))
    return np.array(rows)


def compare(name: str, setting: Setting, tasks: range, target: float) -> Iterator[Figure]:
    """The interval is a bootstrap over the tasks, which both sides share."""
    sides = [asyncio.run(play(setting, tasks, is_paper=side)) for side in (False, True)]
    picks = np.random.default_rng(0).integers(len(tasks), size=(2000, len(tasks)))
    ours, theirs = (side[picks, 0].sum(axis=1) / side[picks, 2].sum(axis=1) for side in sides)
    low, high = np.quantile(ours / theirs, [0.025, 0.975])
    computed, in_all, right, pairs = np.array([side.sum(axis=0) for side in sides]).T
    label = f"{name}: tokens a right pair (ratio from {low:.2f} to {high:.2f})"
    yield Figure(label, computed[0] / right[0], computed[1] / right[1], at_most=target)
    yield Figure(f"{name}: the same, with cached tokens", *in_all / right)
    wrong = 100 * (1 - right / pairs)
    yield Figure(f"{name}: % wrong of {pairs[0]}", wrong[0], wrong[1], at_most=3, ratio=False)


def measure(count: int = 150, first: int = 10_000) -> Iterator[Figure]:
    """No constant was tuned on the tasks from `first` on."""
    one, two, tasks = facts.LockEngine(needs=1), facts.LockEngine(), range(first, first + count)
    for name, setting in {
        "One fact, recall": with_facts(one, {"score.measure": "recall"}),
        "One fact": with_facts(one, {}),
        "One fact, half unsolvable": with_facts(replace(one, solvable=0.5), {}),
        "Two facts": with_facts(two, {}),
        "One fact, recall, reasoned": with_facts(one, {"score.measure": "recall"}, WORKING),
        "One fact, reasoned": with_facts(one, _SAMPLED, WORKING),
    }.items():
        yield from compare(name, setting, tasks, 0.1)
    for name, setting in {
        "Tutor": with_a_tutor({}, spread=2, luck=2),
        "Tutor, reasoned": with_a_tutor(_SAMPLED, WORKING, spread=2, luck=2),
    }.items():
        yield from compare(name, setting, range(first, first + 2 * count), 0.5)
