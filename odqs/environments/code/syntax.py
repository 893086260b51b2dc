"""Parse and inspect source that may not be valid Python: a model's, or a row's starter code."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_FILE = "<model-written>"
# Python 3.11 keeps the depth of the tree that it is building in state that threads share.
_PARSING = threading.Lock()
# A model's "\d" is no concern of the user's. catch_warnings would not be safe across threads.
warnings.filterwarnings("ignore", module=_FILE)


@dataclass(frozen=True)
class Block:
    """A block of code. `text` is as written, `source` is dedented, and `tree` is its parse."""

    text: str
    source: str
    tree: ast.Module | SyntaxError

    @property
    def statements(self) -> list[ast.stmt]:
        return self.tree.body if isinstance(self.tree, ast.Module) else []


def block_of(text: str) -> Block:
    lines = lines_of(text)
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip())]
    # Unlike textwrap.dedent, this is not put off by a flush-left comment or string.
    source = "\n".join(line.removeprefix(margin) for line in lines)
    return Block("\n".join(lines), source, parse(source))


def lines_of(message: str) -> list[str]:
    """Split into lines, and turn the no-break spaces that web pages indent with into spaces."""
    lines = message.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [line.lstrip(" \xa0").rjust(len(line)) for line in lines]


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


def nodes_in(roots: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for root in roots for node in ast.walk(root)]


def names_read(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that the nodes read, in order of first appearance."""
    names = [n for n in nodes_in(nodes) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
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


def unparse(nodes: Iterable[ast.AST]) -> str:
    return "\n".join(ast.unparse(node) for node in nodes)


def starter_statements(starter: str) -> list[ast.stmt]:
    """The statements of starter code, whose last function may have no body."""
    # The body is indented further than any definition will be.
    return statements(starter) or statements(f"{starter.rstrip()}\n{' ' * 32}pass")


def split_method(entry_point: str) -> tuple[str, str]:
    """The class and the name in `Solution().halve` or `Solution.halve`. A function has no class."""
    owner, _, name = entry_point.rpartition(".")
    return owner.removesuffix("()"), name


def method_in(nodes: list[ast.stmt], name: str = "") -> tuple[str, Function | None]:
    """The class, or "", and the function of that name. With no name, the last public one."""
    found: tuple[str, Function | None] = "", None
    for node in nodes:
        owner, members = (node.name, node.body) if isinstance(node, ast.ClassDef) else ("", [node])
        for member in members:
            if isinstance(member, Function) and (
                member.name == name if name else not member.name.startswith("_")
            ):
                found = owner, member
    return found


def holds(statement: str, starter: str) -> bool:
    return "".join(starter.split()) in "".join(statement.split())


def with_starter(statement: str, starter: str) -> str:
    """The statement, followed by the starter code unless it holds that already."""
    if holds(statement, starter):
        return statement.strip()
    return f"{statement.strip()}\n\nUse this starter code:\n```python\n{starter}\n```"
