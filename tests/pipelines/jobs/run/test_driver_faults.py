"""The driver is stopped or killed, and the same command finishes the run."""

import errno
import json
import os
import signal
import sys

import fsspec
import pyarrow.parquet as pq
import pytest

from odqs import OdqsError
from odqs_pipelines import generate, status
from odqs_pipelines.jobs.run import recorder
from tests.exported import command
from tests.jobs import (
    ODQS,
    alive,
    each_once,
    finished,
    recipe_file,
    started,
    stored_ids,
    until,
)

TASKS = 20
# Slow enough to be stopped in mid-run. The rerun has the default number of episodes in flight.
ONE_BY_ONE = ("--set", "cluster.episodes=1")


def resume(recipe, out):
    summary = generate(recipe, out=out)
    assert stored_ids(out) == each_once(TASKS)
    assert summary.pairs == pq.read_table(out / "dpo").num_rows
    assert not list(out.rglob("*.draft"))


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.ray
def test_signal_keeps_all_that_had_finished(tmp_path, sent, code, without_ray):
    recipe, out = recipe_file(tmp_path, tasks=TASKS, latency=0.1), tmp_path / "out"
    with started(*ODQS, "run", recipe, "--out", out, *ONE_BY_ONE) as job:
        before = until(lambda: finished(out))
        processes = job.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        os.killpg(job.pid, sent) if sent == signal.SIGINT else job.send_signal(sent)
        # `ray job stop` kills 3 s after its SIGTERM, so the save may not wait for Ray to end.
        until(lambda: status(out).state == "interrupted", seconds=3 if code == 143 else 60)
        assert job.wait(60) == code
        until(lambda: not alive(processes), seconds=30)
    assert before <= stored_ids(out).total() < TASKS
    resume(recipe, out)


@pytest.mark.ray
def test_sigkill_keeps_what_was_saved_and_leaves_no_process(tmp_path, capsys, embedded_ray):
    recipe, out = recipe_file(tmp_path, tasks=TASKS, latency=0.1), tmp_path / "out"
    with started(*ODQS, "run", recipe, "--out", out, *ONE_BY_ONE) as job:
        until(lambda: finished(out))
        running = json.loads(command(capsys, "status", out, "--json")[1])
        assert running["state"] == "running"
        assert running["seconds_left"] > 0
        saved = until(lambda: stored_ids(out))
        processes = job.children(recursive=True)
        job.kill()
        until(lambda: not alive(processes), seconds=30)
    assert saved <= stored_ids(out) < each_once(TASKS)
    resume(recipe, out)


DIES_WRITING = """
import os, sys
from odqs.storage.folder import Folder
from odqs_pipelines.cli import main
from tests.in_process import in_process
where, write = sys.argv.pop(1), Folder.write

def fatal_write(self, name, content):
    if name.startswith(where):
        os.fsync = lambda fd: (os.ftruncate(fd, 100), os.kill(os.getpid(), 9))
    write(self, name, content)

Folder.write = fatal_write
with in_process():
    main()
"""


@pytest.mark.parametrize("where", ["episodes/", "kto/"])
def test_sigkill_in_the_middle_of_a_write_leaves_no_half_file(tmp_path, where, without_ray):
    recipe, out = recipe_file(tmp_path, tasks=TASKS), tmp_path / "out"
    with started(sys.executable, "-c", DIES_WRITING, where, "run", recipe, "--out", out) as job:
        assert job.wait(180) == -signal.SIGKILL
    assert list(out.rglob("*.draft"))
    assert not list((out / where).glob("*.parquet"))
    resume(recipe, out)


def test_full_disk_stops_the_run_with_the_cause(tmp_path, monkeypatch, without_ray):
    recipe, out = recipe_file(tmp_path, tasks=TASKS, latency=0.05), tmp_path / "out"
    generate(recipe, out=out, overrides={"tasks.limit": 5})
    room, fsync = iter(range(3)), os.fsync

    def fills_up(fd):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        with pytest.raises(OdqsError, match="No space left on device"):
            generate(recipe, out=out, overrides={"cluster.episodes": 1})
    assert stored_ids(out) == each_once(5)
    resume(recipe, out)


def test_store_that_fails_for_a_while_is_waited_out(tmp_path, s3, monkeypatch, caplog, without_ray):
    monkeypatch.setattr(recorder, "SAVE_SECONDS", 0.4)
    store = fsspec.get_filesystem_class("s3")
    failures, move = iter(range(2)), store.mv

    def flaky(self, source, target):
        if "/episodes/" in target and next(failures, None) is not None:
            raise ConnectionError("the store is away")
        move(self, source, target)

    monkeypatch.setattr(store, "mv", flaky)
    recipe = recipe_file(tmp_path, {"cluster.episodes": 1}, tasks=5, latency=0.05)
    assert generate(recipe, out=f"{s3}/run").complete
    assert stored_ids(f"{s3}/run") == each_once(5)
    assert caplog.text.count("the store is away") == 2
