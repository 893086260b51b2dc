"""Actors die or hang in mid-run, and the job goes on without help."""

import asyncio
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import ray

from benchmarks.simulated import SimulatedEngine
from odqs import OdqsError
from odqs.environments.math import MathEnvironment
from odqs_pipelines import generate
from odqs_workers import group, replicas
from odqs_workers.engines import EngineDead
from tests.jobs import each_once, recipe_file, stored_ids, titled, until

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("embedded_ray")]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(replicas, "_FIRST_REST", 0.2)


class Gated(SimulatedEngine):
    """Its model is a file's name. It holds each task from the number in that file on."""

    def __init__(self, setup):
        super().__init__(setup)
        self.gate, self.steps = Path(setup.role.model), 0

    async def sample(self, request):
        number = int(re.search(r"Puzzle (\d+)\.", str(request.messages))[1])
        while number >= (gate := int(self.gate.read_text() or 0)):
            self.gate.with_name(f"held-{gate}").touch()
            await asyncio.sleep(0.05)
            self.steps += 1
        return await super().sample(request)


def test_job_outlives_each_of_its_actors(tmp_path, caplog):
    blows = [(role, "kill") for role in ("Student", "Teacher", "Scorer", "Rollout")]
    blows.append(("Scorer", "suspend"))
    (gate := tmp_path / "gate").write_text("0")
    student = {"model": str(gate), "engine": f"{__name__}:Gated", "timeout_seconds": 5}
    keys = {"student": student, "teacher.timeout_seconds": 5, "score.method": "adaptive"}
    recipe = recipe_file(tmp_path, keys | {"cluster.episodes": 2, "cluster.scorers": 1}, tasks=18)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(generate, recipe, out=tmp_path / "out")
        try:
            # To reach the next gate, the job has to finish tasks, and so needs every actor back.
            for number, (role, blow) in zip(range(3, 18, 3), blows, strict=True):
                gate.write_text(str(number))
                until(lambda n=number: (tmp_path / f"held-{n}").exists() or job.done())
                (actor,) = titled(f"ray::{role}")
                getattr(actor, blow)()
        finally:
            gate.write_text("24000")
        assert job.result().complete
    assert stored_ids(tmp_path / "out") == each_once(18)
    assert all(f"{role.lower()}-0 died" in caplog.text for role, _ in blows)
    assert "scorer-0 stopped answering" in caplog.text
    until(lambda: not titled("ray::(Student|Teacher|Scorer|Rollout)"))


class Accident(SimulatedEngine):
    """Its model is a file's name. While the file exists, task 3 has the accident that it names."""

    def __init__(self, setup):
        super().__init__(setup)
        self.note, self.stuck = Path(setup.role.model), False

    async def sample(self, request):
        if "Puzzle 3." in str(request.messages) and self.note.exists():
            accident = self.note.read_text()
            if accident == "poison":
                os._exit(1)
            self.note.unlink()
            self.stuck = True
        if self.stuck:
            await asyncio.Event().wait()
        return await super().sample(request)


def with_accident(tmp_path, accident):
    (note := tmp_path / "accident").write_text(accident)
    teacher = {"model": str(note), "engine": f"{__name__}:Accident", "timeout_seconds": 2}
    return recipe_file(tmp_path, {"teacher": teacher, "cluster.episodes": 1}, tasks=6)


def test_hung_engine_is_replaced(tmp_path):
    assert generate(with_accident(tmp_path, "hang"), out=tmp_path / "out").complete
    assert stored_ids(tmp_path / "out") == each_once(6)
    assert not (tmp_path / "accident").exists()


def test_task_that_kills_its_engine_every_time_fails_alone(tmp_path):
    summary = generate(with_accident(tmp_path, "poison"), out=tmp_path / "out")
    assert (summary.done, summary.failed) == (5, 1)
    assert "teacher actor died" in next(iter(summary.why_failed))


