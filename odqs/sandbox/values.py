"""Copy standard values between processes as JSON.

Only data crosses. A subclass arrives as its standard base, without its methods, so an `__eq__`
that always agrees is left behind. Anything else crosses as a handle.
"""

import array
import collections
import importlib
import sys
from collections.abc import Callable
from typing import Any

_SCALARS = frozenset({type(None), bool, float, str})
# Python refuses to write very long integers in decimal.
_LARGE = 2**63

# A subclass comes before its base.
_MAPPINGS = (collections.Counter, collections.OrderedDict, dict)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_KEYS: type = type({}.keys())
_ITEMS: type = type({}.items())
_TYPES = (bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict)

# Classes whose modules are too costly to import in advance, with their constructors' arguments.
_ON_DEMAND: dict[tuple[str, str], Callable[[Any], tuple[Any, ...]]] = {
    ("decimal", "Decimal"): lambda v: (str(v),),
    ("fractions", "Fraction"): lambda v: (v.numerator, v.denominator),
    ("pathlib", "Path"): lambda v: (str(v),),
    ("datetime", "datetime"): lambda v: (*v.timetuple()[:6], v.microsecond, v.tzinfo),
    ("datetime", "date"): lambda v: (v.year, v.month, v.day),
    ("datetime", "time"): lambda v: (v.hour, v.minute, v.second, v.microsecond, v.tzinfo),
    ("datetime", "timedelta"): lambda v: (v.days, v.seconds, v.microseconds),
    ("datetime", "timezone"): lambda v: (v.utcoffset(None),),
}


def _named_tuple(fields: tuple[str, ...], items: list[Any]) -> Any:
    return collections.namedtuple("Record", fields, rename=True)(*items)


_BUILD: dict[str, Callable[..., Any]] = {
    **{kind.__name__: lambda *items, kind=kind: kind(items) for kind in _COLLECTIONS},
    **{kind.__name__: lambda *items, kind=kind: kind(dict(items)) for kind in _MAPPINGS},
    "int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
    "complex": complex,
    "range": range,
    "slice": slice,
    "array": array.array,
    "keys": lambda *keys: dict.fromkeys(keys).keys(),
    "items": lambda *items: dict(items).items(),
    "namedtuple": _named_tuple,
    "defaultdict": collections.defaultdict,
    "ndarray": lambda items: importlib.import_module("numpy").array(items),
    "type": {kind.__name__: kind for kind in _TYPES}.__getitem__,
}


def encode(value: Any, to_handle: Callable[[Any], Any]) -> Any:
    """A scalar as itself, and anything else as [tag, *parts]."""
    kind = type(value)
    if kind in _SCALARS or (kind is int and -_LARGE < value < _LARGE):
        return value
    if (parts := _take_apart(value)) is None:
        return ["handle", to_handle(value)]
    return [encode(part, to_handle) for part in parts]


def decode(tree: Any, from_handle: Callable[[Any], Any]) -> Any:
    """Undo `encode`. A tree that `encode` did not write gives standard values too, or raises."""
    if type(tree) is not list:
        return tree
    tag, *parts = tree
    if tag == "handle":
        return from_handle(*parts)
    parts = [decode(part, from_handle) if type(part) is list else part for part in parts]
    if tag == "same":
        return parts[0]
    if tag in _BUILD:
        return _BUILD[tag](*parts)
    module, _, name = tag.partition(".")
    if (module, name) not in _ON_DEMAND:
        raise ValueError(f"unknown tag {tag!r}")
    return getattr(importlib.import_module(module), name)(*parts)


def _take_apart(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if kind in _COLLECTIONS:
        return kind.__name__, *value
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "namedtuple", value._fields, list(value)
    if kind is collections.defaultdict:
        return "defaultdict", value.default_factory, list(value.items())
    for base in (*_COLLECTIONS, *_MAPPINGS):
        if issubclass(kind, base):
            return base.__name__, *(value.items() if base in _MAPPINGS else value)
    if kind in (_KEYS, _ITEMS):
        return "keys" if kind is _KEYS else "items", *value
    if kind in (range, slice):
        return kind.__name__, value.start, value.stop, value.step
    if kind is array.array:
        return "array", value.typecode, value.tolist()
    if kind is type and value in _TYPES:
        return "type", value.__name__
    return _take_scalar_apart(value) or _take_library_value_apart(value)


def _take_scalar_apart(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if issubclass(kind, int):
        return "int", hex(value)
    if issubclass(kind, float):
        return "same", float.__float__(value)
    if issubclass(kind, str):
        return "same", str.__str__(value)
    if issubclass(kind, complex):
        return "complex", value.real, value.imag
    if issubclass(kind, bytes | bytearray):
        return "bytes" if issubclass(kind, bytes) else "bytearray", value.hex()
    return None


def _take_library_value_apart(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray | numpy.generic):
        return "ndarray" if issubclass(kind, numpy.ndarray) else "same", value.tolist()
    for (module, name), arguments in _ON_DEMAND.items():
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return f"{module}.{name}", *arguments(value)
    return None
