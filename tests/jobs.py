"""Whole jobs, in this process or in their own, on the simulated engine."""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import yaml

from benchmarks.simulated import simulated_recipe, write_tasks
from odqs.recipe.parsing import overridden
from odqs.storage.folder import Folder
from odqs.storage.run import read_status

ROOT = Path(__file__).parents[1]
ODQS = [sys.executable, "-m", "odqs_pipelines"]
SMALL = {"dialogue.turns": 2, "ask.candidates": 3, "select": None}


def recipe_file(folder, overrides=None, *, tasks=12, **world):
    keys = simulated_recipe(write_tasks(folder / "tasks.jsonl", tasks), **world)
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump(overridden(keys, SMALL | (overrides or {}))))
    return path


def on_api(url, *roles, **keys):
    role = {"engine": "openai", "base_url": url, "engine_args": {}, **keys}
    return {f"{name}.{key}": value for name in roles for key, value in role.items()}


def odqs(*args, timeout=300, **options):
    command = [*ODQS, *map(str, args)]
    options = {"cwd": ROOT, "capture_output": True, "text": True} | options
    return subprocess.run(command, timeout=timeout, check=False, **options)


@contextmanager
def started(*command, **options):
    """A process in a group of its own. It and its descendants are killed at the end."""
    options = {"cwd": ROOT, "start_new_session": True} | options
    process = psutil.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def alive(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


def titled(title, under=None):
    """The descendants, of this process by default, whose command line matches `title`."""
    found = []
    for process in (under or psutil.Process(os.getpid())).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * bool(re.match(title, " ".join(process.cmdline())))
    return found


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def finished(out):
    status = read_status(Folder(out))
    return status.done + status.skipped


def stored_ids(out):
    """Straight from the files, so that a task which is there twice shows."""
    folder, ids = Folder(out), Counter()
    for name in folder.names("episodes", ".parquet"):
        with folder.open(name) as file:
            shard = pq.ParquetFile(file, pre_buffer=False)
            ids.update(shard.read(["task_id"], use_threads=False)["task_id"].to_pylist())
    return ids


def each_once(count):
    return Counter(f"t{n}" for n in range(count))
