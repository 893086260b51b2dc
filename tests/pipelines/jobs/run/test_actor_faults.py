"""Actors die or hang in mid-run, and the job goes on without help."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.simulated import SimulatedEngine
from odqs_pipelines import generate
from odqs_workers.engines import EngineDead
from tests.jobs import each_once, finished, recipe_file, stored_ids, titled, until

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("embedded_ray")]

SLOW = {"cluster.episodes": 4, "score.method": "adaptive"}


@pytest.mark.parametrize(
    ("role", "blow"),
    [(role, "kill") for role in ("Student", "Teacher", "Scorer", "Rollout")]
    + [("Scorer", "suspend")],
)
def test_job_outlives_an_actor(tmp_path, role, blow, caplog):
    timeouts = {"student.timeout_seconds": 5, "teacher.timeout_seconds": 5}
    recipe, out = recipe_file(tmp_path, SLOW | timeouts, tasks=40, latency=0.05), tmp_path / "out"
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(generate, recipe, out=out)
        until(lambda: finished(out) or job.done())
        (actor,) = titled(f"ray::{role}")
        getattr(actor, blow)()
        assert not job.done()
        assert job.result().complete
    assert stored_ids(out) == each_once(40)
    assert f"{role.lower()}-0" in caplog.text
    until(lambda: not titled(f"ray::{role}"))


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
            if accident == "engine dies":
                raise EngineDead
            self.stuck = True
        if self.stuck:
            await asyncio.Event().wait()
        return await super().sample(request)


def with_accident(tmp_path, accident):
    (note := tmp_path / "accident").write_text(accident)
    teacher = {"model": str(note), "engine": f"{__name__}:Accident", "timeout_seconds": 2}
    return recipe_file(tmp_path, {"teacher": teacher, "cluster.episodes": 1}, tasks=6)


@pytest.mark.parametrize("accident", ["engine dies", "engine hangs"])
def test_dead_or_hung_engine_is_replaced(tmp_path, accident):
    assert generate(with_accident(tmp_path, accident), out=tmp_path / "out").complete
    assert stored_ids(tmp_path / "out") == each_once(6)
    assert not (tmp_path / "accident").exists()


def test_task_that_kills_its_engine_every_time_fails_alone(tmp_path):
    summary = generate(with_accident(tmp_path, "poison"), out=tmp_path / "out")
    assert (summary.done, summary.failed) == (5, 1)
    assert "teacher actor died" in next(iter(summary.why_failed))
