"""The process that runs the tests and alone decides the verdict. It runs no model-written code."""

import ast
import builtins
import functools
import importlib
import marshal
import os
import socket
import sys
import types
from binascii import b2a_base64
from json import dumps
from random import seed as _seed

from odqs.sandbox.access import permit
from odqs.sandbox.channel import Channel, ChannelBroken
from odqs.sandbox.errors import PROGRAM_MODULE
from odqs.sandbox.job import Job
from odqs.sandbox.mirror import ProgramModule, mirroring
from odqs.sandbox.peer import Peer
from odqs.sandbox.purity import is_pure
from odqs.sandbox.suite import run_suite

# What the supervisor is told. It must never learn more of a job than this.
STARTED, DONE, REUSABLE, HUNG_UP, REPLACE = b"s", b"d", b"u", b"h", b"r"

_MAX_REASON, _MAX_RESULT = 200, 2_000_000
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
        if job.suite:
            # Here, it is not on the program's clock, and a failure is not the program's.
            importlib.import_module("pytest")
        # Tests that patch may leave a trace in the program's process.
        pure = is_pure(trees) and not (job.replaced or job.repeated)
        # A used process may still hold traces of a solution to the same task.
        if used and not pure:
            program = _fresh_program(supervisor, replacing=program)
        supervisor.send(STARTED)
        tests = types.ModuleType("__main__")
        failure, report = _run_job(job, compiled, tests, program, pure)
        supervisor.send(report)
        # The supervisor knows of passed limits and of crashes, and its word comes first.
        overruling, used = Channel(supervisor).receive()
        runner.send(overruling or _verdict(job, failure, tests))
        if not used:
            program = _fresh_program(supervisor, replacing=program)


def _verdict(job: Job, failure: str | None, tests: types.ModuleType) -> tuple[bool, str]:
    if failure or not job.returns:
        return failure is None, (failure or "passed the tests")[:_MAX_REASON]
    try:
        result = dumps(tests.result)
    except (TypeError, ValueError, RecursionError):  # The program chose it.
        return False, "the program's result is not plain data"
    return (True, result) if len(result) <= _MAX_RESULT else (False, "the program wrote too much")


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
    job: Job, compiled: list[types.CodeType], tests: types.ModuleType, program: Channel, pure: bool
) -> tuple[str | None, bytes]:
    """Return why the job failed, if it did, and the report for the supervisor."""
    try:
        failure = _find_failure(job, compiled, tests, program)
        if pure:
            program.send(None)
            program.receive()
    except ChannelBroken as error:
        if error.args:
            return f"the program {error.args[0]}", DONE
        return "the program stopped answering", HUNG_UP
    return failure, REUSABLE if pure else DONE


def _find_failure(
    job: Job, compiled: list[types.CodeType], tests: types.ModuleType, program: Channel
) -> str | None:
    program.send([b2a_base64(marshal.dumps(compiled)).decode(), job.names])
    peer = Peer(program, permit)
    try:
        load_error, exported, handles = program.receive()
        if load_error is not None:
            return f"the program raised {load_error}"
        if missing := [name for name in job.names if name not in exported]:
            return f"the program does not define {missing[0]}"
        vars(tests).update({name: peer.decode(exported[name]) for name in job.names})
        module, reflection = peer.decode(handles)
    except Exception as error:
        raise ChannelBroken("sent a garbled message") from error
    peer.errors.namespace = vars(tests)
    sys.modules[PROGRAM_MODULE] = ProgramModule(module)
    try:
        with mirroring(job, peer, reflection):
            return _run_tests(job, tests, peer)
    finally:
        # Whatever the tests leave behind must not speak to the next program.
        sys.modules.pop(PROGRAM_MODULE, None)
        peer.broken = ChannelBroken()


def _run_tests(job: Job, tests: types.ModuleType, peer: Peer) -> str | None:
    # Some tests draw their inputs at random, and a verdict must not depend on the draw.
    _seed(0)
    vars(tests).update(__builtins__=dict(vars(builtins)), __file__=_TESTS_FILE)
    failure, folder = None, os.getcwd()
    try:
        if job.suite:
            run_suite(_compile_tests(job.tests), tests)
        else:
            exec(_compile_tests(job.tests), vars(tests))
    except BaseException as error:  # pytest's failures are no Exception.
        failure = _describe_failure(error, job.tests)
    os.chdir(folder)
    if peer.broken:
        raise peer.broken
    return failure or (None if peer.requests else "the tests never call the program")


@functools.lru_cache(maxsize=128)
def _compile_tests(tests: str) -> types.CodeType:
    return compile(tests, _TESTS_FILE, "exec")


def _describe_failure(error: BaseException, tests: str) -> str:
    line, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _TESTS_FILE:
            line = tests.split("\n")[trace.tb_lineno - 1].strip()
        trace = trace.tb_next
    try:
        message = str(error)
    except Exception:  # The program chose its arguments.
        message = ""
    if isinstance(error, AssertionError):
        return f"failed: {message if line.startswith('raise ') or 'assert' not in line else line}"
    return f"{type(error).__name__}: {message[:80]}, in: {line}"
