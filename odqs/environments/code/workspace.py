"""A small, flat folder of text files that a student can list, read, write and run.

It lives in a branch's state, and is on disk only in the sandbox, while a script runs.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from odqs.core.tools import MAX_RESULT_CHARACTERS, BadCall, Tool, ToolState
from odqs.environments.code import scripts
from odqs.sandbox import Job, Sandbox, source_of
from odqs.tasks import Column, RowError, Task, unpacked

FILES = Column("files", required=False)
MAX_FILES, MAX_CHARACTERS = 50, 200_000
_NAME = re.compile(r"(?!\.+$)[\w.-]{1,60}", re.ASCII)
_FORM = 'Write it as {"name.py": "its text"}, or as a list of {"path": ..., "content": ...}'


def read_files(row: Mapping[str, Any]) -> dict[str, str]:
    """The field for a row's starting files, if it has any."""
    files = unpacked(row.get(FILES.name, {}))
    if isinstance(files, list) and all(isinstance(f, dict) and "path" in f for f in files):
        files = {str(file["path"]): file.get("content") or "" for file in files}
    if not isinstance(files, dict) or not all(isinstance(t, str | None) for t in files.values()):
        raise RowError(f'"files" cannot be read. {_FORM}')
    # In Parquet, every row has the names of all rows.
    files = {str(name): text for name, text in files.items() if text is not None}
    if fault := _fault(files):
        raise RowError(f'"files": {fault}')
    return {FILES.name: json.dumps(files, ensure_ascii=False, sort_keys=True)} if files else {}


def workspace_tools(sandbox: Sandbox, task: Task, state: ToolState) -> Sequence[Tool]:
    """The state holds the files that were written, by name, over the task's starting files."""

    def read(path: str) -> str:
        if (text := _files(task, state).get(_plain(path))) is None:
            raise BadCall(f'there is no file "{path:.60}". list_files names them all.')
        return text

    def write(files: dict[str, str]) -> None:
        if fault := _fault(_files(task, state) | files):
            raise BadCall(f"{fault}.")
        state.update(files)

    async def list_files() -> str:
        """List the files in your workspace."""
        return "\n".join(sorted(_files(task, state))) or "There are no files."

    async def read_file(path: str, first_line: int = 1) -> str:
        """Read a file.

        Args:
            path: The file's name.
            first_line: Where to start, in a long file.
        """
        lines = read(path).splitlines(keepends=True)[max(0, first_line - 1) :]
        return "".join(lines) or "There are no lines to show."

    async def write_file(path: str, content: str) -> str:
        """Write a file, to try code out. Your answer is tested with the original files only.

        Args:
            path: The file's name.
            content: Its whole text.
        """
        write({_plain(path): content})
        return f"Wrote {_plain(path)}."

    async def run_file(path: str, stdin: str = "") -> str:
        """Run a Python file, and see what it prints.

        Args:
            path: The file's name.
            stdin: Its standard input.
        """
        read(path)
        printed, changed = await _run(sandbox, _files(task, state), _plain(path), stdin)
        write(changed)
        return printed or "It printed nothing."

    return list_files, read_file, write_file, run_file


def submitted_file(task: Task, answer: str, state: ToolState) -> str:
    """An answer that is a file's name stands for the file."""
    return _files(task, state).get(_plain(answer.strip("` \n")), answer)


async def _run(
    sandbox: Sandbox, files: dict[str, str], path: str, stdin: str
) -> tuple[str, dict[str, str]]:
    given = (files, path, stdin, MAX_RESULT_CHARACTERS + 1)
    job = Job((source_of(scripts),), ("run_file",), f"result = run_file(*{given!a})", returns=True)
    if not (ran := await sandbox.run(job)):
        raise BadCall(f"{ran.reason}.")
    # The script could have sent anything.
    match json.loads(ran.reason):
        case [str(printed), dict(changed)] if all(isinstance(t, str) for t in changed.values()):
            return _whole(printed), {name: _whole(text) for name, text in changed.items()}
    raise BadCall("the script broke the process that ran it.")


def _files(task: Task, state: ToolState) -> dict[str, str]:
    return dict(json.loads(task.fields.get(FILES.name, "{}"))) | state


def _plain(path: str) -> str:
    return path.strip().removeprefix("./")


def _whole(text: str) -> str:
    """The text with any half of a character escaped, so that it can be stored."""
    return text.encode(errors="backslashreplace").decode()


def _fault(files: Mapping[str, str]) -> str | None:
    for name in files:
        if not _NAME.fullmatch(name):
            return f"{name!a:.60} is no plain file name, such as main.py. There are no folders"
    if len(files) > MAX_FILES or sum(map(len, files.values())) > MAX_CHARACTERS:
        return f"a workspace holds at most {MAX_FILES} files and {MAX_CHARACTERS:,} characters"
    return None
