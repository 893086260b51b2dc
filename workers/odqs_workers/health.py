"""The driver's eye on one actor: what it has served, and whether its process still answers."""

import asyncio
from contextlib import suppress
from typing import Any

import ray

from odqs.core.log import log
from odqs.core.records import Usage
from odqs_workers.pool import DEATH


class HealthCheck:
    def __init__(self, name: str, actor: Any) -> None:
        self.name, self.actor = name, actor
        self._earlier_lives, self._this_life = Usage(), Usage()
        self._life: str | None = None
        self._up = True

    @property
    def used(self) -> Usage:
        return self._earlier_lives + self._this_life

    async def keep(self, limit: float) -> None:
        """Ray restarts an actor that dies, but not one that hangs. That takes `limit` seconds."""
        while True:
            try:
                await self._look(limit)
            except DEATH:
                self._died()
            except TimeoutError:
                if self._up:
                    log.warning("%s stopped answering, and is restarted.", self.name)
                    ray.kill(self.actor, no_restart=False)
                self._up = False
            await asyncio.sleep(1)

    async def last_look(self) -> None:
        with suppress(*DEATH, TimeoutError):
            await self._look(0.5)

    async def _look(self, limit: float) -> None:
        life, usage = await asyncio.wait_for(self.actor.ping.remote(), limit)
        # An actor may die and be back between two looks.
        if self._life not in (None, life):
            self._died()
            self._earlier_lives += self._this_life
        self._life, self._this_life, self._up = life, usage, True

    def _died(self) -> None:
        if self._up:
            log.warning("%s died. It is restarted, and its work is sent again.", self.name)
        self._up = False
