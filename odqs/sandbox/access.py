"""What a program may do with an object that the tests pass to it.

It may use the object, but not reach the tests through it, or forge a mock's record of its calls.
"""

import io
import sys
from typing import Any

_STREAM_USES = """
    buffer close closed encoding errors flush isatty name read readable readline readlines seek
    seekable tell writable write writelines
"""
_STREAM_ATTRIBUTES = frozenset(_STREAM_USES.split())


def permit(operation: str, args: list[Any]) -> None:
    """Raise `AttributeError` to refuse a request of the program's."""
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
