"""How much of a pair's margin is luck in the teacher's reply, on a real model.

Each question gets four replies at temperature 0.8, and each reply an exact score. Pairs are picked
on some of the replies, and their margin is measured again on one that took no part.
"""

import asyncio
import itertools
from collections.abc import Iterator
from statistics import fmean

from benchmarks.speed import GPU
from benchmarks.table import Figure, show
from odqs.core.concurrency import together
from odqs.method.context import EpisodeContext
from odqs.method.scorer import Scorer
from odqs.method.student import Student
from odqs.method.teacher import Teacher
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_workers.engines import Setup
from odqs_workers.engines.vllm import VllmEngine

_REPLIES = 4


async def _rates(tasks: int) -> list[list[list[float]]]:
    """The one-attempt rate by task, question and reply. A leaked reply drops its question."""
    keys = {"tasks.limit": tasks, "reply.samples": _REPLIES, "reply.temperature": 0.8}
    inputs = read_inputs(find_recipe("quickstart", keys))
    engine = VllmEngine(Setup("both", inputs.recipe.student, 1, int(GPU)))
    parts = inputs.recipe, inputs.environment, engine
    student, teacher, scorer = Student(*parts), Teacher(*parts), Scorer(*parts)

    async def of_task(context: EpisodeContext) -> list[list[float]]:
        _, asked = await student.ask(context, ())
        replied = await together(teacher.reply(context, (), c, i) for i, c in enumerate(asked))
        whole = [c.exchanges for c in replied if len(c.exchanges) == _REPLIES]
        scores = await together(
            together(scorer.baseline(context, "exact", (e,)) for e in exchanges)
            for exchanges in whole
        )
        return [[score.rate for score in of_question] for of_question in scores]

    try:
        return await together(of_task(EpisodeContext(task)) for task in inputs.tasks)
    finally:
        engine._llm.shutdown()


def _margins(rates: list[list[list[float]]], samples: int) -> Iterator[tuple[float, float]]:
    """Each pair's margin as written and on a fresh reply, for every way to pick the replies."""
    for questions, fresh in itertools.product(filter(None, rates), range(_REPLIES)):
        for seen in itertools.combinations(set(range(_REPLIES)) - {fresh}, samples):
            scores = [(fmean(q[i] for i in seen), q[fresh]) for q in questions]
            best = max(scores, key=lambda score: score[0])
            for other in scores:
                if (1 - other[0]) ** 5 - (1 - best[0]) ** 5 >= 0.1:
                    yield best[0] - other[0], best[1] - other[1]


def measure(tasks: int = 12) -> Iterator[Figure]:
    rates = asyncio.run(_rates(tasks))
    yield Figure("Questions with four clean replies, beside tasks", sum(map(len, rates)), tasks)
    for samples in range(1, _REPLIES):
        written, fresh = map(fmean, zip(*_margins(rates, samples), strict=True))
        yield Figure(
            f"Margin on a fresh reply, beside as written: reply.samples {samples}", fresh, written
        )


if __name__ == "__main__":
    show(measure())