class OneOfSeveral(SimulatedEngine):
    """Its model is a file's name. The first process to find it has the fault that it names."""

    def __init__(self, setup):
        super().__init__(setup)
        self.fault, note = "", Path(setup.role.model)
        with suppress(FileNotFoundError):
            self.fault = note.rename(note.with_name("taken")).read_text()
        if self.fault == "never loads":
            time.sleep(600)
        if self.fault == "cannot load":
            raise RuntimeError("no memory")

    async def sample(self, request):
        if self.fault == "errs at once":
            raise RuntimeError("an illegal instruction")
        return await super().sample(request)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("never loads", None),
        ("cannot load", "left out until it starts. teacher: "),
        ("errs at once", None),
    ],
)
def test_one_bad_replica_fails_no_task(tmp_path, caplog, fault, told):
    (note := tmp_path / "fault").write_text(fault)
    teacher = {"model": str(note), "engine": f"{__name__}:OneOfSeveral", "replicas": 2}
    keys = {"teacher": teacher, "cluster.episodes": 8}
    # A replica that cannot load is told of only after a pause.
    tasks = 24 if told else 8
    recipe = recipe_file(tmp_path, keys, tasks=tasks, latency=0.05)
    assert generate(recipe, out=tmp_path / "out").complete
    assert stored_ids(tmp_path / "out") == each_once(tasks)
    assert told in caplog.text if told else (tmp_path / "taken").exists()


class Adapted(SimulatedEngine):
    """Dies at its first request, and says how large an adapter it has each time that it loads."""

    def __init__(self, setup):
        super().__init__(setup)
        self.log = Path(setup.role.model)
        with self.log.open("a") as log:
            print(max(map(len, setup.adapter.files.values())), file=log)

    async def sample(self, request):
        if len(self.log.read_text().split()) == 1:
            raise EngineDead
        return await super().sample(request)


def test_dead_engine_is_replaced_and_has_its_adapter_again(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 8}')
    (tmp_path / "adapter_model.safetensors").write_bytes(bytes(5_000_000))
    loads = tmp_path / "loads"
    student = {"model": str(loads), "engine": f"{__name__}:Adapted", "adapter": str(tmp_path)}
    assert generate(
        recipe_file(tmp_path, {"student": student}, tasks=2), out=tmp_path / "o"
    ).complete
    assert loads.read_text().split() == ["5000000"] * 2
    assert stored_ids(tmp_path / "o") == each_once(2)


class TooLarge(SimulatedEngine):
    """Ends as it loads, and leaves what Ray 2.61 logs when it kills a worker for memory."""

    def __init__(self, setup):
        here = ray.get_runtime_context()
        events = Path(here.get_temp_dir(), here.get_session_name(), "logs/events/event_RAYLET.log")
        with events.open("a") as log:
            print(f"Selected to kill: (Actor({here.get_actor_id()}): job ID=02000000", file=log)
        os._exit(1)


def test_model_that_ray_kills_for_memory_is_reported_so(tmp_path):
    recipe = recipe_file(tmp_path, {"teacher.engine": f"{__name__}:TooLarge"})
    with pytest.raises(OdqsError, match=r"teacher-0 actor cannot start: .* out of memory"):
        generate(recipe, out=tmp_path / "out")


class BrokenOnOneWorker(MathEnvironment):
    async def defect(self, task):
        if ray.get_runtime_context().get_actor_name().startswith("rollout-0"):
            raise OSError("No space left on this node")


def test_worker_that_fails_everything_at_once_fails_no_task(tmp_path):
    keys = {"tasks.kind": f"{__name__}:BrokenOnOneWorker", "cluster.rollouts": 2}
    assert generate(recipe_file(tmp_path, keys, latency=0.05), out=tmp_path / "out").complete


def test_actor_that_cannot_be_made_stops_the_run_with_its_cause(tmp_path, monkeypatch):
    class Unmakeable(group.WorkerActor):
        def __init__(self, name):
            super().__init__(name)
            raise ImportError("no odqs on this node")

    monkeypatch.setattr(group, "WorkerActor", Unmakeable)
    with pytest.raises(OdqsError, match=r"(?s)cannot start.*no odqs on this node"):
        generate(recipe_file(tmp_path), out=tmp_path / "out")
