"""Starter code: the signatures that the student is given to fill in."""

import ast
import copy
import re

from odqs.environments.code.syntax import Definition, Function, statements, unparse


def starter_statements(starter: str) -> list[ast.stmt]:
    """The statements of starter code, whose last function may have no body."""
    last = [line for line in starter.split("\n") if re.match(r"\s*(async )?def ", line)][-1:]
    margin = "".join(re.findall(r"^\s*", line)[0] for line in last)
    return statements(starter) or statements(f"{starter.rstrip()}\n{margin}    pass")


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


def signatures(solution: list[ast.stmt], names: list[str], tests: str, *, defaults: bool) -> str:
    """Starter code for these names of a solution's, with the methods that the tests mention."""
    mentioned = {"__init__", *re.findall(r"\.(\w+)", tests)}

    def outline(node: Definition) -> Definition:
        node, body = copy.deepcopy(node), list[ast.stmt]()
        if isinstance(node, ast.ClassDef):
            body += [
                outline(n) for n in node.body if isinstance(n, Function) and n.name in mentioned
            ]
        elif not defaults:
            node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        plain = ("property", "staticmethod", "classmethod")
        node.decorator_list = [d for d in node.decorator_list if ast.unparse(d) in plain]
        node.body = body or [ast.Expr(ast.Constant(...))]
        return node

    defined = {node.name: node for node in solution if isinstance(node, Definition)}
    others = [f"{name} = ..." for name in names if name not in defined]
    outlines = [unparse([outline(node)]) for name, node in defined.items() if name in names]
    return "\n\n".join([*outlines, *others])


def holds(statement: str, starter: str) -> bool:
    return "".join(starter.split()) in "".join(statement.split())


def with_starter(statement: str, starter: str) -> str:
    """The statement, followed by the starter code unless it holds that already."""
    if holds(statement, starter):
        return statement.strip()
    return f"{statement.strip()}\n\nUse this starter code:\n```python\n{starter}\n```"


def naming_all(question: str, names: list[str]) -> str:
    """The question, with a request for each of these names that it does not mention."""
    words = set(re.findall(r"\w+", question))
    missing = ", ".join(f"`{name}`" for name in names if name not in words)
    return f"{question}\n\nAlso define {missing}." if missing else question
