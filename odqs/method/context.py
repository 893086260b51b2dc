"""One play of one task: where its seeds come from, and what it has used so far."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

from odqs.core.engine import Completion, Engine, Request
from odqs.core.records import Message, Usage
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.recipe import Step
from odqs.tasks import Task


@dataclass(frozen=True)
class Play:
    """`number` tells a task's plays apart. `order` and `lane` only steer scheduling."""

    task: Task
    run_seed: int = 0
    number: int = 0
    order: int = 0
    lane: int = 0
    usage: dict[str, Usage] = field(default_factory=dict)
    turn: int | None = None

    def at(self, turn: int) -> Self:
        """The same play, with the seeds of that turn."""
        return replace(self, turn=turn)

    def seed(self, *place: object) -> int:
        # Children of one request use seed + i, so seeds are hashed, not counted.
        return stable_hash(self.run_seed, self.task.hash, self.number, self.turn, *place)

    def charge(self, usage: Mapping[str, Usage]) -> None:
        for step, used in usage.items():
            self.usage[step] = self.usage.get(step, Usage()) + used


# The play that the running task works for. It lets an environment ask its judge without passing
# seeds and accounts through every one of its methods.
PLAYING: ContextVar[Play] = ContextVar("playing")


@dataclass(frozen=True)
class Sampler:
    """An engine at one step's settings. `place` says where in the turn a request stands."""

    engine: Engine
    name: str
    step: Step
    lead: str = ""

    async def sample(
        self,
        play: Play,
        messages: Sequence[Message],
        n: int,
        place: tuple[object, ...],
        **options: Any,
    ) -> list[Completion]:
        """`options` replace fields of the request."""
        request = replace(self._request(play, messages, place), **options)
        # At temperature 0 every sample is the same one.
        drawn = n if request.temperature else 1
        completions, usage = await self.engine.sample(replace(request, n=drawn))
        play.charge({self.name: usage})
        return completions * (n // drawn)

    async def chance(self, play: Play, messages: Sequence[Message], answer: ShortAnswer) -> float:
        chance, usage = await self.engine.chance(self._request(play, messages, ()), answer)
        play.charge({self.name: usage})
        return chance

    def _request(
        self, play: Play, messages: Sequence[Message], place: tuple[object, ...]
    ) -> Request:
        return Request(
            messages=tuple(messages),
            temperature=self.step.temperature,
            max_tokens=self.step.max_tokens,
            seed=play.seed(self.name, *place),
            thinking=self.step.thinking,
            lead=self.lead,
            order=play.order,
            lane=play.lane,
        )
