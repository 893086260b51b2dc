"""The process that runs the tests and alone decides the verdict. It runs no model-written code."""

import ast
import builtins
import functools
import marshal
import random
import socket
import types
from binascii import b2a_base64
from typing import Any

from odqs.sandbox.channel import Channel, ChannelBroken
from odqs.sandbox.job import Job
from odqs.sandbox.peer import Peer
from odqs.sandbox.purity import is_pure

# What the supervisor is told. It must never learn more of a job than this.
STARTED, DONE, REUSABLE, HUNG_UP, REPLACE = b"s", b"d", b"u", b"h", b"r"

_MAX_REASON = 200
_TESTS_FILE = "<tests>"


def serve_jobs(runner: Channel, supervisor: socket.socket) -> None:
    """Answer each job with [passed, reason], where None for `passed` means a fault."""
    program, used = _fresh_program(supervisor), False
    runner.send("ready")
    while True:
        job = Job(*runner.receive())
        try:
            # Compiling here is several times cheaper than in a fresh fork.
            trees = [ast.parse(source, "<program>") for source in job.sources]
            compiled = [compile(source, "<program>", "exec") for source in job.sources]
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            runner.send([False, f"the program does not compile: {error}"[:_MAX_REASON]])
            continue
        pure = is_pure(trees)
        # A used process may still hold traces of a solution to the same task.
        if used and not pure:
            program = _fresh_program(supervisor, replacing=program)
        supervisor.send(STARTED)
        failure, report = _run_job(job, compiled, program, pure)
        supervisor.send(report)
        # The supervisor knows of passed limits and of crashes, and its word comes first.
        overruling, used = Channel(supervisor).receive()
        runner.send(overruling or [failure is None, (failure or "passed the tests")[:_MAX_REASON]])
        if not used:
            program = _fresh_program(supervisor, replacing=program)


def _fresh_program(supervisor: socket.socket, replacing: Channel | None = None) -> Channel:
    if replacing:
        replacing.connection.close()
        supervisor.send(REPLACE)
    _, (descriptor,), _, _ = socket.recv_fds(supervisor, 1, 1)
    program = Channel(socket.socket(fileno=descriptor))
    # It speaks once it is confined. A failure before that cannot be blamed on any program.
    program.receive()
    return program


def _run_job(
    job: Job, compiled: list[types.CodeType], program: Channel, pure: bool
) -> tuple[str | None, bytes]:
    """Return why the job failed, if it did, and the report for the supervisor."""
    try:
        failure = _find_failure(job, compiled, program)
        if pure:
            program.send(None)
            program.receive()
    except ChannelBroken as error:
        if error.args:
            return f"the program {error.args[0]}", DONE
        return "the program stopped answering", HUNG_UP
    return failure, REUSABLE if pure else DONE


def _find_failure(job: Job, compiled: list[types.CodeType], program: Channel) -> str | None:
    program.send([b2a_base64(marshal.dumps(compiled)).decode(), job.names])
    peer = Peer(program, _permit)
    try:
        load_error, exported = program.receive()
        if load_error is not None:
            return f"the program raised {load_error}"
        if missing := [name for name in job.names if name not in exported]:
            return f"the program does not define {missing[0]}"
        namespace = {name: peer.decode(exported[name]) for name in job.names}
    except Exception as error:
        raise ChannelBroken("sent a garbled message") from error
    return _run_tests(job.tests, namespace, peer)


def _run_tests(tests: str, namespace: dict[str, Any], peer: Peer) -> str | None:
    # Some tests draw their inputs at random, and a verdict must not depend on the draw.
    random.seed(0)
    namespace.update(__name__="__main__", __builtins__=dict(vars(builtins)))
    failure = None
    try:
        exec(_compile_tests(tests), namespace)
    except (Exception, SystemExit) as error:
        failure = _describe_failure(error, tests)
    if peer.broken:
        raise peer.broken
    return failure or (None if peer.requests else "the tests never call the program")


@functools.lru_cache(maxsize=256)
def _compile_tests(tests: str) -> types.CodeType:
    return compile(tests, _TESTS_FILE, "exec")


def _describe_failure(error: BaseException, tests: str) -> str:
    line, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _TESTS_FILE:
            line = tests.split("\n")[trace.tb_lineno - 1].strip()
        trace = trace.tb_next
    if isinstance(error, AssertionError):
        return f"failed: {line}"
    return f"{type(error).__name__}: {str(error)[:80]}, in: {line}"


def _permit(operation: str, args: list[Any]) -> None:
    """Let the program use what the tests pass to it, but not reach the tests through it."""
    if operation in ("getattr", "setattr"):
        target, name, *_ = args
        if type(target).__module__ != "__main__" or name.startswith("_"):
            raise AttributeError(name)
