"""Find what tests change in modules, and so mean for the program too. Names are dotted."""

import ast
import re
from collections.abc import Iterator

from odqs.environments.code.syntax import statements

_MAY_REPLACE = re.compile(r"patch|setattr|\.\w+ *=(?!=)")
_STREAMS = {
    "sys.stdout": re.compile(r"stdout|\bcap(sys|fd)"),
    "sys.stderr": re.compile(r"stderr|\bcap(sys|fd)"),
    "sys.stdin": re.compile(r"stdin"),
}


def replaced_by(tests: str) -> tuple[str, ...]:
    paths = {path for path, sign in _STREAMS.items() if sign.search(tests)}
    if _MAY_REPLACE.search(tests):
        nodes = _nodes(tests)
        modules = _imported(nodes)
        paths.update(path for node in nodes for path in _targets(node, modules))
    # The tests' `solution` is the program's own module already.
    return tuple(sorted(p for p in paths if "." in p and not p.startswith(("solution.", "__"))))


def seeded_by(tests: str) -> tuple[str, ...]:
    if "seed(" not in tests:
        return ()
    nodes = _nodes(tests)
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


def _nodes(tests: str) -> list[ast.AST]:
    return [node for statement in statements(tests) for node in ast.walk(statement)]
