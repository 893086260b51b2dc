"""The imports that contest judges supply, and that a reader would add without thinking."""

import builtins
import importlib
import re
from collections.abc import Collection, Sequence

_MODULES = """
    bisect collections copy datetime fractions functools heapq itertools json math operator random
    re string sys time
"""
# Where two have a name, the later one gives it.
_OPENED = "typing string operator math itertools heapq functools copy collections bisect"
_IMPORTS = {
    name: f"from {module} import {name}"
    for module in _OPENED.split()
    for members in [importlib.import_module(module)]
    for name in getattr(members, "__all__", dir(members))
    if not (name.startswith("_") or hasattr(builtins, name))
} | {module: f"import {module}" for module in _MODULES.split()}
# Those that are seldom a variable's name, unlike `count`, `e` or `time`.
_FAMILIAR = """
    bisect collections functools heapq itertools math operator re string sys
    Counter OrderedDict defaultdict deque  cache cmp_to_key lru_cache reduce
    accumulate chain combinations groupby permutations product  heapify heappop heappush
    ceil factorial floor gcd inf isqrt pi prod sqrt
    Any Callable Dict Iterable List Optional Sequence Set Tuple Union
"""
FAMILIAR = frozenset(_FAMILIAR.split())


def imports_for(sources: Sequence[str], besides: Collection[str] = ()) -> str:
    """Imports to run first. Whatever the sources define or import then takes their place."""
    text = "\n".join(sources)
    words = set(re.findall(r"(?<![\w.])\w+", text)).difference(besides)
    # These name both a module and its function.
    called = set(re.findall(r"(?<![\w.])(bisect|copy)\(", text))
    return "\n".join(
        f"from {word} import {word}" if word in called else _IMPORTS[word]
        for word in sorted(words & _IMPORTS.keys())
    )
