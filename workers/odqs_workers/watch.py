"""The driver's eye on one actor: what it has served, and whether its process still answers."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import ray

from odqs.records import Usage
from odqs_workers.pool import DEATH

log = logging.getLogger("odqs")


class Watch:
    def __init__(self, name: str, actor: Any) -> None:
        self.name, self.actor = name, actor
        self._earlier_lives, self._this_life = Usage(), Usage()

    @property
    def used(self) -> Usage:
        return self._earlier_lives + self._this_life

    async def keep(self, limit: float) -> None:
        """Ray restarts an actor that dies, but not one that hangs. That takes `limit` seconds."""
        up = True
        while True:
            try:
                await self._look(limit)
                up = True
            except DEATH:
                if up:
                    log.warning("%s died. It is restarted, and its work is sent again.", self.name)
                up = False
            except TimeoutError:
                if up:
                    log.warning("%s stopped answering, and is restarted.", self.name)
                    ray.kill(self.actor, no_restart=False)
                up = False
            await asyncio.sleep(1)

    async def last_look(self) -> None:
        with suppress(*DEATH, TimeoutError):
            await self._look(0.5)

    async def _look(self, limit: float) -> None:
        usage = await asyncio.wait_for(self.actor.ping.remote(), limit)
        if usage.requests < self._this_life.requests:
            self._earlier_lives += self._this_life
        self._this_life = usage
