"""How a job grows with its tasks, on the simulated engine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq
import yaml

from benchmarks.simulated import simulated_recipe, write_tasks
from benchmarks.table import Figure
from odqs.recipe.parsing import overridden
from odqs.storage.folder import Folder
from odqs.storage.run import Status, read_status
from odqs.storage.shards import EPISODES, new_shard_stem
from odqs.tasks import Task
from odqs_pipelines import generate, status
from odqs_pipelines.inputs import Inputs, find_recipe, read_inputs
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_workers.stints import TALLY_JSON, Played

# Runs the command, and prints its own peak memory last. `ru_maxrss` would start at its parent's.
_MEASURED = """
import atexit, pathlib, re
from odqs_pipelines.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(int(re.search("VmHWM:(.*)kB", status.read_text())[1]) / 1024))
main()
"""
# The least that any job takes: Ray starts, and one actor answers one call.
_EMPTY_JOB = """
from odqs_workers.cluster import connected, ray
with connected():
    ray.get(ray.remote(type("Idle", (), {"ping": lambda self: None})).remote().ping.remote())
"""
_MAIN = "from odqs_pipelines.cli import main; main()"
# Where a turn takes over 30 s, as it may on a full GPU, each one goes to the driver and is saved.
# `replay` is imported from outside this package, which a job would pickle anew for each turn.
_REPLAYING = """
from replay import ReplayedStint
from odqs_pipelines.jobs.run import recorder, schedule
recorder.SAVE_SECONDS, schedule.Stint = 0, ReplayedStint
"""
_EVERY_TURN = {"select": None, "dialogue.stop_when_solved": False}


def _recipe(folder: str, tasks: int, keys: dict[str, Any], **world: Any) -> Path:
    recipe = simulated_recipe(write_tasks(Path(folder, "tasks.jsonl"), tasks), **world)
    path = Path(folder, "job.yaml")
    path.write_text(yaml.safe_dump(overridden(recipe, _EVERY_TURN | keys)))
    return path


def _odqs(*args: object) -> tuple[float, float]:
    """A command's seconds and peak megabytes."""
    began = time.monotonic()
    command = [sys.executable, "-c", _MEASURED, *map(str, args)]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.monotonic() - began, float(result.stdout.split()[-1])


@contextmanager
def _job(recipe: Path, run: Folder, setup: str = "") -> Iterator[psutil.Popen]:
    """`odqs run`, for as long as it is watched."""
    command = [sys.executable, "-c", setup + _MAIN, "run", str(recipe), "--out", run.url]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with psutil.Popen(command, stderr=subprocess.DEVNULL, env=env) as job:
        try:
            yield job
        finally:
            job.terminate()


def _reading(job: psutil.Popen, run: Folder, done: int) -> tuple[Status, float]:
    """The first status with so many episodes done, and the driver's CPU seconds by then."""
    while (now := read_status(run)).done < done:
        assert job.poll() is None, now.reason
        time.sleep(0.05)
    return now, sum(job.cpu_times()[:2])


def startup() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = _odqs("run", _recipe(folder, 10, {}), "--out", Path(folder, "run"))
    began = time.monotonic()
    subprocess.run([sys.executable, "-c", _EMPTY_JOB], check=True)
    name = "Seconds for a run of 10 tasks, beside an empty job"
    yield Figure(name, seconds, time.monotonic() - began, at_most=8, ratio=False)


def memory(few: int = 10_000, many: int = 100_000) -> Iterator[Figure]:
    def megabytes(count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            recipe = _recipe(folder, count, {"dialogue.turns": 1, "ask.candidates": 2})
            _, peak = _odqs("run", recipe, "--out", out := Path(folder, "run"))
            assert status(out).done == count
        return peak

    name = f"Driver's peak MB: {many:,} tasks beside {few:,}"
    yield Figure(name, megabytes(many), megabytes(few), at_most=1.5)


def resuming(episodes: int = 1_000_000) -> Iterator[Figure]:
    """What a job does before it starts Ray. The episodes are copies of 20 that were played."""
    with tempfile.TemporaryDirectory() as folder:
        run, recipe = Folder(Path(folder, "run")), _recipe(folder, episodes, {"reply.samples": 1})
        generate(recipe, out=run.url, overrides={"tasks.limit": 20})
        _fill(run, read_inputs(find_recipe(recipe)))

        began = time.process_time()
        inputs = read_inputs(find_recipe(recipe, out=run.url), [run])
        checking = time.process_time() - began
        assert Backlog(run, inputs).counts.done == episodes
        seconds = time.process_time() - began
    yield Figure(f"CPU seconds to resume {episodes:,}, beside reading the tasks", seconds, checking)


def _fill(run: Folder, inputs: Inputs) -> None:
    """Replace a run's shards by ones that hold an episode for each task, with pairs of its own."""
    played = [Played.of(episode, inputs.recipe.pairs) for episode in EPISODES.read(run)]
    copies = list(islice(cycle(played), 500))
    shutil.rmtree(Path(run.path, EPISODES.name))
    first = Path(run.path, EPISODES.write_rows(run, (copy.row for copy in copies)))
    table = pq.read_table(first)
    first.unlink()

    def tally(task: Task, copy: Played) -> str:
        assert copy.tally
        pairs = {pair_id + task.id: answers for pair_id, answers in copy.tally.pairs.items()}
        own = copy.tally._replace(
            task_id=task.id, task_hash=task.hash, family=task.family, pairs=pairs
        )
        return TALLY_JSON.dump_json(own).decode()

    for tasks in zip(*[iter(inputs.tasks)] * len(copies), strict=True):
        keys = {"task_id": [t.id for t in tasks], "task_hash": [t.hash for t in tasks]}
        for name, values in (keys | {"tally": list(map(tally, tasks, copies))}).items():
            table = table.set_column(table.schema.get_field_index(name), name, [values])
        pq.write_table(table, first.with_stem(new_shard_stem()), compression="zstd")


def cpu(in_flight: int = 1024) -> Iterator[Figure]:
    """The driver's CPU time for a turn of five candidates, in the middle of a job."""
    keys = {"cluster.episodes": in_flight, "cluster.rollouts": 1, "cluster.scorers": 1}
    with tempfile.TemporaryDirectory() as folder:
        run = Folder(Path(folder, "run"))
        with _job(_recipe(folder, 10 * in_flight, keys), run, _REPLAYING) as job:
            (first, before), (last, after) = (_reading(job, run, n * in_flight) for n in (1, 3))
    turns = 5 * (last.done - first.done)
    name = f"Driver's CPU ms a turn at {turns / (last.seconds - first.seconds):.0f} a second"
    yield Figure(f"{name}, beside its target", 1000 * (after - before) / turns, 1.5, at_most=1)


def measure() -> Iterator[Figure]:
    for part in (startup, cpu, memory, resuming):
        yield from part()
