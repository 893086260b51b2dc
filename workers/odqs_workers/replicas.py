"""The driver's care of a role's actors: it starts each, checks its health, and collects its usage.

Replicas come and go by themselves. A job needs one of each role to be up, and no more.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorDiedError

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs_workers.pool import DEATH, result_of

_DEATHS_AT_START = 3
_FIRST_REST, _LONGEST_REST = 2.0, 300.0


class Pulse(NamedTuple):
    """An actor's answer to a ping. `life` names its process, and so a restart changes it."""

    life: str
    started: bool = False
    used: Usage = Usage()
    warnings: tuple[str, ...] = ()
    refused: frozenset[str] = frozenset()
    # Why its last process ended, where only its node knows.
    last_death: str = ""


@dataclass
class Limits:
    """Seconds that an actor may take to get a node, to load, and to answer a ping."""

    placing: float
    loading: float
    silence: float
    between_pings: float = 1.0


@dataclass
class Replicas:
    """`create` makes the actor of a number, and `arguments` are those of its `start`."""

    name: str
    count: int
    create: Callable[[int], Any]
    arguments: tuple[object, ...]
    limits: Limits
    members: list["Replica"] = field(default_factory=list)
    up: set["Replica"] = field(default_factory=set)
    used: Usage = field(default_factory=Usage)
    refused: frozenset[str] = frozenset()
    _warned: set[str] = field(default_factory=set)

    def grow(self, count: int) -> None:
        for number in range(len(self.members), count):
            self.members.append(Replica(f"{self.name}-{number}", self.create(number), self))

    async def until(self, reached: Callable[["Replica"], object]) -> None:
        """Wait for any one replica to get so far, or raise the reason why none will."""
        deadline = time.monotonic() + self.limits.placing
        while not any(map(reached, self.members)):
            troubles = [member.trouble for member in self.members if member.trouble]
            # A failure comes sooner than a model loads, so a few say nothing of the rest.
            if 2 * len(troubles) > self.count or any(isinstance(t, InputError) for t in troubles):
                raise troubles[0]
            if time.monotonic() > deadline and not any(m.loading for m in self.members):
                raise next(iter(troubles), None) or OdqsError(
                    f"No {self.name} actor has found a node in {self.limits.placing:g} s. Run the "
                    "same command when the cluster has room for one, or raise cluster.wait_seconds."
                )
            await asyncio.sleep(0.05)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def note(self, pulse: Pulse) -> None:
        """Log what a replica reports, once for them all."""
        for warning in pulse.warnings:
            self.warn(warning)
        # The limit is still sent, under its newer name.
        if new := pulse.refused - self.refused - {"max_tokens"}:
            self.refused |= new
            told = "%s: its server does not take %s. The run goes on without."
            log.warning(told, self.name, ", ".join(sorted(new)))


class Replica:
    """`trouble` is why it last failed to start."""

    def __init__(self, name: str, actor: Any, role: Replicas) -> None:
        self._name, self.actor, self._role = name, actor, role
        self.placed = self.loading = False
        self.trouble: OdqsError | None = None
        self._last = Pulse("")
        self._deaths, self._rest = 0, _FIRST_REST
        self._care = asyncio.create_task(self._supervise())

    @property
    def is_up(self) -> bool:
        return self in self._role.up

    async def retire(self) -> None:
        """Stop watching it, and collect what it has used since the last ping."""
        self._care.cancel()
        if self.is_up:
            with suppress(*DEATH, TimeoutError):
                await self._ping(self._role.limits.between_pings / 2)

    async def _supervise(self) -> None:
        """Start the actor whenever Ray has given it a process, and watch it. This never returns."""
        while True:
            try:
                await self._start()
                await self._watch()
                self._role.warn(f"{self._name} stopped answering, and is restarted.")
                await self._replace()
            except DEATH as death:
                await self._died(death)
            except Exception as error:
                told = f"The {self._name} actor cannot start: {type(error).__name__}: {error}"
                self.trouble = error if isinstance(error, OdqsError) else OdqsError(told)
                await self._replace()

    async def _start(self) -> None:
        role = self._role
        try:
            await self._ping(None)
            self.placed = self.loading = True
            # A network's fault can pass for a death, and the actor is then as it was.
            if not self._last.started:
                starting = result_of(self.actor.start.remote(*role.arguments))
                await asyncio.wait_for(starting, role.limits.loading)
        except TimeoutError:
            raise OdqsError(
                f"{self._name} has not loaded in {role.limits.loading:g} s. See its log in Ray, "
                "or raise cluster.wait_seconds."
            ) from None
        except DEATH as death:
            # While Ray restarts an actor it refuses calls, with an error of another kind.
            self._deaths += self.loading or isinstance(death, ActorDiedError)
            raise
        finally:
            self.loading = False
        self.trouble, self._deaths = None, 0
        role.up.add(self)

    async def _watch(self) -> None:
        """Ping the actor until it stops answering, which Ray does not notice."""
        limits, began = self._role.limits, time.monotonic()
        while True:
            if time.monotonic() - began > _LONGEST_REST:
                self._rest = _FIRST_REST
            try:
                pulse = await self._ping(limits.silence)
            except TimeoutError:
                return
            if not pulse.started:
                raise ActorDiedError  # and was back between two pings
            await asyncio.sleep(limits.between_pings)

    async def _ping(self, limit: float | None) -> Pulse:
        pulse: Pulse = await asyncio.wait_for(self.actor.ping.remote(), limit)
        self._role.note(pulse)
        if pulse.last_death and pulse.life != self._last.life:
            self._role.warn(f"{self._name}: {pulse.last_death}")
        counted = self._last.used if pulse.life == self._last.life else Usage()
        self._role.used += pulse.used - counted
        self._last = pulse
        return pulse

    async def _died(self, death: Exception) -> None:
        if self.is_up:
            log.warning("%s died. It is restarted, and its work is sent again.", self._name)
        self._role.up.discard(self)
        if self._deaths >= _DEATHS_AT_START:
            cause = self._last.last_death or death
            self.trouble = OdqsError(f"The {self._name} actor cannot start: {cause}")
            self._deaths -= 1
            await self._replace()
        await asyncio.sleep(self._role.limits.between_pings / 2)

    async def _replace(self) -> None:
        """Give it a new process, and leave it out for longer each time that this does not help."""
        self._role.up.discard(self)
        ray.kill(self.actor, no_restart=False)
        await asyncio.sleep(self._rest)
        self._rest = min(2 * self._rest, _LONGEST_REST)
        # Not sooner, since a job that cannot start at all gives this as its error.
        if self.trouble:
            self._role.warn(f"A replica is left out until it starts. {self.trouble}")
