"""Seeded kills of a job's driver, actors and engines, and what they lose. Engines are simulated."""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from benchmarks.simulated import simulated_recipe, write_tasks
from benchmarks.table import Figure
from odqs.recipe.parsing import overridden
from odqs.storage.folder import Folder
from odqs.storage.run import read_status
from odqs.storage.shards import EPISODES
from odqs_pipelines import generate
from odqs_workers.cluster import connected

_VICTIMS = ("driver", "Student", "Teacher", "Scorer", "Rollout")
_LONG_GAMES = {"select": None, "dialogue.stop_when_solved": False, "reply.samples": 1}


class Job:
    """`odqs run` in a process of its own, on this process's Ray."""

    def __init__(self, folder: str, tasks: int, keys: dict[str, Any], latency: float) -> None:
        self.recipe, self.out = Path(folder, "job.yaml"), Path(folder, "run")
        recipe = simulated_recipe(write_tasks(Path(folder, "tasks.jsonl"), tasks), latency=latency)
        self.recipe.write_text(yaml.safe_dump(overridden(recipe, _LONG_GAMES | keys)))

    def start(self) -> None:
        address = ray.get_runtime_context().gcs_address
        arguments = ["run", self.recipe, "--out", self.out, "--address", address]
        command = [sys.executable, "-m", "odqs_pipelines", *map(str, arguments)]
        self.driver = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def kill(self) -> None:
        self.driver.kill()
        self.driver.wait()

    def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if (status := self.driver.poll()) is not None:
                raise RuntimeError(f"the job ended with {status}: {read_status(Folder(self.out))}")
            time.sleep(0.05)

    def until_at_work(self) -> None:
        tokens = read_status(Folder(self.out)).tokens
        self.until(lambda: read_status(Folder(self.out)).tokens > tokens)


def _actors(role: str) -> list[psutil.Process]:
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * "".join(process.cmdline()).startswith(f"ray::{role}")
    return found


def kills(count: int = 200) -> Iterator[Figure]:
    """Each kill comes once the job is at work again, and up to a second later."""
    dice, keys = random.Random(0), {"dialogue.turns": 5, "cluster.episodes": 16}
    keys |= {"student.replicas": 2, "teacher.replicas": 2, "cluster.scorers": 1}
    with tempfile.TemporaryDirectory() as folder:
        job = Job(folder, 200 * count, keys, latency=0.1)
        job.start()
        try:
            for victim in dice.choices(_VICTIMS, (1, 3, 3, 2, 2), k=count):
                job.until_at_work()
                time.sleep(dice.random())
                if victim == "driver":
                    job.kill()
                    job.start()
                else:
                    job.until(lambda: _actors(victim))  # noqa: B023
                    dice.choice(_actors(victim)).kill()
        finally:
            job.kill()

        # Every task that the job may have begun is played to its end, here and in a fresh run.
        last = max(int(episode.task_id[1:]) for episode in EPISODES.read(Folder(job.out)))
        ending = {"tasks.limit": (tasks := last + 100), "cluster.episodes": None}
        runs = Folder(job.out), Folder(Path(folder, "calm"))
        for run in runs:
            generate(job.recipe, out=run.url, overrides=ending)
        for name, killed, calm in zip(
            ("Tasks lost", "Tasks stored twice", "Episodes that differ"),
            *(_faults(run, runs[1], tasks) for run in runs),
            strict=True,
        ):
            label = f"{name}, of {tasks:,}: after {count} kills, beside none"
            yield Figure(label, killed, calm, at_most=0, ratio=False)


def _faults(run: Folder, calm: Folder, tasks: int) -> tuple[int, int, int]:
    stored = Counter(EPISODES.column(run, "task_id"))
    right = {e.task_id: (e.turns, e.final) for e in EPISODES.read(calm)}
    differ = sum((e.turns, e.final) != right[e.task_id] for e in EPISODES.read(run))
    return tasks - len(stored), stored.total() - len(stored), differ


def measure() -> Iterator[Figure]:
    with connected():
        yield from kills()
