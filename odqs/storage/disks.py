"""What kind of place a local path is."""

from pathlib import Path

import psutil

# File systems that one kernel has to itself. On any other, its locks may not reach other machines.
_UNSHARED = {
    "apfs",
    "btrfs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "hfs",
    "overlay",
    "tmpfs",
    "xfs",
    "zfs",
}


def may_be_shared(path: str) -> bool:
    place = Path(path).resolve()
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((types[p] for p in (place, *place.parents) if p in types), None) not in _UNSHARED


def is_in_rays_copy(path: str) -> bool:
    """`ray job submit --working-dir` runs its command in a copy, which Ray deletes afterwards."""
    return "/runtime_resources/working_dir_files/" in f"{Path(path).resolve()}/"
