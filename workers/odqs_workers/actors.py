"""The actors. They are thin: what they host is tested without Ray.

All are async and reserve no CPU unless a recipe says so, and engine actors call no other actor, so
nothing waits on a resource that its own caller holds.
"""

import asyncio
import logging
import os
import re
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

import ray
from ray.util.metrics import Counter

from odqs.core.concurrency import together
from odqs.core.errors import ContextOverflow, NoProbabilities, OdqsError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs.method.context import CURRENT_CONTEXT, EpisodeContext
from odqs_workers.engines import EngineDead, HostedEngine, Setup, engine_class
from odqs_workers.health import Pulse
from odqs_workers.limiter import PriorityLimiter
from odqs_workers.remote import EngineCall
from odqs_workers.slots import CURRENT_SLOT, Failed, Slot, outcome_of

T = TypeVar("T")

_PATIENCE = 4
_MOST_WARNINGS = 10


class Actor:
    def __init__(self, name: str) -> None:
        self.name = name
        self._life = uuid.uuid4().hex
        self._counters: dict[str, Counter] = {}

    def __repr__(self) -> str:
        return self.name  # what Ray's dashboard and logs show

    async def ping(self) -> Pulse:
        return Pulse(self._life)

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
    """A replica of a role's model. `custom` is an engine class that is not built in."""

    def __init__(self, name: str, setup: Setup, custom: type[HostedEngine] | None) -> None:
        super().__init__(name)
        self._role = setup.role
        self._limiter = PriorityLimiter(setup.concurrency)
        self._used, self._counted = Usage(), Usage()
        self._served_at = 0.0
        self._trouble: OdqsError | None = None
        self._warnings = _Warnings(logging.WARNING)
        log.addHandler(self._warnings)
        try:
            self._engine = (custom or engine_class(setup.role.engine))(setup)
        except Exception as error:
            if ray.get_runtime_context().was_current_actor_reconstructed:
                # It loaded before, so the cause may pass, as memory that is not yet freed does.
                time.sleep(5)
                self._restart(f"cannot load again: {error}")
            told = f"{setup.name}: {setup.role.engine} cannot load {setup.role.model}: {error}"
            told += _logged_errors()
            self._trouble = error if isinstance(error, OdqsError) else OdqsError(told)

    async def check(self) -> Usage:
        if self._trouble:
            raise self._trouble
        return self._account(await self._engine.check())

    async def ping(self) -> Pulse:
        # Metrics are exported here, once a second, which keeps them off each request's path.
        names = ("requests", "prompt_tokens", "cached_tokens", "output_tokens", "usd")
        self.count(**{n: getattr(self._used, n) - getattr(self._counted, n) for n in names})
        self._counted = self._used
        refused = frozenset(() if self._trouble else getattr(self._engine, "refused_keys", ()))
        return Pulse(self._life, self._used, tuple(self._warnings.texts), refused)

    async def serve(self, calls: Sequence[EngineCall]) -> list[tuple[Any, Usage]]:
        return await together(map(self._serve, calls))

    async def _serve(self, call: EngineCall) -> tuple[Any, Usage]:
        if not (method := getattr(self._engine, call.method, None)):
            raise NoProbabilities(f"{self.name}: {self._role.engine} has no `{call.method}`.")
        # An API engine times each of its tries itself.
        limit = None if self._role.engine == "openai" else self._role.timeout_seconds
        async with self._limiter.entered(call.request.order):
            began = time.monotonic()
            try:
                work = method(call.request, *call.arguments)
                result, usage = await self._while_serving(work, limit)
            except EngineDead:
                self._restart("the engine died")
            except (OdqsError, ContextOverflow):
                raise
            except Exception as error:
                # The caller may not be able to import the engine's own error classes.
                raise RuntimeError(f"{self.name}: {type(error).__name__}: {error}") from None
        self._served_at = time.monotonic()
        return result, self._account(replace(usage, seconds=self._served_at - began))

    async def _while_serving(self, work: Awaitable[T], limit: float | None) -> T:
        """Await `work` under a time limit, which is extended while other requests finish."""
        job = asyncio.ensure_future(work)
        try:
            for _ in range(_PATIENCE):
                began = time.monotonic()
                if (await asyncio.wait([job], timeout=limit))[0]:
                    return job.result()
                if self._served_at < began:
                    self._restart(f"the engine served nothing for {limit:g} s")
            raise TimeoutError(f"a request took over {_PATIENCE} times {limit:g} s")
        finally:
            job.cancel()

    def _account(self, usage: Usage) -> Usage:
        if prices := self._role.prices:
            usd = prices.usd(usage.prompt_tokens, usage.cached_tokens, usage.output_tokens)
            usage = replace(usage, usd=usd)
        self._used += usage
        return usage

    def _restart(self, cause: str) -> NoReturn:
        print(f"{cause}; restarting", file=sys.stderr, flush=True)
        # `exit_actor` would tell Ray that the end is meant, and nothing would restart.
        os._exit(1)


def _logged_errors() -> str:
    """The errors in this actor's logs. vLLM logs the cause there, and raises a bare failure."""
    here = ray.get_runtime_context()
    logs = Path(here.get_temp_dir(), here.get_session_name(), "logs")
    files = sorted(logs.glob(f"worker-{here.get_worker_id()}-*"), reverse=True)
    text = "".join(file.read_text(errors="replace") for file in files)
    return "".join(f"\n{line}" for line in dict.fromkeys(re.findall(r"\b\w+Error: .*", text)))


class Worker(Protocol):
    """What an actor builds from the job's engines, and hands to the function that it applies."""

    def check(self) -> None:
        """Raise `OdqsError` if this machine cannot do the work."""


class WorkerActor(Actor):
    def __init__(self, name: str, build: Callable[..., Worker], *args: object) -> None:
        super().__init__(name)
        self._worker: Any = build(*args)

    async def check(self) -> Usage:
        await asyncio.to_thread(self._worker.check)
        return Usage()

    async def apply(
        self, slot: Slot, function: Callable[[Any, Any], Awaitable[T]], item: object
    ) -> T | Failed:
        CURRENT_SLOT.set(slot)
        outcome = await outcome_of(function(item, self._worker))
        self.count(**{"failures" if isinstance(outcome, Failed) else "episodes": 1})
        return outcome

    async def score(
        self, slot: Slot, method: str, context: EpisodeContext, *args: object
    ) -> tuple[Any, dict[str, Usage]]:
        """Call one of the `Scoring` methods, and return what it used beside its result."""
        CURRENT_SLOT.set(slot)
        CURRENT_CONTEXT.set(context)
        result = await getattr(self._worker.scorer, method)(context, *args)
        self.count(scorings=1)
        return result, context.usage
