"""The work that `odqs run` sends to a rollout actor. It imports no job, so actors start sooner."""

from dataclasses import dataclass, replace
from typing import Self

from odqs.core.engine import Slot
from odqs.core.records import Episode
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.method.ranking import first_score


@dataclass(frozen=True)
class Stint:
    """An episode's turns for so many seconds. Then it comes back to the driver to be saved."""

    context: EpisodeContext
    begun: Episode | None
    seconds: float
    is_first: bool

    def in_slot(self, slot: Slot) -> Self:
        return replace(self, context=replace(self.context, slot=slot))

    async def play(self, agents: Agents) -> Episode:
        begun = self.begun
        if begun and begun.method == "exact" and self.is_first:
            # The job that began it may have had a server with probabilities, and this one none.
            probe = replace(self.context, usage={})
            begun = begun if (await first_score(probe, agents))[0] == "exact" else None
        return await play_episode(replace(self.context, usage={}), agents, begun, self.seconds)
