"""Restrict a forked child's resources, files and system calls before it runs any code."""

import contextlib
import ctypes
import os
import resource
import signal
import sys

from odqs.sandbox.job import Settings

MAX_SCRATCH_BYTES = 16 * 2**20
_MAX_OPEN_FILES = 64
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo")
_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 1, 22, 2
_INSTRUCTION_BYTES = 8


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Confinement:
    """A child's restrictions. The supervisor builds them once, so that entering them is cheap."""

    def __init__(self, settings: Settings) -> None:
        self._supervisor = os.getpid()
        self._limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_FSIZE: MAX_SCRATCH_BYTES,
            resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
        }
        if sys.platform == "linux":
            self._limits[resource.RLIMIT_AS] = settings.memory_mb * 2**20
            self._libc_prctl = ctypes.CDLL(None, use_errno=True).prctl
            self._libc_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)
        self._filter = None
        if settings.syscall_filter is not None:
            program = bytes.fromhex(settings.syscall_filter)
            self._filter = _FilterProgram(len(program) // _INSTRUCTION_BYTES, program)
            self._prepare_files(settings)

    def enter(self, *keep: int) -> None:
        """Confine this process for good, and close all its descriptors but `keep`."""
        os.setpgid(0, 0)
        if sys.platform == "linux":
            self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0)
        if os.getppid() != self._supervisor:
            raise ProcessLookupError("the supervisor has died")
        for limit, value in self._limits.items():
            # The only way to fail is a hard limit that is lower already.
            with contextlib.suppress(ValueError):
                resource.setrlimit(limit, (value, value))
        if self._filter:
            self._files.apply()
            self._prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(self._filter))
        # The supervisor was started with no descriptors but its own, so all are low.
        first = 3
        for descriptor in (*sorted(keep), _MAX_OPEN_FILES):
            os.closerange(first, descriptor)
            first = descriptor + 1
        # Standard output is /dev/null. Until now, errors went to the runner.
        os.dup2(1, 2)

    def _prepare_files(self, settings: Settings) -> None:
        from landlock import FSAccess, Ruleset

        self._files = Ruleset()
        read = FSAccess.READ_FILE | FSAccess.READ_DIR
        write = FSAccess.READ_FILE | FSAccess.WRITE_FILE
        write |= FSAccess.TRUNCATE & FSAccess.all()
        python = (os.path.join(sys.base_prefix, "lib"), *sys.path)
        self._files.allow(*filter(os.path.isdir, (*_LIBRARIES, *python)), rules=read)
        singles = ("/etc/ld.so.cache", "/dev/urandom", *settings.files)
        self._files.allow(*filter(os.path.exists, singles), rules=FSAccess.READ_FILE)
        self._files.allow(os.devnull, rules=write)
        self._files.allow(
            settings.scratch, rules=read | write | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE
        )

    def _prctl(self, option: int, first: int, second: int) -> None:
        if self._libc_prctl(option, first, second, 0, 0):
            raise OSError(ctypes.get_errno(), f"prctl({option}) was refused")
