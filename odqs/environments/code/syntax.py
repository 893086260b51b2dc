"""Parse and inspect model-written source, which may not be valid Python."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_FILE = "<model-written>"
# Python 3.11 keeps the depth of the tree that it is building in state that threads share.
_PARSING = threading.Lock()
# A model's "\d" is no concern of the user's. catch_warnings would not be safe across threads.
warnings.filterwarnings("ignore", module=_FILE)


def parse(source: str) -> ast.Module | SyntaxError:
    try:
        with _PARSING:
            return ast.parse(source, _FILE)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def statements(source: str) -> list[ast.stmt]:
    """The top-level statements, or none if the source does not parse."""
    tree = parse(source)
    return tree.body if isinstance(tree, ast.Module) else []


def names_read(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that the nodes read, in order of first appearance."""
    names = [
        node
        for root in nodes
        for node in ast.walk(root)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    ]
    names.sort(key=lambda name: (name.lineno, name.col_offset))
    return list(dict.fromkeys(name.id for name in names))


def names_bound(nodes: Iterable[ast.AST], *, nested: bool = False) -> set[str]:
    """What the nodes define in their own scope or, with `nested`, in any scope."""
    names = set()
    for node in _walk(nodes, nested=nested):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, Definition | ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def names_free(nodes: list[ast.stmt]) -> list[str]:
    bound = names_bound(nodes, nested=True)
    return [name for name in names_read(nodes) if name not in bound]


def returns(nodes: Iterable[ast.AST]) -> bool:
    """Whether the nodes return or yield outside any function, as a bare body does."""
    return any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in _walk(nodes))


def _walk(nodes: Iterable[ast.AST], *, nested: bool = False) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if nested or not isinstance(node, Definition | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


def is_stub(node: ast.stmt) -> bool:
    """A function whose body is only a docstring, `pass` or `...`, or a `Solution` of only such."""
    if isinstance(node, ast.ClassDef) and node.name == "Solution":
        return all(map(is_stub, node.body))
    return isinstance(node, Function) and all(
        isinstance(line, ast.Pass)
        or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )


def takes_self(function: Function) -> bool:
    return [parameter.arg for parameter in function.args.args[:1]] == ["self"]


def unparse(nodes: Iterable[ast.AST]) -> str:
    return "\n".join(ast.unparse(node) for node in nodes)
