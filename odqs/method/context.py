"""The context of an episode, which seeds its requests and counts what they use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

from odqs.core.cache import Cache
from odqs.core.engine import Completion, Engine, LikelihoodEngine, Request, Slot
from odqs.core.records import Message, Usage, Work
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.recipe import Step
from odqs.tasks import Task


@dataclass(frozen=True)
class EpisodeContext:
    """A task as it is being played. `play` counts the task's episodes from 0.

    `work` is what an agent has done on it so far, from which its attempts go on.
    """

    task: Task
    run_seed: int = 0
    play: int = 0
    usage: dict[str, Usage] = field(default_factory=dict)
    turn: int | None = None
    work: Work = field(default_factory=Work)
    slot: Slot | None = None

    def at(self, turn: int) -> Self:
        """The same context, with the seeds of that turn."""
        return replace(self, turn=turn)

    def seed(self, *place: object) -> int:
        # Children of one request use seed + i, so seeds are hashed, not counted.
        return stable_hash(self.run_seed, self.task.hash, self.play, self.turn, *place)

    def charge(self, usage: Mapping[str, Usage]) -> None:
        for step, used in usage.items():
            self.usage[step] = self.usage.get(step, Usage()) + used


@dataclass(frozen=True)
class Sampler:
    """An engine at one step's settings. `place` says where in the turn a request stands."""

    engine: Engine
    name: str
    step: Step
    lead: str = ""
    _shared: Cache[list[Completion]] = field(default_factory=Cache, compare=False, repr=False)

    async def sample(
        self,
        context: EpisodeContext,
        messages: Sequence[Message],
        n: int,
        place: tuple[object, ...],
        **options: Any,
    ) -> list[Completion]:
        """`options` replace fields of the request."""
        request = replace(self._request(context, messages, place), **options)
        # At temperature 0 every sample is the same one.
        drawn = n if request.temperature else 1
        completions, usage = await self.engine.sample(replace(request, n=drawn))
        context.charge({self.name: usage})
        return completions * (n // drawn)

    async def sample_once(
        self, context: EpisodeContext, messages: Sequence[Message], n: int, max_tokens: int
    ) -> list[Completion]:
        """Samples that depend on the prompt alone. The first episode to need them pays for all."""
        seed = stable_hash(self.name, *(message["content"] for message in messages))
        draw = partial(self.sample, context, messages, n, (), seed=seed, max_tokens=max_tokens)
        return await self._shared.get((str(messages), n), draw)

    async def answer_probability(
        self, context: EpisodeContext, messages: Sequence[Message], answer: ShortAnswer
    ) -> float:
        request = self._request(context, messages, ())
        probability, usage = await self.engine.answer_probability(request, answer)
        context.charge({self.name: usage})
        return probability

    async def likelihood(
        self, context: EpisodeContext, messages: Sequence[Message], text: str
    ) -> float:
        """The geometric mean of the chances of the tokens of `text`, at temperature 1."""
        request = replace(self._request(context, messages, ()), temperature=1)
        logprob, usage = await cast(LikelihoodEngine, self.engine).logprob(request, text)
        context.charge({self.name: usage})
        return math.exp(logprob)

    def _request(
        self, context: EpisodeContext, messages: Sequence[Message], place: tuple[object, ...]
    ) -> Request:
        return Request(
            messages=tuple(messages),
            temperature=self.step.temperature,
            max_tokens=self.step.max_tokens,
            seed=context.seed(self.name, *place),
            thinking=self.step.thinking,
            lead=self.lead,
            slot=context.slot,
        )
