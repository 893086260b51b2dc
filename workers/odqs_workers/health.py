"""The driver's health check on one actor, which also collects the actor's usage."""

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
        self._before_restarts, self._since_restart = Usage(), Usage()
        self._life: str | None = None
        self._up = True

    @property
    def used(self) -> Usage:
        return self._before_restarts + self._since_restart

    async def monitor(self, limit: float) -> None:
        """Ping the actor, and restart it after `limit` silent seconds. Ray does not see hangs."""
        while True:
            try:
                await self._ping(limit)
            except DEATH:
                self._died()
            except TimeoutError:
                if self._up:
                    log.warning("%s stopped answering, and is restarted.", self.name)
                    ray.kill(self.actor, no_restart=False)
                self._up = False
            await asyncio.sleep(1)

    async def final_ping(self) -> None:
        with suppress(*DEATH, TimeoutError):
            await self._ping(0.5)

    async def _ping(self, limit: float) -> None:
        life, usage = await asyncio.wait_for(self.actor.ping.remote(), limit)
        # An actor may die and be back between two pings.
        if self._life not in (None, life):
            self._died()
            self._before_restarts += self._since_restart
        self._life, self._since_restart, self._up = life, usage, True

    def _died(self) -> None:
        if self._up:
            log.warning("%s died. It is restarted, and its work is sent again.", self.name)
        self._up = False
