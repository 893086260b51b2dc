"""Calls between the tests and the program, each in its own process.

Values are copied. Functions, generators and instances stay where they are, and the other side
gets a `Remote`. A `Remote` never equals a value and takes no part in arithmetic with one, so
whatever the tests compare with an expected value is plain data, compared by the tests.
"""

import collections
import contextlib
import io
import operator
import pkgutil
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from odqs.sandbox.messages import (
    PROGRAM_MODULE,
    Channel,
    ChannelBroken,
    ErrorClasses,
    Job,
    decode,
    encode,
    lineage_of,
)

_UNARY = (len, bool, iter, next, str, repr, hash, int, float)
_BINARY = ("eq", "lt", "le", "gt", "ge", "add", "sub", "mul", "truediv")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": operator.call,
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "enter": lambda manager: manager.__enter__(),
    "exit": lambda manager: manager.__exit__(None, None, None),
    "isinstance": isinstance,
    **{function.__name__: function for function in _UNARY},
    **{name: getattr(operator, name) for name in (*_BINARY, "getitem", "setitem", "delitem")},
}
_STREAM_USES = """
    buffer close closed encoding errors flush isatty name read readable readline readlines seek
    seekable tell writable write writelines
"""
_STREAM_ATTRIBUTES = frozenset(_STREAM_USES.split())
ABSENT = object()

# Python's default, plus the frames that lie under the program here.
_RECURSION_LIMIT = 1020


class Remote:
    """An object that lives in the other process."""

    __slots__ = ("_handle", "_peer")
    _handle: int
    _peer: "Peer"

    def __init__(self, peer: "Peer", handle: int) -> None:
        object.__setattr__(self, "_peer", peer)
        object.__setattr__(self, "_handle", handle)

    def __getattr__(self, name: str) -> Any:
        # Libraries probe for hooks such as __array_interface__, and trust what they get.
        if name.startswith("__") and name not in ("__name__", "__doc__"):
            raise AttributeError(name)
        return self._peer.request("getattr", self, name)

    def __instancecheck__(self, instance: Any) -> Any:
        return self._peer.request("isinstance", instance, self)

    def __exit__(self, *error: object) -> None:
        # It is told of no error and swallows none, since that may be a failed assert.
        self._peer.request("exit", self)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Remote, /, *args: Any, **kwargs: Any) -> Any:
        if name in _BINARY and type(args[0]) is not Remote:
            return NotImplemented
        return self._peer.request(name, self, *args, **kwargs)

    return method


for _name in _OPERATIONS.keys() - {"getattr", "isinstance", "exit"}:
    setattr(Remote, f"__{_name}__", _forward(_name))


