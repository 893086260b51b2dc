"""The actors. They are thin: what they host is tested without Ray.

All are async and reserve no CPU unless a recipe says so, and none calls back to its caller, so
nothing waits on a resource that its own caller holds.
"""

import asyncio
import logging
import os
import re
import sys
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import ray
from ray.util.metrics import Counter

from odqs.core.errors import OdqsError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs.method.context import EpisodeContext
from odqs.storage.adapters import Adapter
from odqs_workers.engines import EngineDead, HostedEngine, Setup, engine_class
from odqs_workers.pool import NotServing
from odqs_workers.replicas import Pulse
from odqs_workers.serving import EngineCall, EngineServer, Served
from odqs_workers.slots import Failed, outcome_of

T = TypeVar("T")

_ENGINE_METRICS = ("requests", "prompt_tokens", "cached_tokens", "output_tokens", "usd")
_MOST_WARNINGS = 10


class Actor:
    """Its constructor takes nothing large: Ray might not restart it (ray-project/ray#53727).

    The driver calls `start` on each new process instead.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._life = uuid.uuid4().hex
        self._serving = asyncio.Event()
        self._counters: dict[str, Counter] = {}
        self._last_death = _killed_for_memory()

    def __repr__(self) -> str:
        return self.name  # what Ray's dashboard and logs show

    async def ping(self) -> Pulse:
        return Pulse(self._life, self._serving.is_set(), last_death=self._last_death)

    async def ready(self) -> None:
        await self._serving.wait()

    def count(self, **amounts: float) -> None:
        """Add to Ray's metrics `ray_odqs_<name>_total`."""
        for name, amount in amounts.items():
            if name not in self._counters:
                counter = Counter(f"odqs_{name}", name.replace("_", " "), tag_keys=("actor",))
                self._counters[name] = counter.set_default_tags({"actor": self.name})
            if amount:
                self._counters[name].inc(amount)


class _Warnings(logging.Handler):
    """Keeps an engine's distinct warnings for the driver, since nobody reads an actor's log."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self.texts and len(self.texts) < _MOST_WARNINGS:
            self.texts.append(text)


class EngineActor(Actor):
    """A replica of a role's model."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._server: EngineServer | None = None
        self._counted = Usage()
        self._warnings = _Warnings(logging.WARNING)
        log.addHandler(self._warnings)

    async def start(
        self, setup: Setup, custom: type[HostedEngine] | None, adapter: Adapter | None
    ) -> None:
        """`custom` is an engine class that is not built in."""
        role = setup.role
        try:
            kind = custom or engine_class(role.engine)
            self._server = EngineServer(replace(setup, adapter=adapter), kind)
            await self._server.engine.check()
        except OdqsError:
            raise
        except Exception as error:
            message = f"{setup.name}: {role.engine} cannot load {role.model}: {error}"
            raise OdqsError(message + _logged_errors()) from None
        self._serving.set()

    async def ping(self) -> Pulse:
        pulse = (await super().ping())._replace(warnings=tuple(self._warnings.texts))
        if not (server := self._server):
            return pulse
        # Metrics are exported here, which keeps them off each request's path.
        new, self._counted = server.meter.used - self._counted, server.meter.used
        self.count(**{name: getattr(new, name) for name in _ENGINE_METRICS})
        refused = frozenset(getattr(server.engine, "refused_keys", ()))
        return pulse._replace(used=server.meter.used, refused=refused)

    async def serve(self, call: EngineCall) -> Served:
        if not (self._server and self._serving.is_set()):
            raise NotServing
        try:
            return await self._server.serve(call)
        except EngineDead as death:
            print(f"Restarting the engine. {death!r}", file=sys.stderr, flush=True)
            # `exit_actor` would tell Ray that the end is meant, and nothing would restart.
            os._exit(1)


def _logs() -> Path:
    here = ray.get_runtime_context()
    return Path(here.get_temp_dir(), here.get_session_name(), "logs")


def _killed_for_memory() -> str:
    """What to tell the user if Ray has killed this actor for memory, and else nothing.

    Ray tells the callers of an actor that it restarts only that the actor is unavailable.
    """
    here, events = ray.get_runtime_context(), _logs() / "events" / "event_RAYLET.log"
    if not (here.was_current_actor_reconstructed and events.exists()):
        return ""
    if f"Selected to kill: (Actor({here.get_actor_id()})" not in events.read_text(errors="replace"):
        return ""
    return (
        "Ray killed it because its node ran out of memory. Use a smaller model, fewer replicas or "
        "a server, or run on a machine with more memory."
    )


def _logged_errors() -> str:
    """The errors in this actor's logs. vLLM logs the cause there, and raises a bare failure."""
    worker = ray.get_runtime_context().get_worker_id()
    files = sorted(_logs().glob(f"worker-{worker}-*"), reverse=True)
    text = "".join(file.read_text(errors="replace") for file in files)
    return "".join(f"\n{line}" for line in dict.fromkeys(re.findall(r"\b\w+Error: .*", text)))


class Worker(Protocol):
    """What an actor builds from the job's engines, and hands to the function that it applies."""

    def check(self) -> None:
        """Raise `OdqsError` if this machine cannot do the work."""


class WorkerActor(Actor):
    """A rollout actor, which applies a job's function to items, or a scorer actor."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._worker: Any = None

    async def start(self, build: Callable[..., Worker], *args: object) -> None:
        worker = build(*args)
        await asyncio.to_thread(worker.check)
        self._worker = worker
        self._serving.set()

    async def apply(self, function: Callable[[Any, Any], Awaitable[T]], item: object) -> T | Failed:
        if not self._serving.is_set():
            raise NotServing
        outcome = await outcome_of(function(item, self._worker))
        self.count(**{"failures" if isinstance(outcome, Failed) else "episodes": 1})
        return outcome

    async def grades(
        self, context: EpisodeContext, *args: object
    ) -> tuple[list[float], dict[str, Usage]]:
        """Call `Scoring.grades`, and return what it used beside the grades."""
        if not self._serving.is_set():
            raise NotServing
        grades = await self._worker.scorer.grades(context, *args)
        self._worker.charge_judge(context)
        self.count(scorings=1)
        return grades, context.usage
