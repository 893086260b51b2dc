"""Files in the sandbox. It is sent this file's text, so it imports nothing of ours."""

import contextlib
import os
import sys
import threading
import traceback
import types


def lay_out(files: dict[str, str]) -> None:
    """Put the files in the current folder, where they can be opened and imported."""
    for name, text in files.items():
        with open(name, "w", encoding="utf-8", newline="") as file:
            file.write(text)
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.getcwd())


def run(files: dict[str, str], path: str, stdin: str, limit: int) -> tuple[str, dict[str, str]]:
    """What the script printed, and the text files that it made or changed."""
    folder, ending, printed = os.getcwd(), "", _redirect(1, "")
    _redirect(0, stdin)
    lay_out(files)
    output = open(1, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115
    given = open(0, closefd=False)  # noqa: SIM115
    vars(sys).update(argv=[path], stdin=given, stdout=output, stderr=output)
    vars(sys).update(__stdin__=given, __stdout__=output)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    try:
        exec(compile(files[path].encode(), path, "exec"), vars(main))
    except SystemExit as ended:
        ending = f"The script exited with: {ended.code}" if ended.code else ""
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != path:
            trace = trace.tb_next
        ending = "".join(traceback.format_exception(error.with_traceback(trace)))
    for thread in threading.enumerate():
        if not (thread.daemon or thread is threading.current_thread()):
            thread.join()
    for stream in (output, sys.stdout):
        with contextlib.suppress(Exception):  # The script may have closed or replaced it.
            stream.flush()
    vars(main).clear()  # This flushes the files that it left open.
    os.chdir(folder)
    changed = {}
    for name in sorted(os.listdir()):
        with contextlib.suppress(OSError, UnicodeError), open(name, "rb") as file:
            if (text := file.read().decode()) != files.get(name):
                changed[name] = text
    # The folder's name is random, and a result must not depend on it.
    said = os.pread(printed, 2**20, 0).decode(errors="replace") + ending
    return said.replace(f"{folder}/", "")[:limit], changed


def _redirect(standard: int, text: str) -> int:
    """Make a standard stream a real file, as in grading: scripts use them in every way."""
    file = os.open("stream", os.O_RDWR | os.O_CREAT, 0o600)
    os.unlink("stream")
    os.pwrite(file, text.encode(), 0)
    os.dup2(file, standard)
    return file
