"""Repeat in the program's process what the tests change in their own.

A test that captures `sys.stdout`, patches `os.listdir` or seeds `random` means it for the program.
Changes go one way: nothing that the program does alters the tests' modules.
"""

import contextlib
import pkgutil
import types
from collections.abc import Callable, Iterator
from typing import Any

from odqs.sandbox.errors import PROGRAM_MODULE
from odqs.sandbox.job import Job
from odqs.sandbox.peer import Peer

_ABSENT = object()


class Reflection:
    """The program's end. Each method takes a dotted name."""

    def __init__(self) -> None:
        self._originals: dict[str, Any] = {}

    def replace(self, path: str, value: Any) -> None:
        owner, name = _locate(path)
        self._originals.setdefault(path, vars(owner).get(name, _ABSENT))
        setattr(owner, name, value)

    def restore(self, path: str) -> None:
        _put(*_locate(path), self._originals.pop(path))

    def call(self, path: str, /, *args: Any, **kwargs: Any) -> None:
        getattr(*_locate(path))(*args, **kwargs)


@contextlib.contextmanager
def mirroring(job: Job, peer: Peer, reflection: Any) -> Iterator[None]:
    """The tests' end. On leaving, it undoes what they left changed."""
    places = {}
    for path in (*job.replaced, *job.repeated):
        # The tests themselves will fail on a name that leads nowhere.
        with contextlib.suppress(Exception):
            owner, name = _locate(path)
            places[path] = owner, name, vars(owner).get(name, _ABSENT)
    watched = {path: places[path] for path in job.replaced if path in places}
    sent = {path: original for path, (_, _, original) in watched.items()}

    def send_changes() -> None:
        for path, (owner, name, original) in watched.items():
            if (value := vars(owner).get(name, _ABSENT)) is not sent[path]:
                sent[path] = value
                if value is original:
                    reflection.restore(path)
                else:
                    reflection.replace(path, value)

    for path in places.keys() - watched.keys():
        owner, name, function = places[path]
        setattr(owner, name, _on_both_sides(function, path, reflection))
    peer.before_request = send_changes if watched else None
    try:
        yield
    finally:
        for owner, name, original in places.values():
            if vars(owner).get(name, _ABSENT) is not original:
                _put(owner, name, original)


class ProgramModule(types.ModuleType):
    """What the tests import as `solution`. A `*` takes nothing, lest it replace their own names."""

    __all__ = ()

    def __init__(self, remote: Any) -> None:
        super().__init__(PROGRAM_MODULE)
        vars(self)["_remote"] = remote

    def __getattr__(self, name: str) -> Any:
        return getattr(self._remote, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._remote, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._remote, name)


def _on_both_sides(function: Callable[..., Any], path: str, reflection: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        reflection.call(path, *args, **kwargs)
        return function(*args, **kwargs)

    return call


def _locate(path: str) -> tuple[Any, str]:
    owner, _, name = path.rpartition(".")
    return pkgutil.resolve_name(owner), name


def _put(owner: Any, name: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