class Peer:
    """One end of the calls between tests and program. The tests' end is `guarded`."""

    def __init__(
        self, channel: Channel, namespace: dict[str, Any], *, guarded: bool = False
    ) -> None:
        self.requests = 0
        self.broken: BaseException | None = None
        self.before_request: Callable[[], None] = lambda: None
        self._errors = ErrorClasses(namespace)
        self._channel = channel
        self._guarded = guarded
        self._lent: dict[int, Any] = {}
        self._borrowed: dict[int, Remote] = {}

    def request(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.broken:
            raise self.broken
        self.before_request()
        self.requests += 1
        message: Any = [operation, [self.encode(arg) for arg in args], self.encode(kwargs or None)]
        try:
            self._channel.send(message)
            while (message := self._channel.receive())[0] != "answer":
                self.serve(message)
            _, raised, tree, changes = message
            for index, after in changes:
                _overwrite(args[index], self.decode(after))
            result = self.decode(tree)
            if raised:
                result = self._errors.rebuild(result, may_stop=operation == "next")
        except (ChannelBroken, Exception) as error:
            is_garbled = isinstance(error, Exception)
            self.broken = ChannelBroken("sent a value that cannot be read") if is_garbled else error
            raise self.broken from None
        if raised:
            raise result
        return result

    def serve(self, message: list[Any]) -> None:
        operation, trees, keywords = message
        args = [self.decode(tree) for tree in trees]
        try:
            if self._guarded:
                _permit(operation, args)
            result = _OPERATIONS[operation](*args, **(self.decode(keywords) or {}))
            raised, tree = False, self.encode(result)
        except Exception as error:
            description = lineage_of(type(error)), str(error), error.args, vars(error)
            raised, tree = True, self.encode(description)
        changes = [
            [index, after]
            for index, arg in enumerate(args)
            if isinstance(arg, _MUTABLE) and (after := self.encode(arg)) != trees[index]
        ]
        self._channel.send(["answer", raised, tree, changes])

    def encode(self, value: Any) -> Any:
        return encode(value, self._to_handle)

    def decode(self, tree: Any) -> Any:
        return decode(tree, self._from_handle)

    def _to_handle(self, value: Any) -> list[Any]:
        if type(value) is Remote:
            return ["yours", value._handle]
        if isinstance(value, type) and issubclass(value, Exception):
            return ["error", lineage_of(value)]
        self._lent[id(value)] = value
        return ["mine", id(value)]

    def _from_handle(self, reference: list[Any]) -> Any:
        owner, handle = reference
        if owner == "error":
            return self._errors.twin(handle) if self._guarded else self._errors.nearest(handle)
        if owner == "yours":
            return self._lent[handle]
        return self._borrowed.setdefault(handle, Remote(self, handle))


_MUTABLE = (list, dict, set, bytearray, collections.deque)


def _overwrite(original: Any, changed: Any) -> None:
    """Repeat on the caller's argument what the callee did to its copy."""
    if isinstance(original, _MUTABLE):
        original.clear()
        (original.update if isinstance(original, dict | set) else original.extend)(changed)


def _permit(operation: str, args: list[Any]) -> None:
    """Raise `AttributeError` to refuse a request that the program makes of the tests.

    It may use an object that the tests pass to it, but not reach the tests through that object,
    or forge a mock's record of its calls.
    """
    if operation in ("getattr", "setattr", "delattr"):
        target, name, *_ = args
        if name.startswith("_") or not _is_open(target, name, reading=operation == "getattr"):
            raise AttributeError(name)


def _is_open(target: Any, name: str, *, reading: bool) -> bool:
    if (mock := sys.modules.get("unittest.mock")) and isinstance(target, mock.NonCallableMock):
        return reading and not hasattr(mock.AsyncMock, name) and name != "method_calls"
    if isinstance(target, io.IOBase):
        return reading and name in _STREAM_ATTRIBUTES
    return type(target).__module__ == "__main__"


@contextlib.contextmanager
def mirroring(job: Job, peer: Peer, host: Any) -> Iterator[None]:
    """Repeat in the program's process what the tests patch in their own, and then undo it.

    A test that captures `sys.stdout`, patches `os.listdir` or seeds `random` means it for the
    program. Changes go one way: nothing that the program does alters the tests' modules.
    """
    places = {}
    for path in (*job.replaced, *job.repeated):
        # The tests themselves will fail on a name that leads nowhere.
        with contextlib.suppress(Exception):
            owner, name = locate(path)
            places[path] = owner, name, vars(owner).get(name, ABSENT)
    watched = {path: places[path] for path in job.replaced if path in places}
    sent = {path: original for path, (_, _, original) in watched.items()}

    def send_changes() -> None:
        for path, (owner, name, original) in watched.items():
            if (value := vars(owner).get(name, ABSENT)) is not sent[path]:
                # This comes first, since the requests below call this function again.
                sent[path] = value
                if value is original:
                    host.restore(path)
                else:
                    host.replace(path, value)

    for path in places.keys() - watched.keys():
        owner, name, function = places[path]
        setattr(owner, name, _on_both_sides(function, path, host))
    peer.before_request = send_changes
    try:
        yield
    finally:
        for owner, name, original in places.values():
            if vars(owner).get(name, ABSENT) is not original:
                put(owner, name, original)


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


def _on_both_sides(function: Callable[..., Any], path: str, host: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        host.call(path, *args, **kwargs)
        return function(*args, **kwargs)

    return call


def locate(path: str) -> tuple[Any, str]:
    owner, _, name = path.rpartition(".")
    return pkgutil.resolve_name(owner), name


def put(owner: Any, name: str, value: Any) -> None:
    if value is ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


class Host:
    """What the tester calls to load the program, and to repeat the tests' patches on it."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module
        self._originals: dict[str, Any] = {}

    def load(self, sources: list[str], names: list[str]) -> dict[str, Any]:
        """Run the sources, and return those of `names` that they define."""
        namespace = vars(self._module)
        for source in sources:
            exec(compile(source, "<program>", "exec"), namespace)
        return {name: namespace[name] for name in names if name in namespace}

    def replace(self, path: str, value: Any) -> None:
        owner, name = locate(path)
        self._originals.setdefault(path, vars(owner).get(name, ABSENT))
        setattr(owner, name, value)

    def restore(self, path: str) -> None:
        put(*locate(path), self._originals.pop(path))

    def call(self, path: str, /, *args: Any, **kwargs: Any) -> None:
        getattr(*locate(path))(*args, **kwargs)


def host_program(channel: Channel) -> None:
    """Offer the tester an empty module and its `Host`, and then serve the tester's calls.

    This is the program's process. Nothing in it is trusted once the program has started.
    """
    sys.setrecursionlimit(_RECURSION_LIMIT)
    random.seed(0)
    # Not "__main__", so that a demo under the usual guard does not run.
    module = sys.modules[PROGRAM_MODULE] = types.ModuleType(PROGRAM_MODULE)
    peer = Peer(channel, vars(module))
    channel.send(peer.encode([module, Host(module)]))
    while True:
        peer.serve(channel.receive())
