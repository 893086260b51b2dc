"""The rows of a source: files on any filesystem, or a Hugging Face dataset."""

import glob
import gzip
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from odqs.core.errors import InputError
from odqs.tasks.cells import Row, is_empty
from odqs.tasks.formats import EXTENSIONS, arrow_rows, file_rows

_OWNER_AND_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Any extension, so that a misspelt one is still a file's. `NuminaMath-1.5` has none.
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]*$")


def is_hub_id(source: str) -> bool:
    """Whether `source` has the form `owner/name`, with no file extension."""
    return bool(_OWNER_AND_NAME.fullmatch(source)) and not _EXTENSION.search(source)


def read_rows(source: str, *, subset: str | None = None, split: str = "train") -> Iterator[Row]:
    """Stream the rows of a file, a glob, a URL or a dataset, leaving out blank ones.

    `subset` and `split` apply only to a dataset. A fault raises `InputError` when it is reached.
    """
    source = os.path.expanduser(source)
    rows = _dataset_rows(source, subset, split) if _is_dataset(source) else _rows_of_files(source)
    return (row for row in rows if not all(map(is_empty, row.values.values())))


def _is_dataset(source: str) -> bool:
    if os.path.exists(source):
        return os.path.isfile(os.path.join(source, "README.md"))
    # `data/tasks` beside a `data/tasks.csv` is a forgotten extension, not a Hub id.
    return is_hub_id(source) and not glob.glob(f"{source}.*")


def _dataset_rows(source: str, subset: str | None, split: str) -> Iterator[Row]:
    # Importing it takes seconds, which runs that read plain files should not pay.
    import datasets

    local = os.path.isdir(source)
    name = f"{source} ({subset}, {split})" if subset else f"{source} ({split})"
    try:
        # A download is cached, so that a run resumes offline. A folder is streamed, because the
        # cache can serve its old rows after an edit.
        dataset = datasets.load_dataset(source, subset, split=split, streaming=local)
        batches = dataset.with_format("arrow").iter(batch_size=256)
        rows = (values for batch in batches for values in arrow_rows(batch))
        for number, values in enumerate(rows, start=1):
            yield Row(f"{name}, row {number}", values)
    except Exception as error:  # `datasets` and the libraries under it share no error type.
        cause = "not readable as a dataset" if local else "not a file here, and the Hub load failed"
        raise InputError(
            f"{name}: {cause} ({error}). Check tasks.source, tasks.subset and tasks.split."
        ) from error


def _rows_of_files(source: str) -> Iterator[Row]:
    # A signed URL's query is a secret, and it would hide the extension.
    source_name = source.partition("?")[0] if _is_http(source) else source
    with _reading(source_name):
        filesystem, pattern = url_to_fs(source)
        files = _files(filesystem, pattern, source_name)
    for path, name in files.items():
        with _reading(name):
            yield from _rows_of_file(filesystem, path, name)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        raise InputError(
            f'{name}: not UTF-8 text, near {near!r}. Save the file as UTF-8 ("CSV UTF-8" in Excel) '
            "or, if it is gzipped, end its name in .gz."
        ) from None
    except Exception as error:  # Each filesystem has its own error types.
        raise InputError(
            f"{name}: cannot be read ({error}). Check the path, the file and your access."
        ) from error


def _is_http(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def _files(filesystem: AbstractFileSystem, pattern: str, name: str) -> dict[str, str]:
    """The path and the name of each file that `pattern` stands for, in a fixed order."""
    # Not `isfile`, which would report a refused login as a missing file.
    with suppress(FileNotFoundError):
        if filesystem.info(pattern)["type"] != "directory":
            return {pattern: name}
        raise InputError(
            f"{name}: a folder. Name its files with a glob, such as {name.rstrip('/')}/*.jsonl."
        )
    if not glob.has_magic(name):
        raise InputError(f"{name}: no such file. Check the path, or name a dataset as owner/name.")
    files = {
        path: filesystem.unstrip_protocol(path).removeprefix("file://")
        for path, info in sorted(filesystem.glob(pattern, detail=True).items())
        # Editors and macOS leave hidden files, such as `._tasks.csv`, beside the real ones.
        if info["type"] != "directory" and not PurePosixPath(path).name.startswith(".")
    }
    if not files:
        raise InputError(f"{name}: no file matches. Check the pattern.")
    return files


def _rows_of_file(filesystem: AbstractFileSystem, path: str, name: str) -> Iterator[Row]:
    extension = PurePosixPath(name.lower().removesuffix(".gz")).suffix
    if extension not in EXTENSIONS:
        raise InputError(
            f"{name}: unknown format. Save it as one of {', '.join(EXTENSIONS)}, gzipped or not."
        )
    # In one request, since not every web server can send a part of a file.
    options = {"block_size": 0} if _is_http(path) and extension != ".parquet" else {}
    with ExitStack() as stack:
        file = stack.enter_context(filesystem.open(path, "rb", **options))
        if name.lower().endswith(".gz"):
            file = stack.enter_context(gzip.open(file))
        yield from file_rows(file, extension, name)
