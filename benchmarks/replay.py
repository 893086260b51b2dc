"""Turns that cost a rollout actor nothing, so that a small machine can keep a driver busy."""

import asyncio
from typing import ClassVar

from odqs.method.agents import Agents
from odqs_workers.stints import Played, Stint

_SECONDS_A_TURN = 1.5


class ReplayedStint(Stint):
    """Plays one episode a turn at a time, and gives those turns again for every other task."""

    _after: ClassVar[dict[bytes | None, Played]] = {}
    _playing: ClassVar = asyncio.Lock()

    async def play(self, agents: Agents) -> Played:
        async with self._playing:
            if self.begun not in self._after:
                turn = Stint(self.context, self.begun, seconds=0, is_first=False)
                self._after[self.begun] = await turn.play(agents)
        await asyncio.sleep(_SECONDS_A_TURN)
        row, tally = self._after[self.begun]
        return Played(row, tally and tally._replace(task_id=self.context.task.id))
