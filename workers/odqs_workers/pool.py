"""Calling a role's replicas, through the deaths of actors and nodes."""

import asyncio
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from odqs.core.errors import OdqsError

# A call that was in flight at this many deaths is taken to cause them, and fails its episode.
_MAX_DEATHS = 5
# A large result can be lost with its node, and Ray reports its own kills for memory apart.
DEATH = (RayActorError, ObjectLostError, OutOfMemoryError)


async def result_of(call: "ray.ObjectRef[Any]") -> Any:
    """Await an actor's call as if it were local: errors keep their type, and cancelling cancels."""
    try:
        return await call
    except RayTaskError as error:
        raise error.cause from None
    except asyncio.CancelledError:
        ray.cancel(call)
        raise


async def _responds(actor: Any) -> bool:
    try:
        await asyncio.wait_for(actor.ping.remote(), 10)
    except (*DEATH, TimeoutError):
        return False
    return True


class Pool:
    """A role's replicas. A slot stays on one, where its prefixes are cached, while that is up."""

    def __init__(self, name: str, replicas: Sequence[str], wait_seconds: float) -> None:
        self.name, self._replicas, self._wait_seconds = name, replicas, wait_seconds
        self._contacted: set[int] = set()

    @cached_property
    def actors(self) -> list[Any]:
        # By name: Ray does not promise to restart an actor whose arguments hold handles.
        return [ray.get_actor(replica) for replica in self._replicas]

    async def call(self, slot: int, method: str, *args: object) -> Any:
        home = slot % len(self.actors)
        actor = self.actors[home]
        if home not in self._contacted:
            # Ray refuses calls to an actor that is down, except a process's first ones. It holds
            # those until the actor is back, which may be never. So the first has a time limit.
            await _responds(actor)
            self._contacted.add(home)
        for _ in range(_MAX_DEATHS):
            try:
                return await result_of(getattr(actor, method).remote(*args))
            except DEATH:
                actor = await self._live_replica(slot)
        raise RuntimeError(f"a {self.name} actor died {_MAX_DEATHS} times during one call")

    async def _live_replica(self, slot: int) -> Any:
        """A replica that answers. Ray restarts the others, which refuse calls until they are up."""
        home = slot % len(self.actors)
        others = [*self.actors[home + 1 :], *self.actors[:home]]
        # The slots of a lost replica spread over all the others.
        spread = slot // len(self.actors) % max(1, len(others))
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self._wait_seconds:
            for actor in [self.actors[home], *others[spread:], *others[:spread]]:
                if await _responds(actor):
                    return actor
            await asyncio.sleep(min(5.0, 0.2 + waited / 10))
        raise OdqsError(
            f"No {self.name} actor has been up for {waited:.0f} s. Run the same command when the "
            "cluster has room for one, or raise cluster.wait_seconds."
        )
