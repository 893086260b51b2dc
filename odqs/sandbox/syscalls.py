"""The system calls that graded code may make, compiled by libseccomp. Any other fails.

The list leaves out sockets, new processes, signals to others, and the changes to files that
Landlock does not cover (modes, owners, times). It also leaves out folders and links, which keeps
the scratch folder flat, and so cheap to measure and sure to be emptied.
"""

import errno
import functools
import os
import socket
import tempfile

_ALLOWED = """
    read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2
    fsync fdatasync ftruncate unlink unlinkat rename renameat getcwd chdir getdents64
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    brk mmap munmap mremap mprotect madvise
    futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer getitimer pause
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    getpid gettid getuid geteuid getgid getegid getrandom getrlimit uname sysinfo
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom recvmsg getsockname getsockopt
"""
_CLONE_THREAD = 0x10000
_SOCKET_TYPE_MASK = 0xF


@functools.cache
def compile_filter() -> bytes:
    # Neither these modules nor libseccomp exist on every platform.
    import fcntl
    import termios

    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *conditions: object) -> None:
        rules.add_rule(seccomp.ALLOW, name, *conditions)

    def equal(index: int, value: int, mask: int = 2**64 - 1) -> object:
        return seccomp.Arg(index, seccomp.MASKED_EQ, mask, value)

    for name in _ALLOWED.split():
        allow(name)
    # Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
    for name, flags in (("open", 1), ("openat", 2)):
        allow(name, equal(flags, 0, os.O_TRUNC))
        allow(name, equal(flags, os.O_WRONLY, os.O_ACCMODE))
        allow(name, equal(flags, os.O_RDWR, os.O_ACCMODE))
    # Threads, but no processes. A filter cannot read clone3's flags; ENOSYS makes libc use clone.
    allow("clone", equal(0, _CLONE_THREAD, _CLONE_THREAD))
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    # Limits can be read but not set, even by root.
    allow("prlimit64", equal(0, 0), equal(2, 0))
    # F_SETOWN, among the other commands, would aim SIGIO at another process.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL):
        allow("fcntl", equal(1, command))
    allow("fcntl", equal(1, fcntl.F_DUPFD_CLOEXEC))
    for command in (termios.FIOCLEX, termios.FIONBIO):
        allow("ioctl", equal(1, command))
    # asyncio needs a pair. Unlike a datagram pair, a stream pair cannot send to an address.
    allow("socketpair", equal(0, socket.AF_UNIX), equal(1, socket.SOCK_STREAM, _SOCKET_TYPE_MASK))

    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
