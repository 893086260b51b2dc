"""Read a script of tests: what it needs from the program, and what it patches or seeds.

Checks that could never fail as they are written are mended, and the user is told so.
"""

import ast
import builtins
import sys
from collections.abc import Iterator
from typing import TypeGuard

from odqs.environments.code.syntax import (
    Definition,
    Function,
    Import,
    method_in,
    names_bound,
    names_free,
    names_read,
    nodes_in,
    split_method,
    starter_statements,
    statements,
    unparse,
)
from odqs.tasks import RowError

_FAILED = "_Failed"
_WIDE = frozenset({"AssertionError", "Exception", "BaseException"})
_CHECKING = ("isclose", "allclose", "array_equal", "isinstance")


def find_entry_point(
    statement: str,
    starter: str,
    setup: str,
    checks: list[ast.stmt],
    solution: list[ast.stmt],
    imported: list[str],
) -> str:
    defined = names_bound([*statements(setup), *checks], nested=True)
    used = [*imported, *(name for name in names_read(checks) if name not in defined)]
    last = next(reversed(statements(statement)), None)
    if isinstance(last, Function) and (last.name in used or _has_check(checks)):
        return last.name
    given = starter_statements(starter)
    offered = [node.name for node in solution or given if isinstance(node, Definition)]
    if tested := [name for name in used if name in offered]:
        return tested[0]
    owner, function = method_in(given)
    if function and (_has_check(checks) or (owner or function.name) in used):
        return f"{owner}.{function.name}".lstrip(".")
    if imported:
        return imported[0]
    if _has_check(checks) and offered:
        return offered[-1]
    calls = (node for node in nodes_in(checks) if isinstance(node, ast.Call))
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    for name in used:
        if name in called and not hasattr(builtins, name):
            return name
    raise RowError('cannot tell which function the tests are for. Add an "entry_point" column')


def split_entry_point(named: str, starter: str, checks: list[ast.stmt]) -> tuple[str, str]:
    """The name to define, and the method of it that `check` is to be given, if any."""
    owner, name = split_method(named)
    if not (name.isidentifier() and (owner or name).isidentifier()):
        raise RowError(f'"entry_point" must be the name of a function or method, not {named!r}')
    owner = owner or method_in(starter_statements(starter), name)[0]
    # Tests may make their own instance.
    if not (owner or _has_check(checks)):
        read = names_read(checks)
        owner = "Solution" if "Solution" in read and name not in read else ""
    return (owner, name) if owner else (name, "")


def imported_names(checks: list[ast.stmt]) -> list[str] | None:
    """What the tests take from the module `solution` by name, or None if they never import it."""
    names, modules = [], set()
    nodes = nodes_in(checks)
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "solution":
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Import):
            modules |= {a.asname or a.name for a in node.names if a.name == "solution"}
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            names.append(node.attr)
    return [name for name in dict.fromkeys(names) if name != "*"] if names or modules else None


def resolve_names(
    tests: list[ast.stmt], entry_point: str, solution: list[ast.stmt]
) -> tuple[list[str], list[str]]:
    """Sort the names that the tests lack into (imports to add, names to take from the program).

    Modules and built-ins never come from the program, which could have replaced them.
    """
    imports, names = [], []
    for name in names_free(tests):
        imported = [n for n in solution if isinstance(n, Import) and name in names_bound([n])]
        if name == entry_point:
            names.append(name)
        elif imported:
            imports.append(unparse(imported))
        elif name in sys.stdlib_module_names and name not in names_bound(solution):
            imports.append(f"import {name}")
        elif not hasattr(builtins, name):
            names.append(name)
    return imports, names


def missing_calls(checks: list[ast.stmt], entry_point: str) -> list[str]:
    """The calls of `check` and `test_*` that the tests leave to a harness or to pytest."""
    calls = [f"check({entry_point})"] if _has_check(checks) else []
    calls += [f"{n.name}()" for n in checks if isinstance(n, Function) and n.name[:4] == "test"]
    called = names_read(checks)
    return [call for call in calls if call.partition("(")[0] not in called]


def _has_check(checks: list[ast.stmt]) -> bool:
    return any(isinstance(n, Function) and n.name == "check" and n.args.args for n in checks)


def mend_checks(nodes: list[ast.stmt]) -> bool:
    """Change the script in place, and say whether there was anything to change."""
    changes = [_assert_results(nodes), _assert_comparisons(nodes), _uncatch_asserts(nodes)]
    return any(changes)


