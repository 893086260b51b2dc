"""A task's database: a script in its row, or a file that many rows share.

For a file, a task holds only the path from the task file and a hash of the content, so the task is
the same wherever its folder lies. The hash is always that of a committed state. The sandbox can
take no lock, so the grader locates a file before and after each query, and gives no verdict if the
file has changed in between.
"""

import functools
import glob
import hashlib
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from odqs.core.errors import InputError
from odqs.environments.sql.statements import schema_of
from odqs.tasks import RowError

# A script is run again for every query. A SQLite file is read through once, for its hash.
MAX_SCRIPT_BYTES = 10 * 10**6
MAX_SQLITE_BYTES = 5 * 10**9
_LOCK_SECONDS = 2.0
_SQLITE_HEADER = b"SQLite format 3\0"
_WRITE_VERSION = slice(18, 19)
_MAX_PATH_CHARACTERS = 200
# Where a `db_id` leads: in Spider, in BIRD, and in Lost in Conversation's copy of Spider.
_PLACES = ("database/{0}/{0}.sqlite", "*database*/{0}/{0}.sqlite", "*/*database*/{0}/{0}.sqlite")
_TABLES = """SELECT sql FROM sqlite_master
WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_' ORDER BY rowid"""


class Location(NamedTuple):
    """Where the sandbox finds a database. `version` changes whenever its file is written to."""

    form: str
    source: str
    files: tuple[str, ...] = ()
    version: tuple[int, ...] = ()


class _Content(NamedTuple):
    is_sqlite: bool
    hash: str
    schema: str
    version: tuple[int, ...]


class Databases:
    """The databases of the tasks in `source`."""

    def __init__(self, source: str) -> None:
        self._folder = folder_of(source)

    def read(self, cell: str) -> tuple[str, dict[str, str]]:
        """The schema of a row's `database`, and the fields that stand for it in the task."""
        if schema := schema_of(cell):
            return schema, {"database": cell}
        if len(cell) > _MAX_PATH_CHARACTERS or "\n" in cell or ";" in cell:
            raise RowError(
                '"database" creates no table. Give a script with CREATE TABLE statements, or the '
                "path of a .sql or SQLite file"
            )
        if self._folder is None:
            raise RowError(
                f'"database" names the file "{cell}", but tasks.source is not on this machine. '
                "Download the task file, and put its databases beside it"
            )
        name = _find(self._folder, cell).as_posix()
        try:
            content = _content(self._folder / name)
        except RowError as error:
            raise RowError(f'the database "{name}" {error}') from None
        return content.schema, {"database_file": name, "database_hash": content.hash}

    def locate(self, fields: Mapping[str, str]) -> Location:
        """Find a task's database. Raise `InputError` unless it is as the task was read with."""
        if "database_file" not in fields:
            return Location("script", fields["database"])
        path = ((self._folder or Path()) / fields["database_file"]).resolve()
        try:
            if (content := _content(path)).hash != fields["database_hash"]:
                raise RowError("is not the one that the task was read with")
        except RowError as error:
            raise InputError(
                f"{path}: the database {error}. Every worker needs the same file at this path."
            ) from None
        form, source = ("sqlite", _uri(path)) if content.is_sqlite else ("script_file", str(path))
        return Location(form, source, (str(path),), content.version)


def folder_of(source: str) -> Path | None:
    """The task file's folder or, for a glob, its last one with no wildcard."""
    path = Path(source.removeprefix("file://"))
    if not path.is_absolute():  # The loader has resolved every local path.
        return None
    if os.path.exists(path):
        return path if path.is_dir() else path.parent
    return next(parent for parent in path.parents if not glob.has_magic(str(parent)))


def _find(folder: Path, cell: str) -> Path:
    """The file's path from the folder."""
    name = Path(os.path.normpath(cell.replace("\\", "/")))
    if (name := Path(os.path.expanduser(name))).is_absolute():
        name = Path(os.path.relpath(name.resolve(), folder.resolve()))
    if os.path.isfile(folder / name):
        return name
    is_id = len(name.parts) == 1 and not name.suffix
    for place in _PLACES if is_id else ():
        if found := sorted(folder.glob(place.format(glob.escape(cell)))):
            return found[0].relative_to(folder)
    wanted = _PLACES[0].format(cell) if is_id else name
    raise RowError(
        f'"database" is "{cell}", but there is no such file as {folder / wanted}. Put it there, '
        "or write its path from the task file's folder"
    )


def _content(path: Path) -> _Content:
    path = path.resolve()
    try:
        content = _read(path, _version(path))
        if _version(path) != content.version:
            raise _in_use(path)
        return content
    except OSError as error:
        raise RowError(f"cannot be read ({error.strerror})") from None
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise _in_use(path) from None
        raise RowError(f"is damaged, or has an unfinished transaction ({error})") from None
    except UnicodeDecodeError:
        raise RowError("is neither a SQLite file nor UTF-8 text. Save it as one of them") from None


def _in_use(path: Path) -> InputError:
    return InputError(
        f"{path}: another program is writing to the database. Let it finish, or use a copy."
    )


def _version(path: Path) -> tuple[int, ...]:
    """Numbers that change with any write to the file, and when a transaction begins to write."""
    log, journal = Path(f"{path}-wal"), Path(f"{path}-journal")
    if _size(log):
        raise RowError(
            f"has changes that are still in {log.name}. Close the program that has it open, "
            "or run `PRAGMA wal_checkpoint(TRUNCATE)` on it"
        )
    stat = path.stat()
    return stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, _size(journal)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


@functools.lru_cache(maxsize=1024)
def _read(path: Path, version: tuple[int, ...]) -> _Content:
    with path.open("rb", buffering=0) as file:
        header, size = file.read(100), version[0]
        is_sqlite = header.startswith(_SQLITE_HEADER)
        if size > (limit := MAX_SQLITE_BYTES if is_sqlite else MAX_SCRIPT_BYTES):
            raise RowError(f"has {size:,} bytes, and the limit is {limit:,}. Keep fewer rows")
        if is_sqlite:
            # In WAL mode an empty log proves that the file is committed, and a lock would leave
            # files beside it. In any other mode, only a lock proves that.
            is_wal = header[_WRITE_VERSION] == b"\2"
            uri = _uri(path) if is_wal else f"{path.as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_SECONDS)) as connection:
                connection.execute("BEGIN")
                schema = "\n".join(f"{text};" for (text,) in connection.execute(_TABLES))
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            # As text, so that a checkout with other line endings has the same tasks.
            script = path.read_text(encoding="utf-8-sig")
            digest, schema = hashlib.sha256(script.encode()).hexdigest(), schema_of(script)
    if not schema:
        raise RowError("has no table. Name a SQLite file, or a UTF-8 script with CREATE TABLE")
    return _Content(is_sqlite, digest[:16], schema, version)


def _uri(path: Path) -> str:
    # As immutable, it needs no lock and no journal, so nothing is written beside it.
    return f"{path.as_uri()}?mode=ro&immutable=1"
