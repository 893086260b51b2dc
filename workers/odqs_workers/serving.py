"""One replica's engine, behind a response cache, a limit on requests and a watch for hangs.

It needs no Ray. The engine actor only passes calls on to it.
"""

import asyncio
import hashlib
import heapq
import itertools
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from pydantic import TypeAdapter, ValidationError

from odqs.core.engine import Completion, Request
from odqs.core.errors import ContextOverflow, NoProbabilities, OdqsError
from odqs.core.records import Usage
from odqs.recipe import Role
from odqs.storage.folder import Folder
from odqs_workers.budget import priced, worst_cost
from odqs_workers.engines import EngineDead, HostedEngine, Setup

Served: TypeAlias = tuple[Any, Usage]

_RESPONSE: TypeAdapter[list[Completion] | float] = TypeAdapter(
    list[Completion] | float, config={"ser_json_inf_nan": "constants"}
)
_KEYS_OF_THE_MODEL = {"model", "adapter_hash", "engine", "engine_args", "base_url"}


class EngineCall(NamedTuple):
    """One of the `Engine` methods, with its arguments."""

    method: str
    request: Request
    arguments: tuple[object, ...] = ()


class EngineError(Exception):
    """A replica failed a request, which another replica might serve."""


class EngineServer:
    """`serve` raises `EngineDead` if the engine has died or hangs."""

    def __init__(self, setup: Setup, engine_class: type[HostedEngine]) -> None:
        self._name, self._role, self.meter = setup.name, setup.role, setup.meter
        self._cache = ResponseCache(setup.role) if setup.role.cache else None
        self._limiter = PriorityLimiter(setup.concurrency)
        self.engine = engine_class(setup)

    async def serve(self, call: EngineCall) -> Served:
        return await (self._cache.through(call, self._serve) if self._cache else self._serve(call))

    async def _serve(self, call: EngineCall) -> Served:
        if not (method := getattr(self.engine, call.method, None)):
            raise NoProbabilities(f"{self._name}: {self._role.engine} has no `{call.method}`.")
        # An API engine times and meters its own tries, and its replicas all have one server.
        is_api, request = self._role.engine == "openai", call.request
        work = partial(method, request, *call.arguments)
        async with self._limiter.entered(request.order):
            began = time.monotonic()
            try:
                result, usage = await (work() if is_api else self._metered(call, work))
            except (EngineDead, OdqsError, ContextOverflow):
                raise
            except Exception as error:
                # The caller may not be able to import the engine's own error classes.
                message = f"{self._name}: {type(error).__name__}: {error}"
                raise (RuntimeError if is_api else EngineError)(message) from None
        return result, replace(usage, seconds=time.monotonic() - began)

    async def _metered(self, call: EngineCall, work: Callable[[], Awaitable[Served]]) -> Served:
        prices, request = self._role.prices, call.request

        async def send() -> Served:
            result, usage = await self._while_progressing(work())
            return result, priced(usage, prices)

        return await self.meter.run(send, worst_cost(prices, call, request.max_tokens, request.n))

    async def _while_progressing(self, work: Awaitable[Served]) -> Served:
        """Await `work` for as long as the engine takes steps."""
        job, limit = asyncio.ensure_future(work), self._role.timeout_seconds
        try:
            while True:
                steps = getattr(self.engine, "steps", 0)
                if (await asyncio.wait([job], timeout=limit))[0]:
                    return job.result()
                if steps == getattr(self.engine, "steps", 0):
                    raise EngineDead(f"it made no progress for {limit:g} s")
        finally:
            job.cancel()


class ResponseCache:
    """A role's `cache`: a folder that keeps a model's responses, for jobs that repeat requests."""

    def __init__(self, role: Role) -> None:
        """Refuse a folder that cannot be written, before a model is loaded or a request paid."""
        self._model = role.model_dump_json(include=_KEYS_OF_THE_MODEL)
        self._folder = Folder(str(role.cache))
        self._folder.write(probe := f".{uuid.uuid4().hex}", b"")
        self._folder.remove(probe)

    async def through(
        self, call: EngineCall, serve: Callable[[EngineCall], Awaitable[Served]]
    ) -> Served:
        """A request has its seed, so only the very same sample is reused. It then uses nothing."""
        asked = call._replace(request=replace(call.request, slot=None))
        name = hashlib.sha256(f"{self._model} {asked}".encode()).hexdigest() + ".json"
        if kept := await asyncio.to_thread(self._folder.read, name):
            with suppress(ValidationError):  # A damaged response is asked for again.
                return _RESPONSE.validate_json(kept), Usage()
        response, usage = await serve(call)
        if _is_reusable(response):
            await asyncio.to_thread(self._folder.write, name, _RESPONSE.dump_json(response))
        return response, usage


def _is_reusable(response: list[Completion] | float) -> bool:
    """An empty text may be a server's passing fault, which a cache must not make permanent."""
    samples = response if isinstance(response, list) else ()
    return all(sample.text.strip() or sample.calls or sample.stop for sample in samples)


class PriorityLimiter:
    """A semaphore with priorities. Started episodes finish while their prefixes are cached."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @asynccontextmanager
    async def entered(self, order: int) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (order, next(self._arrivals), turn))
        self._admit()
        try:
            await turn
            yield
        finally:
            # A caller that was cancelled while it waited never held a place.
            if not turn.cancelled():
                self._free += 1
                self._admit()

    def _admit(self) -> None:
        while self._free and self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
