"""The paper's protocol, from its description, as the baseline for speed.

It keeps its own sampling and scheduling: five questions a turn, one reply and 25 attempts for each,
and a pair of the best with every lower one. It gets what is fair to give it: our prompts, replies
and graders, `n` sampling, the prefix cache, and engines with no Ray in between.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from odqs.core.concurrency import together
from odqs.core.records import Ask, Candidate, Dialogue
from odqs.core.scores import pass_at_k
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.facts import after
from odqs.method.scorer import Scorer
from odqs.tasks import Task

# The chosen and the rejected side.
Sides = tuple[Candidate, Candidate]
_THREADS, _BARRIER, _QUESTIONS, _ATTEMPTS, _K = 128, 256, 5, 25, 5


async def play(agents: Agents, tasks: Sequence[Task]) -> list[list[Sides]]:
    """The pairs of each task's first turn."""
    threads, pairs = asyncio.Semaphore(_THREADS), []

    async def thread(task: Task) -> list[Sides]:
        async with threads:
            return await _turn(agents, EpisodeContext(task))

    for start in range(0, len(tasks), _BARRIER):
        pairs += await together(map(thread, tasks[start : start + _BARRIER]))
    return pairs


async def _turn(agents: Agents, context: EpisodeContext) -> list[Sides]:
    environment, task, student = agents.environment, context.task, agents.engines["student"]
    scorer = Scorer(agents.recipe, environment, student)

    async def score(dialogue: Dialogue) -> float:
        told = replace(context, task=after(task, dialogue))
        prompt = environment.attempt_prompt(task, dialogue)
        grades = await scorer.attempts(told, prompt, _ATTEMPTS, dialogue)
        return round(pass_at_k(_ATTEMPTS, grades.count(1), _K), 2)

    await score(())
    ask, prompt = Sampler(student, "ask", agents.recipe.ask), environment.ask_prompt(task, ())
    asked = await ask.sample(context, prompt, _QUESTIONS, (), tools=environment.tool_schemas(task))
    scored = []
    for place, said in enumerate(said for said in asked if said.text.strip()):
        question = await agents.teacher.reply(context, (), Candidate(Ask(said.text)), place)
        scored.append((await score(question.exchanges[:1]), question))
    top, best = max(scored, key=lambda each: each[0], default=(0.0, Candidate(Ask(""))))
    return [(best, other) for value, other in scored if value < top]
