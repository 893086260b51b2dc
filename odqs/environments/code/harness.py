"""Make the sandbox's job from a task's fields and a program.

Tests have two shapes: a script, or cases of inputs and outputs.
"""

import ast
import builtins
import functools
import importlib
import json
from collections.abc import Mapping, Sequence
from typing import TypeGuard

from odqs.environments.code import comparison, scripts
from odqs.environments.code.checks import mend_checks, replaced_by, seeded_by
from odqs.environments.code.syntax import Function, names_read, nodes_in, statements, unparse
from odqs.sandbox import Job, source_of

_NEEDS_PYTEST = """
    testcase fixture pytestmark pytest.main pytest.skip pytest.xfail importorskip
    setup_function setup_module setupmodule teardown_function teardown_module teardownmodule
"""
# Names that tests use without defining, and that are not the program's to give.
_LIBRARIES = {"pytest": "pytest", "numpy": "numpy", "np": "numpy"}
SUPPLIED = (*_LIBRARIES, "__file__")
# The limits that judges lift, since solutions recurse deeply and print long numbers.
_CONTEST = "import sys\nsys.setrecursionlimit(50_000)\nsys.set_int_max_str_digits(0)"
# The imports that contest judges supply.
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
_IDLE = """\
class _Idle:
    def __init__(self, *args, **kwargs): pass
    def __getattr__(self, name): return _idle
def _idle(*args, **kwargs): pass
def __getattr__(name): return _Idle if name[:1].isupper() else _idle
"""


def reads_stdin(fields: Mapping[str, str]) -> bool:
    return "cases" in fields and not fields["entry_point"]


def job_of(fields: Mapping[str, str], sources: tuple[str, ...]) -> Job:
    """`sources` run after the task's own context, beside its starting files."""
    job = _job_of(fields, sources)
    if "files" not in fields:
        return job
    laying = f"{source_of(scripts)}\nlay_out({json.loads(fields['files'])!a})"
    return job._replace(sources=(f"exec({laying!a}, {{}})", *job.sources))


def _job_of(fields: Mapping[str, str], sources: tuple[str, ...]) -> Job:
    sources = tuple(filter(None, (fields["context"], *sources)))
    if "cases" in fields or "method" in fields:
        sources = (_CONTEST, imports_for(sources), *sources)
    if reads_stdin(fields):
        tests = f"{source_of(comparison)}\ncheck_outputs(run, {fields['cases']!a})"
        program = (source_of(scripts), f"run = script_runner({sources!a})")
        return Job(program, ("run",), tests)
    if "cases" in fields:
        called = callable_of("tested", fields.get("method", ""))
        tests = f"{source_of(comparison)}\ncheck_calls({called}, {fields['cases']!a})"
        return Job((*sources, f"tested = {fields['entry_point']}"), ("tested",), tests)
    return _scripted(fields["tests"], fields["names"])._replace(sources=sources)


def idle_job(fields: Mapping[str, str]) -> Job:
    """The job of a program that does nothing: its functions and methods return None."""
    names = sorted({*fields["names"].split(), fields["entry_point"]})
    lines = [_IDLE, *(f"{name} = __getattr__({name!r})" for name in names)]
    return job_of(fields, () if reads_stdin(fields) else ("\n".join(lines),))


def callable_of(entry_point: str, method: str) -> str:
    """An expression for what the tests call. As on LeetCode, each call has a new instance."""
    return f"lambda *a, **k: {entry_point}().{method}(*a, **k)" if method else entry_point


def imports_for(sources: Sequence[str]) -> str:
    """Imports to run first. Whatever the sources define or import then takes their place."""
    text = "\n".join(sources)
    read = {name for source in sources for name in names_read(statements(source))}
    names = sorted(read & _IMPORTS.keys())
    # These name both a module and its function.
    called = {name for name in ("bisect", "copy") if f"{name}." not in text}
    return "\n".join(
        f"from {name} import {name}" if name in called else _IMPORTS[name] for name in names
    )


@functools.lru_cache(maxsize=1024)
def _scripted(tests: str, names: str) -> Job:
    """The job of a script of tests, but for its program."""
    nodes = statements(tests)
    functions = {n.name: n for n in nodes if isinstance(n, Function) and n.name.startswith("test")}
    # One that the script itself gives arguments to only looks like a test.
    helpers = _called_with_arguments(nodes) & functions.keys() if functions else set()
    found = {name: node for name, node in functions.items() if name not in helpers}
    suite = any(word in tests.lower() for word in _NEEDS_PYTEST.split())
    suite = suite or any(map(_needs_pytest, found.values())) or any(map(_is_test_class, nodes))
    kept = [node for node in nodes if not (suite and _called_by(node) in found)]
    is_cut = len(kept) < len(nodes)
    if mend_checks(kept) or is_cut:
        tests = unparse(kept)
    if suite:
        ending = [f"{name}.__test__ = False" for name in sorted(helpers)]
    else:
        # A runner of the script's own may never be started, or only print what fails.
        guarded = [line for node in nodes if _is_main_guard(node) for line in node.body]
        called = set(map(_called_by, [*nodes, *guarded]))
        ending = [f"{name}()" for name in found if name not in called]
    wanted = names.split()
    opening = [f"import {_LIBRARIES[name]} as {name}" for name in wanted if name in _LIBRARIES]
    return Job(
        sources=(),
        names=tuple(name for name in wanted if name not in SUPPLIED),
        tests="\n".join([*opening, tests, *ending]),
        suite=suite,
        replaced=replaced_by(tests),
        repeated=seeded_by(tests),
    )


def _needs_pytest(test: Function) -> bool:
    arguments = test.args
    takes_fixtures = len(arguments.args) > len(arguments.defaults) or arguments.kwonlyargs
    return bool(takes_fixtures or test.decorator_list or isinstance(test, ast.AsyncFunctionDef))


def _is_test_class(node: ast.stmt) -> bool:
    return isinstance(node, ast.ClassDef) and node.name.startswith("Test")


def _is_main_guard(node: ast.stmt) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _called_by(node: ast.stmt) -> str | None:
    match node:
        case ast.Expr(ast.Call(ast.Name(name), [], [])):
            return name
    return None


def _called_with_arguments(nodes: list[ast.stmt]) -> set[str]:
    calls = (call for call in nodes_in(nodes) if isinstance(call, ast.Call))
    return {c.func.id for c in calls if isinstance(c.func, ast.Name) and (c.args or c.keywords)}
