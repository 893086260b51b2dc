"""The Ray that a job starts for itself."""

import ipaddress
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray

from odqs.recipe import Role
from odqs_workers.actors import EngineActor
from odqs_workers.engines import Setup
from odqs_workers.engines.hardware import claim_cpus
from tests.jobs import titled, until

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("embedded_ray")]

SETUP = Setup("student", Role(model="m"), 1)


def listening(process):
    with suppress(psutil.NoSuchProcess):
        sockets = process.net_connections("tcp")
        return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}
    return set()


def logs():
    here = ray.get_runtime_context()
    return Path(here.get_temp_dir(), here.get_session_name(), "logs")


def test_every_process_listens_on_loopback_only():
    # A task's worker stays, and by then Ray's agents have begun to start.
    worker = psutil.Process(ray.get(ray.remote(lambda: os.getpid()).remote()))
    (node,) = ray.nodes()
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def sockets():
        return {socket for process in processes for socket in listening(process)}

    # The agent's HTTP, gRPC and metrics servers are the last to open. The first has a fixed
    # port, which another Ray on this machine may hold.
    (agent,) = until(lambda: titled("ray::DashboardAgent"))
    until(lambda: len({socket.port for socket in listening(agent)} - {52365}) >= 2)
    until(lambda: "http_server_agent" in (logs() / "dashboard_agent.log").read_text())
    assert listening(worker)
    assert node["NodeManagerPort"] in {socket.port for socket in sockets()}
    hosts = {socket.ip.removeprefix("::ffff:") for socket in sockets()}
    assert [host for host in hosts if not ipaddress.ip_address(host).is_loopback] == []


def test_process_that_queries_cloud_metadata_never_starts():
    assert (logs() / "raylet.out").exists()
    assert not (logs() / "dashboard.log").exists()
    assert not titled(r".*dashboard/dashboard\.py")


def test_model_gets_the_cpus_of_its_node():
    claimed = ray.get(ray.remote(max_calls=1)(claim_cpus).remote(SETUP))
    assert claimed == ray.cluster_resources()["CPU"]


def test_engine_that_cannot_load_is_reported_with_what_it_logged():
    class Failing:
        def __init__(self, setup):
            os.system("echo 'MemoryError: no room' >&2")
            raise RuntimeError("initialization failed")

    actor = ray.remote(num_cpus=0)(EngineActor).remote("student-0")
    with pytest.raises(Exception, match=r"initialization failed\nMemoryError: no room"):
        ray.get(actor.start.remote(SETUP, Failing, None))


def test_uv_run_does_not_make_ray_build_environments():
    # Ray has no public way to ask this.
    code = (
        "import odqs_pipelines.cli, odqs_workers.cluster, ray._private.ray_constants as c\n"
        "assert not c.RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    )
    env = {name: value for name, value in os.environ.items() if "UV_RUN" not in name}
    assert subprocess.run([sys.executable, "-c", code], env=env, check=False).returncode == 0
