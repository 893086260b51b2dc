"""The driver's health check on one actor, which also collects its usage and its warnings."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

import ray

from odqs.core.log import log
from odqs.core.records import Usage
from odqs_workers.pool import DEATH


class Pulse(NamedTuple):
    """An actor's answer to a ping. `life` names its process, and so a restart changes it."""

    life: str
    used: Usage = Usage()
    warnings: tuple[str, ...] = ()
    refused: frozenset[str] = frozenset()


class Notices:
    """Logs what a role's replicas report, once for them all."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._warned: set[str] = set()
        self.refused: frozenset[str] = frozenset()

    def add(self, pulse: Pulse) -> None:
        for warning in pulse.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        # The limit is still sent, under its newer name.
        if new := pulse.refused - self.refused - {"max_tokens"}:
            self.refused |= new
            told = "%s: its server does not take %s. The run goes on without."
            log.warning(told, self._name, ", ".join(sorted(new)))


class HealthCheck:
    def __init__(self, name: str, actor: Any, notices: Notices) -> None:
        self.name, self.actor, self._notices = name, actor, notices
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
        pulse: Pulse = await asyncio.wait_for(self.actor.ping.remote(), limit)
        self._notices.add(pulse)
        # An actor may die and be back between two pings.
        if self._life not in (None, pulse.life):
            self._died()
            self._before_restarts += self._since_restart
        self._life, self._since_restart, self._up = pulse.life, pulse.used, True

    def _died(self) -> None:
        if self._up:
            log.warning("%s died. It is restarted, and its work is sent again.", self.name)
        self._up = False
