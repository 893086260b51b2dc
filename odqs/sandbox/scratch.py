"""The one folder that a program may write in."""

import contextlib
import os

from odqs.sandbox.confinement import MAX_SCRATCH_BYTES

_MAX_FILES = 256


def is_overfull(folder: str) -> bool:
    names, size = os.listdir(folder), 0
    for name in names[:_MAX_FILES]:
        with contextlib.suppress(FileNotFoundError):
            size += os.lstat(os.path.join(folder, name)).st_size
    return len(names) > _MAX_FILES or size > MAX_SCRATCH_BYTES


def empty(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            # Only unconfined code makes folders, and each import here slows every fork.
            import shutil

            shutil.rmtree(entry.path, ignore_errors=True)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(entry.path)


def remove(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        empty(folder)
        os.rmdir(folder)
