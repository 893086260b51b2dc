import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from odqs.sandbox import Job, Sandbox, SandboxFault

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")

NOBODY = 65534
SIMPLE = Job(("def f(): return 1",), ("f",), "assert f() == 1")
# Says that it has begun, then waits to be told to end.
WAITER = """
import os, time
def f():
    open('begun', 'w').close()
    while not os.path.exists('end'): time.sleep(0.01)
"""


@pytest.fixture
def scratch_root(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.fixture
def start(scratch_root):
    started = []

    def start(seconds=30):
        started.append(Sandbox(isolate=True, seconds=seconds, memory_mb=512, workers=1))
        return started[-1]

    yield start
    for sandbox in started:
        sandbox.close()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def processes_once_begun(root, parent=None):
    """Watchdog, supervisor, tester and program, of the sandbox whose scratch is under `root`."""
    eventually(lambda: list(root.glob("*/begun")))
    (watchdog,) = [
        p for p in psutil.Process(parent).children() if str(root) in " ".join(cmdline(p))
    ]
    (supervisor,) = watchdog.children()
    return (
        watchdog,
        supervisor,
        *sorted(supervisor.children(), key=lambda p: (p.create_time(), p.pid)),
    )


def cmdline(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def all_gone(processes):
    return not any(cmdline(process) for process in processes)


@pytest.mark.parametrize(
    ("body", "tests"),
    [
        ("while True: pass", "f()"),
        ("import time; time.sleep(999)", "f()"),
        ("import threading; t = threading.Thread(target=spin); t.start(); t.join()", "f()"),
        ("return 1", "while f(): pass"),
        ("return range(10**15)", "sum(f())"),
    ],
)
def test_endless_jobs_fail_and_the_next_job_runs(start, body, tests):
    sandbox = start(seconds=0.2)
    source = f"def spin():\n    while True: pass\ndef f():\n    {body}"
    verdict = sandbox.submit(Job((source,), ("f",), tests)).result()
    assert (verdict.holds, verdict.reason) == (False, "the program ran for more than 0.2 s")
    assert sandbox.submit(SIMPLE).result()


def test_waiting_for_a_core_is_not_charged(start):
    """With a fifth of a core, the job needs about twice its limit in wall-clock time."""
    cores = os.sched_getaffinity(0)
    source = "import time\ndef f():\n    while time.process_time() < 0.3: pass"
    os.sched_setaffinity(0, {min(cores)})
    # In sessions of their own, as the sandbox is, since Linux may share a core out by session.
    spin = [sys.executable, "-S", "-c", "while True: pass"]
    hogs = [subprocess.Popen(spin, start_new_session=True) for _ in range(4)]
    try:
        assert start(seconds=0.7).submit(Job((source,), ("f",), "f()")).result()
    finally:
        os.sched_setaffinity(0, cores)
        for hog in hogs:
            hog.kill()
            hog.wait()


@pytest.mark.parametrize("victim", range(4), ids=["watchdog", "supervisor", "tester", "program"])
def test_a_killed_process_is_a_fault_and_is_not_remembered(start, scratch_root, victim):
    sandbox, job = start(), Job((WAITER,), ("f",), "f()")
    first = sandbox.submit(job)
    processes_once_begun(scratch_root)[victim].kill()
    with pytest.raises(SandboxFault):
        first.result()
    assert not list(scratch_root.glob("*/begun"))
    second = sandbox.submit(job)
    (begun,) = eventually(lambda: list(scratch_root.glob("*/begun")))
    begun.with_name("end").touch()
    assert second.result()


def test_closing_stops_a_running_job_and_leaves_nothing(start, scratch_root):
    sandbox = start()
    running, waiting = sandbox.submit(Job((WAITER,), ("f",), "f()")), sandbox.submit(SIMPLE)
    processes = processes_once_begun(scratch_root)
    sandbox.close()
    assert isinstance(running.exception(), SandboxFault)
    assert isinstance(waiting.exception(), SandboxFault)
    assert all_gone(processes)
    assert not list(scratch_root.iterdir())


@pytest.mark.parametrize("watchdog_too", [False, True])
def test_nothing_outlives_a_killed_caller(tmp_path, watchdog_too):
    caller = (
        "from odqs.sandbox import Job, Sandbox\n"
        "sandbox = Sandbox(isolate=True, seconds=99, memory_mb=512, workers=1)\n"
        f"sandbox.submit(Job(({WAITER!r},), ('f',), 'f()')).result()"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", caller], env=environment) as process:
        try:
            processes = processes_once_begun(tmp_path, process.pid)
            if watchdog_too:
                processes[0].send_signal(signal.SIGKILL)
        finally:
            process.kill()
    eventually(lambda: all_gone(processes))
    assert not list(tmp_path.iterdir())


def test_an_unprivileged_user_is_confined_too():
    if os.getuid():
        pytest.skip("every other test is already running unprivileged")
    root = Path(__file__).parents[2]
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
    packages = [path for path in sys.path if path.endswith("-packages")]
    options["env"] = {"PYTHONPATH": os.pathsep.join([str(root), *packages])}
    for python in (sys.executable, shutil.which("python3", path=os.defpath)):
        if python and can_run([python, "-c", "import odqs.sandbox, landlock"], options):
            break
    else:
        pytest.skip("no interpreter here can load the project as an unprivileged user")
    caller = """
import tempfile
from odqs.sandbox import Job, Sandbox
sandbox = Sandbox(isolate=True, seconds=9, memory_mb=512, workers=1)
with tempfile.NamedTemporaryFile() as own:
    for path in ("scratch", own.name):
        job = Job((f"def f(): open({path!r}, 'w').close()",), ("f",), "f()")
        print(sandbox.submit(job).result().reason.split(":")[0])
sandbox.close()
"""
    output = subprocess.check_output([python, "-c", caller], text=True, **options)
    assert output.splitlines() == ["passed the tests", "PermissionError"]


def can_run(command, options):
    try:
        return not subprocess.run(command, capture_output=True, **options).returncode
    except PermissionError:
        return False


def test_a_kernel_without_landlock_is_a_refusal(tmp_path):
    caller = """
import errno, pyseccomp
from odqs.sandbox import Job, Sandbox
kernel = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
kernel.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
kernel.load()
Sandbox(isolate=True, seconds=1, memory_mb=256).check(Job(("f = int",), ("f",), "f()"))
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    ended = subprocess.run(
        [sys.executable, "-c", caller], env=environment, capture_output=True, text=True
    )
    message = ended.stderr.splitlines()[-1]
    assert message.startswith("odqs.core.errors.OdqsError")
    assert "landlock_create_ruleset" in message
    assert "gVisor" in message
    assert "tasks.options.sandbox: false" in message
    assert not list(tmp_path.iterdir())
