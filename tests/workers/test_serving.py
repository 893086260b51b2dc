"""One replica's server: its response cache, and its watch on the engine."""

import asyncio
import re
from dataclasses import replace

import pytest

from benchmarks.simulated import simulated_recipe, write_tasks
from odqs import OdqsError
from odqs.core.engine import Completion, Entropy, Request, Slot
from odqs.core.records import ToolCall, Usage
from odqs.recipe import Role
from odqs_pipelines import generate
from odqs_workers.engines import EngineDead, Setup
from odqs_workers.serving import EngineCall, EngineError, EngineServer, ResponseCache

REQUEST = Request(({"role": "user", "content": "Hello?"},), 0.5, 9)
SAID = [Completion("é", "hm", True, entropies=(Entropy(0, 0.5),), calls=(ToolCall("f", "{}"),))]


def served(role, call, answer):
    async def serve(call):
        return answer, Usage(requests=1)

    return asyncio.run(ResponseCache(role).through(call, serve))


@pytest.mark.parametrize("answer", [SAID, 0.25, 0.0, float("-inf")])
def test_same_request_gets_the_kept_answer_for_nothing(tmp_path, answer):
    role, call = Role(model="m", cache=str(tmp_path / "new")), EngineCall("sample", REQUEST)
    assert served(role, call, answer) == (answer, Usage(requests=1))
    later = EngineCall("sample", replace(REQUEST, slot=Slot(3, 7)))
    assert served(role.model_copy(update={"replicas": 3}), later, None) == (answer, Usage())


@pytest.mark.parametrize(
    ("keys", "request_"),
    [
        ({"model": "other"}, REQUEST),
        ({"adapter_hash": "ab"}, REQUEST),
        ({"engine_args": {"top_p": 0.5}}, REQUEST),
        ({}, replace(REQUEST, seed=1)),
    ],
)
def test_another_model_or_draw_is_asked_anew(tmp_path, keys, request_):
    role = Role(model="m", cache=str(tmp_path))
    served(role, EngineCall("sample", REQUEST), 0.1)
    assert served(role.model_copy(update=keys), EngineCall("sample", request_), 0.2)[0] == 0.2


def test_damaged_answer_is_asked_for_again(tmp_path):
    role, call = Role(model="m", cache=str(tmp_path)), EngineCall("sample", REQUEST)
    served(role, call, SAID)
    next(tmp_path.iterdir()).write_text('[{"text": "cut')
    assert served(role, call, 0.2) == (0.2, Usage(requests=1))
    assert served(role, call, None) == (0.2, Usage())


def test_empty_answer_is_not_kept(tmp_path):
    role, call = Role(model="m", cache=str(tmp_path)), EngineCall("sample", REQUEST)
    served(role, call, [*SAID, Completion(" ")])
    assert not list(tmp_path.iterdir())
    assert served(role, call, SAID) == (SAID, Usage(requests=1))


def test_cache_that_cannot_be_written_is_refused_by_name(tmp_path):
    ResponseCache(Role(model="m", cache=str(tmp_path)))
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for cache in (str(tmp_path / "file" / "answers"), "nowhere://answers"):
        with pytest.raises(OdqsError, match=re.escape(cache)):
            ResponseCache(Role(model="m", cache=cache))


class Slow:
    """Takes a step at each turn of the event loop, if it is `working`, until it is `done`."""

    def __init__(self, setup):
        self.steps, self.working, self.done = 0, True, False

    async def sample(self, request):
        while not self.done:
            await asyncio.sleep(0)
            self.steps += self.working
        if request.seed:
            raise ValueError("an illegal instruction")
        return SAID, Usage(requests=1)


def slow_server():
    return EngineServer(Setup("teacher", Role(model="m", timeout_seconds=0.01), 2), Slow)


async def test_long_generation_is_no_hang_until_it_takes_no_more_steps():
    server = slow_server()
    job = asyncio.create_task(server.serve(EngineCall("sample", REQUEST)))
    await asyncio.sleep(0.2)
    assert not job.done()
    server.engine.working = False
    with pytest.raises(EngineDead, match="no progress"):
        await job


async def test_engines_own_error_is_one_that_another_replica_may_serve():
    server = slow_server()
    server.engine.done = True
    with pytest.raises(EngineError, match="teacher: ValueError: an illegal instruction"):
        await server.serve(EngineCall("sample", replace(REQUEST, seed=1)))


def test_second_run_with_the_same_cache_uses_no_tokens(tmp_path, without_ray):
    keys = simulated_recipe(write_tasks(tmp_path / "tasks.jsonl", 4))
    cached = {f"{role}.cache": str(tmp_path / "answers") for role in ("student", "teacher")}
    first, second = (generate(keys, out=tmp_path / n, overrides=cached) for n in ("a", "b"))
    assert first.pairs == second.pairs > 0
    assert all(used.tokens for used in first.usage.values())
    assert not any(used.tokens for used in second.usage.values())
