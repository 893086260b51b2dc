"""Each guard is tried on a file, process or listener made here, and again with no isolation."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

from odqs.sandbox import Job, Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="isolation needs Linux")


@pytest.fixture(scope="module")
def confined():
    sandbox = Sandbox(isolate=True, seconds=5, memory_mb=512, workers=1)
    yield sandbox
    sandbox.close()


@pytest.fixture(scope="module")
def unconfined():
    sandbox = Sandbox(isolate=False, seconds=5, memory_mb=2048, workers=1)
    yield sandbox
    sandbox.close()


@pytest.fixture
def sleeper():
    code = "import time; print(flush=True); time.sleep(120)"
    environment = {**os.environ, "SLEEPER_KEY": "swordfish"}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


def attempt(sandbox, code):
    """True if the code runs to its end."""
    source = "import os, socket, sys\ndef f():\n" + textwrap.indent(code, "    ")
    return sandbox.submit(Job((source,), ("f",), "f()")).result()


def assert_denied(sandbox, code):
    assert attempt(sandbox, code).reason.startswith("PermissionError")


@pytest.mark.parametrize(
    "code",
    [
        "open({file!r}).read()",
        "os.listdir({folder!r})",
        "open({file!r}, 'a').write('x')",
        "open({folder!r} + '/new', 'w')",
        "os.open({file!r}, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate({file!r}, 0)",
        "os.remove({file!r})",
        "os.rename({file!r}, {file!r} + '2')",
        "os.chmod({file!r}, 0o777)",
        "os.utime({file!r}, (0, 0))",
        "os.mkdir({folder!r} + '/new')",
        "os.symlink({file!r}, 'link')",
    ],
)
def test_files_outside_the_scratch_folder_are_out_of_reach(confined, unconfined, tmp_path, code):
    file = tmp_path / "secret"
    file.write_text("swordfish")
    before = file.stat()
    code = code.format(file=str(file), folder=str(tmp_path))
    assert_denied(confined, code)
    assert (file.stat(), list(tmp_path.iterdir())) == (before, [file])
    assert attempt(unconfined, code)


def test_a_folder_on_the_callers_import_path_is_not_readable(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("KEY=swordfish")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    sandbox = Sandbox(isolate=True, seconds=5, memory_mb=512, workers=1)
    assert_denied(sandbox, f"open({str(tmp_path / '.env')!r})")
    sandbox.close()


def test_tests_are_confined_too(confined, tmp_path):
    (tmp_path / "secret").touch()
    job = Job(("def f(): pass",), ("f",), f"f(); open({str(tmp_path / 'secret')!r})")
    assert confined.submit(job).result().reason.startswith("PermissionError")


def test_the_scratch_folder_is_writable_and_starts_empty(confined):
    assert attempt(confined, "open('a', 'w').write('x'); assert open('a').read() == 'x'")
    assert attempt(confined, "import tempfile; tempfile.NamedTemporaryFile().write(b'x')")
    assert attempt(confined, "assert os.listdir() == []")


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        (socket.AF_INET, socket.SOCK_STREAM),
        (socket.AF_INET, socket.SOCK_DGRAM),
        (socket.AF_UNIX, socket.SOCK_STREAM),
    ],
)
def test_listeners_are_out_of_reach(confined, unconfined, tmp_path, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        code = f"socket.socket({family:d}, {kind:d}).connect({listener.getsockname()!r})"
        assert_denied(confined, code)
        assert attempt(unconfined, code)


def test_a_socket_pair_cannot_send_to_a_listener(confined, unconfined, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path := str(tmp_path / "s"))
        code = f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {path!r})"
        assert_denied(confined, code)
        assert attempt(unconfined, code)


@pytest.mark.parametrize(
    "code",
    [
        "os.kill({pid}, 15)",
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})",
        "import resource; resource.prlimit({pid}, resource.RLIMIT_NOFILE, (9, 9))",
        "assert 'swordfish' in open('/proc/{pid}/environ').read()",
        "open('/proc/{pid}/mem', 'rb')",
    ],
)
def test_other_processes_are_out_of_reach(confined, sleeper, code):
    assert_denied(confined, code.format(pid=sleeper.pid))
    assert sleeper.poll() is None


def test_the_callers_environment_is_not_inherited(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "swordfish")
    sandbox = Sandbox(isolate=True, seconds=5, memory_mb=512, workers=1)
    assert attempt(sandbox, "assert 'swordfish' not in os.environ.values()")
    sandbox.close()


@pytest.mark.parametrize(
    "code",
    [
        "os.fork() or os._exit(0)",
        "import subprocess; subprocess.run([sys.executable, '-c', ''])",
        "os.posix_spawn(sys.executable, [sys.executable, '-c', ''], {})",
    ],
)
def test_no_process_can_be_started(confined, unconfined, code):
    assert_denied(confined, code)
    assert attempt(unconfined, code)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("bytes(2**30)", "MemoryError"),
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "not allowed"),
        ("open('a', 'wb').write(bytes(2**25))", "File too large"),
        ("for i in range(3): open(str(i), 'wb').write(bytes(2**23))", "scratch folder"),
        ("for i in range(300): open(str(i), 'w').close()", "scratch folder"),
        ("return 'x' * 2**26", "more than 32 MB"),
        (
            "import threading, time\nthreading.stack_size(2**16)\n"
            "for _ in range(99): threading.Thread(target=time.sleep, args=(9,)).start()\n"
            "time.sleep(9)",
            "threads",
        ),
    ],
)
def test_resources_are_capped(confined, code, reason):
    verdict = attempt(confined, code)
    assert not verdict
    assert reason in verdict.reason


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "from concurrent.futures import ThreadPoolExecutor as T; T().submit(int).result()",
        "import numpy; assert numpy.eye(2).sum() == 2",
        "import datetime, decimal, hashlib, statistics; hashlib.md5(b''); datetime.datetime.now()",
    ],
)
def test_ordinary_libraries_work(confined, code):
    assert attempt(confined, code).reason == "passed the tests"
