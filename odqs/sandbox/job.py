"""What the sandbox is asked to run, and under which limits."""

from typing import NamedTuple


class Job(NamedTuple):
    """`sources` run in order as one module. `tests` get its `names`, and pass by not raising.

    The tests may also import the module as `solution`. With `suite`, pytest then runs the tests
    that they define. What they put in place of a dotted name in `replaced` holds for the program
    too, and their calls of a function in `repeated` are made on both sides.

    With `returns`, the reason for a pass is the JSON of what the tests left in `result`.

    Both may read `files`, and so may later jobs of the same sandbox.
    """

    sources: tuple[str, ...]
    names: tuple[str, ...]
    tests: str
    files: tuple[str, ...] = ()
    suite: bool = False
    replaced: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    returns: bool = False


class Settings(NamedTuple):
    """A sandbox's limits. `syscall_filter` is seccomp code in hex, or None for no isolation."""

    seconds: float
    memory_mb: int
    syscall_filter: str | None
    packages: list[str]
    scratch: str
    files: tuple[str, ...] = ()


# The supervisor's exit status when it is the tests, not the program, that never finish.
TESTS_STUCK = 75
