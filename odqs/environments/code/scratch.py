"""Files in the sandbox. It is sent this file's text, so it imports nothing of ours."""

import contextlib
import io
import os
import runpy
import sys
import traceback


class _Output(io.StringIO):
    """Keeps the start of what is printed."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, text: str) -> int:
        super().write(text[: max(0, self._limit - self.tell())])
        return len(text)

    def close(self) -> None:
        pass


def lay_out(files: dict[str, str]) -> None:
    """Put the files in the current folder, where they can be opened and imported."""
    for name, text in files.items():
        with open(name, "w", encoding="utf-8", newline="") as file:
            file.write(text)
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.getcwd())


def run(files: dict[str, str], path: str, stdin: str, limit: int) -> tuple[str, dict[str, str]]:
    """What the script printed, and the text files that it made or changed."""
    lay_out(files)
    folder, output = os.getcwd(), _Output(limit)
    sys.argv, sys.stdout, sys.stderr = [path], output, output
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin.encode()))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as ended:
        output.write(f"The script exited with: {ended.code}" if ended.code else "")
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != path:
            trace = trace.tb_next
        output.write("".join(traceback.format_exception(error.with_traceback(trace))))
    os.chdir(folder)
    changed = {}
    for name in sorted(os.listdir()):
        with contextlib.suppress(OSError, UnicodeError), open(name, "rb") as file:
            if (text := file.read().decode()) != files.get(name):
                changed[name] = text
    # The folder's name is random, and a result must not depend on it.
    return output.getvalue().replace(f"{folder}/", ""), changed
