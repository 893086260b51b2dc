"""Calls to a role's replicas, on real actors."""

import asyncio
import time
import uuid

import pytest
import ray

from odqs_workers.pool import DEATH, Pool
from tests.jobs import until

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("embedded_ray")]


@ray.remote(num_cpus=0, max_restarts=-1)
class Replica:
    """Once killed it stays down, as one does whose node is gone."""

    def __init__(self, number):
        self.number = number
        if ray.get_runtime_context().was_current_actor_reconstructed:
            time.sleep(600)

    async def ping(self):
        return self.number


@ray.remote(num_cpus=0)
class Caller:
    async def call(self, pool, slots):
        return await asyncio.gather(*(pool.call(slot, "ping") for slot in slots))


def is_down(actor):
    try:
        ray.get(actor.ping.remote())
    except DEATH:
        return True
    return False


def test_new_caller_passes_over_a_replica_that_is_already_down():
    names = [uuid.uuid4().hex for _ in range(2)]
    replicas = [Replica.options(name=name).remote(n) for n, name in enumerate(names)]
    ray.get([replica.ping.remote() for replica in replicas])
    ray.kill(replicas[0], no_restart=False)
    until(lambda: is_down(replicas[0]))

    caller = Caller.remote()
    assert ray.get(caller.call.remote(Pool("role", names, 60), [0, 1]), timeout=45) == [1, 1]
