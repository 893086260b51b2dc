"""Calls to a role's replicas, on real actors."""

import asyncio
import time
import uuid

import pytest
import ray
from ray.exceptions import ActorDiedError

from odqs.core.engine import Request, Slot
from odqs.core.records import Usage
from odqs.method.context import EpisodeContext, Sampler
from odqs.recipe import Step
from odqs.tasks import Task
from odqs_workers.pool import DEATH, Pool
from odqs_workers.remote import RemoteEngine
from odqs_workers.stints import Stint
from tests.jobs import until


@ray.remote(num_cpus=0, max_restarts=-1)
class Replica:
    """Once killed it stays down, as one does whose node is gone."""

    def __init__(self, number):
        self.number = number
        if ray.get_runtime_context().was_current_actor_reconstructed:
            time.sleep(600)

    async def ready(self):
        return self.number


@ray.remote(num_cpus=0)
class Caller:
    async def call(self, pool, slots):
        return await asyncio.gather(*(pool.call(slot, "ready") for slot in slots))


def is_down(actor):
    try:
        ray.get(actor.ready.remote())
    except DEATH:
        return True
    return False


@pytest.mark.ray
@pytest.mark.usefixtures("embedded_ray")
def test_new_caller_passes_over_replicas_that_are_down_or_have_no_node():
    names = [uuid.uuid4().hex for _ in range(3)]
    replicas = [Replica.options(name=name).remote(n) for n, name in enumerate(names[:2])]
    replicas.append(Replica.options(name=names[2], resources={"nowhere": 1}).remote(2))
    ray.get([replica.ready.remote() for replica in replicas[:2]])
    ray.kill(replicas[0], no_restart=False)
    until(lambda: is_down(replicas[0]))

    caller = Caller.remote()
    assert ray.get(caller.call.remote(Pool("role", names, 3, 60), range(3)), timeout=45) == [1] * 3


class StandIn:
    """A handle whose every method gives the replica's name, never returns, or finds it dead."""

    def __init__(self, name, is_up):
        self.name, self.is_up, self.ready = name, is_up, self

    async def remote(self):
        if self.is_up is None:
            raise ActorDiedError
        return self.name if self.is_up else await asyncio.Event().wait()


@pytest.mark.looptime
@pytest.mark.parametrize(("replicas", "down"), [(8, 0), (1001, 0), (101, 0.3)])
async def test_caller_contacts_few_replicas_unless_its_own_are_down(monkeypatch, replicas, down):
    contacted = []

    def get_actor(name):
        contacted.append(name)
        return StandIn(name, is_up=name % 10 >= 10 * down)

    monkeypatch.setattr(ray, "get_actor", get_actor)
    role = Pool("role", range(replicas), 256 * replicas, 60)
    served = await asyncio.gather(*(role.call(slot, "ready") for slot in range(100, 612)))
    assert len(contacted) <= (replicas if down else 3)
    assert len(set(served)) >= (8 if down else 3)


@pytest.mark.looptime
async def test_loss_of_many_replicas_at_once_fails_no_call(monkeypatch):
    actors = [StandIn(name, is_up=name > 0) for name in range(9)]
    monkeypatch.setattr(ray, "get_actor", actors.__getitem__)
    role = Pool("role", range(9), 72, 60)
    await asyncio.gather(*(role.call(slot, "ready") for slot in range(72)))
    for actor in actors[:8]:
        actor.is_up = None
    assert set(await asyncio.gather(*(role.call(slot, "ready") for slot in range(72)))) == {8}


async def test_episodes_requests_go_to_its_slot_and_others_are_spread():
    sent = []

    class Slots:
        slots = 4

        async def call(self, number, method, call):
            sent.append((number, call.request.order))
            return [], Usage()

    engine, chats = (
        RemoteEngine(Slots()),
        [[{"role": "user", "content": str(n)}] for n in range(40)],
    )
    context = EpisodeContext(Task("a", "a", {}))
    context = Stint(context, None, 1, True).in_slot(Slot(3, 7)).context
    sampler = Sampler(engine, "ask", Step(temperature=1))
    await asyncio.gather(*(sampler.sample(context, chat, 1, ()) for chat in chats[:2]))
    assert sent == [(3, 7), (3, 7)]
    sent.clear()
    await asyncio.gather(*(engine.sample(Request(tuple(chat), 0, 1)) for chat in chats))
    assert (len(sent), {number for number, _ in sent}) == (40, {0, 1, 2, 3})
