"""How a job grows with its tasks and its replicas, on the simulated engine."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.simulated import simulated_recipe, write_tasks
from benchmarks.table import Figure, show
from odqs.recipe.parsing import overridden
from odqs_pipelines import generate, status
from odqs_workers.cluster import connected

# Runs the command, and prints its own peak memory last. `ru_maxrss` would start at its parent's.
_MEASURED = """
import atexit, pathlib, re
from odqs_pipelines.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(int(re.search("VmHWM:(.*)kB", status.read_text())[1]) / 1024))
main()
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


def tasks(few: int = 10_000, many: int = 100_000) -> Iterator[Figure]:
    def at(count: int) -> tuple[float, float, float, float]:
        with tempfile.TemporaryDirectory() as folder:
            recipe = _recipe(folder, count, {"dialogue.turns": 1, "ask.candidates": 2})
            seconds, megabytes = _odqs("run", recipe, "--out", out := Path(folder, "run"))
            exporting, its_megabytes = _odqs("export", out)
            assert status(out).done == count
        return 1000 * seconds / count, megabytes, 1000 * exporting / count, its_megabytes

    names = [
        "Milliseconds a task",
        "Driver's peak MB",
        "Export's milliseconds a task",
        "Export's peak MB",
    ]
    for name, small, large, limit in zip(names, at(few), at(many), [1.2, 1.5] * 2, strict=True):
        yield Figure(f"{name}: {many:,} tasks beside {few:,}", large, small, at_most=limit)


def replicas() -> Iterator[Figure]:
    """Each replica serves 4 requests at once in 0.1 s, and gets 48 tasks."""

    def requests_a_second(count: int) -> float:
        role = {"model": "both", "replicas": count, "concurrency": 4}
        keys = {"student": role, "teacher": role, "dialogue.turns": 1}
        with tempfile.TemporaryDirectory() as folder:
            job = generate(_recipe(folder, 48 * count, keys, latency=0.1), out=Path(folder, "run"))
        return sum(usage.requests for usage in job.usage.values()) / job.seconds

    with connected():
        one = requests_a_second(1)
        for count in (2, 4, 8):
            name = f"Requests a second: {count} replicas beside {count} × one"
            yield Figure(name, requests_a_second(count), count * one, at_least=0.9)


def cpu() -> Iterator[Figure]:
    """Each process's CPU time for a turn of five candidates, in the middle of a job."""

    def microseconds(method: str) -> Counter[str]:
        with tempfile.TemporaryDirectory() as folder:
            recipe, out = (
                _recipe(folder, 5000, {"score.method": method, "cluster.episodes": 32}),
                Path(folder, "run"),
            )
            command = [
                sys.executable,
                "-m",
                "odqs_pipelines",
                "run",
                str(recipe),
                "--out",
                str(out),
            ]
            job = psutil.Popen(command, stderr=subprocess.DEVNULL)

            def reading(episodes: int) -> tuple[int, Counter[str]]:
                done = 0
                while done < episodes and job.poll() is None:
                    time.sleep(0.02)
                    with suppress(FileNotFoundError):
                        done = json.loads((out / "progress.json").read_text())["done"]
                used: Counter[str] = Counter()
                for process in (job, *job.children(recursive=True)):
                    title = "ray::driver" if process is job else "".join(process.cmdline()[:1])
                    name = title[5:].partition(".")[0].lower() if title[:5] == "ray::" else "idle"
                    used[name] += round(1e6 * sum(process.cpu_times()[:2]))
                return done, used

            (first, before), (last, after) = reading(32), reading(288)
            job.terminate()
            job.wait()
        return Counter(
            {name: used // (5 * (last - first)) for name, used in (after - before).items()}
        )

    exact, adaptive = microseconds("exact"), microseconds("adaptive")
    for name in ("driver", "rollout", "scorer", "student", "teacher", "idle"):
        label = "Ray's own processes" if name == "idle" else name
        yield Figure(
            f"CPU ms a turn, {label}: exact beside adaptive",
            exact[name] / 1e3,
            adaptive[name] / 1e3,
        )


def measure() -> Iterator[Figure]:
    yield from replicas()
    yield from cpu()
    yield from tasks()


if __name__ == "__main__":
    show(measure())
