"""A real cluster of three nodes on loopback, with token authentication and output on S3."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import pytest

from odqs.storage.folder import Folder
from odqs_pipelines import status
from tests.jobs import (
    ODQS,
    ROOT,
    each_once,
    finished,
    kill_tree,
    odqs,
    recipe_file,
    started,
    stored_ids,
    titled,
    until,
)

pytestmark = pytest.mark.ray

RAY = Path(sys.executable).with_name("ray")
OWN_ENVIRONMENT = """
from odqs.environments.math import MathEnvironment

class Mine(MathEnvironment):
    async def defect(self, task):
        return "mine_to_skip" if task.id == "t0" else None
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster(ExitStack):
    def __init__(self):
        super().__init__()
        self._hosts = itertools.count(2)
        # Short, since Ray puts Unix sockets under it.
        self.home = Path(
            self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        )
        # Without this file, Ray's head asks cloud metadata servers where it is running.
        (self.home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
        self.environment = os.environ | {
            "HOME": str(self.home),
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "workers", ROOT / "pipelines"])),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        port, dashboard = free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.2:{port}", f"http://127.0.0.1:{dashboard}"
        head = ["--head", f"--port={port}", f"--dashboard-port={dashboard}"]
        self._node(*head, f"--temp-dir={self.home}", f"--ray-client-server-port={free_port()}")

    def add_worker(self, metrics_port):
        resources = json.dumps({"teaching": 1})
        joining = [f"--address={self.address}", f"--metrics-export-port={metrics_port}"]
        return self._node(*joining, f"--resources={resources}")

    def get(self, url):
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        with (
            suppress(OSError),
            urllib.request.urlopen(urllib.request.Request(url, headers=token)) as page,
        ):
            return page.read().decode()
        return ""

    def _node(self, *options):
        log = self.home / f"node-{secrets.token_hex(4)}.log"
        # Ray would swap 127.0.0.1 for the machine's own address.
        host = f"--node-ip-address=127.0.0.{next(self._hosts)}"
        small = ["--num-cpus=1", "--object-store-memory=100000000"]
        ports = [
            f"--dashboard-agent-listen-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        node = self.enter_context(
            started(
                *(RAY, "start", "--block", host, *small, *ports, *options),
                env=self.environment | {"PYTHONUNBUFFERED": "1"},
                stdout=self.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
        )
        until(lambda: "block forever" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node


@pytest.mark.timeout(600)
def test_submitted_job_waits_for_nodes_and_outlives_one(tmp_path, s3):
    (tmp_path / "mine.py").write_text(OWN_ENVIRONMENT)
    keys = {
        "tasks.kind": "mine:Mine",
        "tasks.source": f"{s3}/tasks.jsonl",
        "teacher.replicas": 2,
        "teacher.resources": {"teaching": 1},
        "cluster.episodes": 4,
        "cluster.scorers": 1,
    }
    recipe, out, log = (
        recipe_file(tmp_path, keys, tasks=24, latency=0.2),
        f"{s3}/run",
        tmp_path / "log",
    )
    fsspec.filesystem("s3").put_file(tmp_path / "tasks.jsonl", f"{s3}/tasks.jsonl")

    with Cluster() as cluster, log.open("w") as file:
        options = {"env": cluster.environment | {"PYTHONUNBUFFERED": "1"}}
        impatient = ["--address", cluster.address, "--set", "cluster.wait_seconds=1"]
        refused = odqs("run", recipe, "--out", tmp_path / "none", *impatient, **options)
        assert refused.returncode == 1
        assert "teacher needs 1 teaching" in refused.stderr.splitlines()[-1]

        submit = [RAY, "job", "submit", f"--address={cluster.dashboard}", "--"]
        command = [*submit, *ODQS, "run", recipe, "--out", out]
        with started(*command, stdout=file, stderr=subprocess.STDOUT, **options) as job:
            until(lambda: "Waiting up to" in log.read_text() or job.poll() is not None)
            metrics = free_port()
            doomed, _ = cluster.add_worker(free_port()), cluster.add_worker(metrics)
            until(lambda: finished(out) or job.poll() is not None)

            assert titled("ray::Teacher", under=doomed), log.read_text()
            actors = cluster.get(f"{cluster.dashboard}/api/v0/actors")
            assert all(
                f'"{role}-0-' in actors for role in ("student", "teacher", "scorer", "rollout")
            )
            kill_tree(doomed)
            assert status(out).state == "running"
            until(lambda: "ray_odqs_requests_total" in cluster.get(f"http://127.0.0.4:{metrics}"))
            assert job.wait(300) == 0, log.read_text()

    assert "died" in log.read_text()
    assert stored_ids(out) == each_once(24)
    summary = json.loads(Folder(out).read("summary.json"))
    assert (summary["complete"], summary["why_skipped"]) == (True, {"mine_to_skip": 1})
    assert Folder(out).names("dpo", ".parquet")
