"""The paper's protocol, from its description, as the baseline for speed.

It gets what is fair to give it: the same prompts, `n` sampling, the prefix cache, and an engine
with no Ray in between. What it keeps is its sampling, its scheduling and its grading.
"""

import asyncio
import random
import re
from collections.abc import Sequence

from odqs.core.concurrency import together
from odqs.core.engine import Engine
from odqs.core.pass_at_k import pass_at_k
from odqs.core.records import Dialogue, Exchange, Message
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.recipe import Step
from odqs.tasks import Task

_THREADS, _BARRIER = 128, 256
_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


class Paper:
    def __init__(self, environment: Environment, engine: Engine, *, teacher_grades: bool) -> None:
        recipe = self._recipe = environment.recipe
        self._environment, self._teacher_grades = environment, teacher_grades
        self._ask = Sampler(engine, "ask", recipe.ask)
        self._reply = Sampler(engine, "reply", recipe.reply.model_copy(update={"temperature": 0.8}))
        self._attempt = Sampler(engine, "attempt", recipe.attempt, environment.lead)
        self._judge = Sampler(engine, "judge", Step(temperature=0, max_tokens=2))

    async def run(self, tasks: Sequence[Task]) -> None:
        threads = asyncio.Semaphore(_THREADS)

        async def thread(task: Task) -> None:
            async with threads:
                await self._episode(EpisodeContext(task))

        for start in range(0, len(tasks), _BARRIER):
            await together(map(thread, tasks[start : start + _BARRIER]))

    async def _episode(self, context: EpisodeContext) -> None:
        dialogue: Dialogue = ()
        dice = random.Random(context.seed())
        await self._score(context, dialogue)
        for turn in range(self._recipe.dialogue.turns):
            prompt = self._environment.ask_prompt(context.task, dialogue)
            scored = []
            for i, asked in enumerate(await self._ask.sample(context, prompt, 5, (turn,))):
                prompt = self._environment.reply_prompt(context.task, dialogue, asked.text)
                (reply,) = await self._reply.sample(context, prompt, 1, (turn, i))
                branch = (*dialogue, Exchange(asked.text, reply.text))
                scored.append((await self._score(context, branch), branch))
            best, *others = sorted(scored, key=lambda item: -item[0])
            _, dialogue = best if dice.random() < 0.8 else dice.choice(others)

    async def _score(self, context: EpisodeContext, dialogue: Dialogue) -> float:
        prompt = self._environment.attempt_prompt(context.task, dialogue)
        attempts = await self._attempt.sample(context, prompt, 25, (dialogue,))
        # The misses go to the teacher side by side, which is the kinder reading.
        correct = await together(self._is_correct(context, attempt.text) for attempt in attempts)
        return round(pass_at_k(25, sum(correct), 5), 2)

    async def _is_correct(self, context: EpisodeContext, attempt: str) -> bool:
        question, answer = context.task.fields["question"], context.task.fields["answer"]
        if [n.replace(",", "") for n in _NUMBER.findall(attempt)[-1:]] == [answer]:
            return True
        if not self._teacher_grades:
            return False
        # All that varies comes last, so that the rest is cached.
        text = f"{question}\nThe answer is {answer}. Is this attempt right, yes or no?\n{attempt}"
        (said,) = await self._judge.sample(context, [Message(role="user", content=text)], 1, ())
        return said.text.strip().lower().startswith("yes")
