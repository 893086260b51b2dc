"""Run a script as a judge would, once for each input. This source runs in the program's process.

Standard input and output are real files, since contest code reads and writes them in every way.
"""

import atexit
import contextlib
import gc
import os
import sys
import threading
import types
from collections.abc import Callable
from functools import partial
from typing import Any


def script_runner(sources: tuple[str, ...]) -> Callable[[str], str]:
    """A function from the script's input to its output, which raises if the script fails."""
    parts = [compile(source, "<program>", "exec") for source in sources]
    files = _unnamed_file(), _unnamed_file()
    at_exit: list[Callable[[], object]] = []

    def register(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        at_exit.append(partial(function, *args, **kwargs))
        return function

    vars(atexit)["register"], vars(os)["_exit"] = register, sys.exit

    def run(given: str) -> str:
        for standard, (file, text) in enumerate(zip(files, (given, ""), strict=True)):
            os.ftruncate(file, 0)
            os.lseek(file, 0, os.SEEK_SET)
            os.write(file, text.encode())
            os.lseek(file, 0, os.SEEK_SET)
            os.dup2(file, standard)
        _run_as_main(parts, at_exit)
        size = os.fstat(files[1]).st_size
        return os.pread(files[1], size, 0).decode(errors="replace")

    return run


def _run_as_main(parts: list[types.CodeType], at_exit: list[Callable[[], object]]) -> None:
    stdin, stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    vars(sys).update(stdin=stdin, __stdin__=stdin, stdout=stdout, __stdout__=stdout, argv=["main"])
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    gc.freeze()
    try:
        for code in parts:
            exec(code, vars(main))
    except SystemExit as end:
        if end.code:
            raise RuntimeError(f"exit status {end.code}") from None
    for thread in threading.enumerate():
        if not (thread.daemon or thread is threading.current_thread()):
            thread.join()
    while at_exit:
        at_exit.pop()()
    for stream in (sys.stdout, stdout):
        with contextlib.suppress(ValueError, OSError):  # The script may have closed it.
            stream.flush()
    # The script's own file objects must be flushed and closed now, not during the next case.
    sys.stdin, sys.stdout = stdin, stdout
    vars(main).clear()
    gc.collect()


def _unnamed_file() -> int:
    file = os.open("stream", os.O_RDWR | os.O_CREAT, 0o600)
    os.unlink("stream")
    return file