def _assert_results(nodes: list[ast.stmt]) -> bool:
    """No runner reads what a test returns."""
    changed = False
    for node in (node for body in _bodies(nodes) for node in body):
        match node:
            case ast.FunctionDef(
                name, ast.arguments(args=[] | [ast.arg("self")]), [*_, ast.Return(check)]
            ) if name.startswith("test") and check and _is_check(check):
                node.body[-1:] = ast.Assert(check), ast.Return(ast.Constant(True))
                changed = True
    return changed


def _assert_comparisons(nodes: list[ast.stmt]) -> bool:
    changed = False
    for body in _bodies(nodes):
        for index, node in enumerate(body):
            match node:
                case ast.Assert(ast.Tuple([check, ast.Constant(str()) | ast.JoinedStr()])):
                    pass
                case ast.Expr(ast.Call(ast.Name("print"), [ast.Compare(ops=[ast.Eq()]) as check])):
                    pass
                case ast.Expr(ast.Tuple([check, *_]) | check) if _is_check(check):
                    pass
                case _:
                    continue
            body[index], changed = ast.Assert(check), True
    return changed


def _uncatch_asserts(nodes: list[ast.stmt]) -> bool:
    """Let an assert fail through the `try` around it, which still catches the program's errors."""
    tries = [node for body in _bodies(nodes) for node in body if _may_catch_assert(node)]
    for attempt in tries:
        attempt.handlers.insert(0, ast.ExceptHandler(ast.Name(_FAILED), None, [ast.Raise()]))
        for body in _bodies(attempt.body):
            for index, node in enumerate(body):
                if isinstance(node, ast.Assert):
                    failure = statements(f"raise {_FAILED}({ast.unparse(node)!r})")
                    body[index] = ast.If(ast.UnaryOp(ast.Not(), node.test), failure, [])
    if tries:
        start = next(i for i, node in enumerate(nodes) if not isinstance(node, ast.Expr | Import))
        nodes[start:start] = statements(f"class {_FAILED}(AssertionError): pass")
    return bool(tries)


def _may_catch_assert(node: ast.stmt) -> TypeGuard[ast.Try]:
    if not isinstance(node, ast.Try):
        return False
    kinds = [name for h in node.handlers for name in (names_read([h.type]) if h.type else _WIDE)]
    asserts = any(isinstance(n, ast.Assert) for body in _bodies(node.body) for n in body)
    return asserts and not _WIDE.isdisjoint(kinds)


def _is_check(node: ast.expr) -> bool:
    match node:
        case ast.BoolOp(values=values):
            return all(map(_is_check, values))
        case ast.Call(ast.Name("all"), [ast.GeneratorExp(check) | ast.ListComp(check)]):
            return _is_check(check)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in _CHECKING
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _bodies(nodes: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    yield nodes
    for node in nodes:
        for part in ("body", "orelse", "finalbody", "handlers"):
            if inner := getattr(node, part, None):
                yield from _bodies(inner)


def replaced_by(tests: str) -> tuple[str, ...]:
    """The dotted names that the tests replace in modules, and so mean for the program too."""
    is_captured = "capsys" in tests or "capfd" in tests
    streams = {"stdin": False, "stdout": is_captured, "stderr": is_captured}
    paths = {f"sys.{name}" for name, captured in streams.items() if captured or name in tests}
    nodes = nodes_in(statements(tests))
    modules = _imported(nodes)
    paths.update(path for node in nodes for path in _targets(node, modules))
    # The tests' `solution` is the program's own module already.
    return tuple(sorted(p for p in paths if "." in p and not p.startswith(("solution.", "__"))))


def seeded_by(tests: str) -> tuple[str, ...]:
    nodes = nodes_in(statements(tests))
    modules = _imported(nodes)
    called = {_path(node.func, modules) for node in nodes if isinstance(node, ast.Call)}
    return tuple(path for path in ("random.seed", "numpy.random.seed") if path in called)


def _targets(node: ast.AST, modules: dict[str, str]) -> Iterator[str]:
    match node:
        case ast.Attribute(ctx=ast.Store()):
            yield _path(node, modules)
        case ast.Call(ast.Name("patch" | "setattr") | ast.Attribute(attr="patch" | "setattr")) | (
            ast.Call(ast.Attribute(attr="object"))
        ):
            match node.args:
                case [ast.Constant(str(path)), *_]:
                    yield path
                case [owner, ast.Constant(str(name)), *_]:
                    yield _path(ast.Attribute(owner, name), modules)


def _path(node: ast.expr, modules: dict[str, str]) -> str:
    """The full name of something that is reached through an import, or ""."""
    if isinstance(node, ast.Attribute) and (owner := _path(node.value, modules)):
        return f"{owner}.{node.attr}"
    return modules.get(node.id, "") if isinstance(node, ast.Name) else ""


def _imported(nodes: list[ast.AST]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            paths |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                paths[alias.asname or package] = alias.name if alias.asname else package
    return paths
