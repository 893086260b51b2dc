"""Read HumanEval, MBPP and OpenCoder-style rows into one set of fields.

question     all that student and teacher may see
reference    a solution, or ""
entry_point  the function or class to write
context      code that the task supplies, such as imports and other functions
stub         the entry point's signature and docstring, or "" if the task is prose
tests        a script that raises unless the program is right
names        what the tests take from the program, separated by spaces
"""

import ast
import builtins
import contextlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from odqs.environments.code.blocks import block_of, fenced_blocks, lines_of
from odqs.environments.code.syntax import (
    Definition,
    Function,
    Import,
    names_bound,
    names_free,
    names_read,
    parse,
    statements,
    unparse,
)
from odqs.tasks.task import Column, RowError

COLUMNS = (
    Column("question", ("prompt", "instruction", "text", "problem")),
    Column("tests", ("test_list", "testcase", "testcases", "test_cases", "test")),
    Column("reference", ("canonical_solution", "code", "solution", "output"), required=False),
    Column("entry_point", required=False),
    Column("setup", ("test_setup_code", "test_imports"), required=False),
)


def read_problem(row: Mapping[str, Any]) -> dict[str, str]:
    statement = "\n".join(lines_of(_text(row, "question")))
    reference = _text(row, "reference") if "reference" in row else ""
    setup, tests = _script(row, "setup"), _script(row, "tests")
    if not (checks := statements(tests)):
        raise RowError('"tests" is empty')
    solution = block_of(reference).statements or [
        node for block in fenced_blocks(reference) for node in block.statements
    ]
    script = [*statements(setup), *checks]
    entry_point = str(row.get("entry_point", "")).strip() or _find_entry_point(
        statement, checks, solution, defined=names_bound(script, nested=True)
    )
    if not entry_point.isidentifier():
        raise RowError(f'"entry_point" must be the name of a function, not {entry_point!r}')
    context, stub = _split_prompt(statement, entry_point)
    tests = "\n".join(filter(None, [context, setup, tests, *_missing_calls(checks, entry_point)]))
    imports, names = _resolve_names(statements(tests), entry_point, solution)
    if entry_point not in names:
        raise RowError(f'the tests never use "{entry_point}", or define it themselves')
    return {
        "question": statement if stub else _with_example(statement, entry_point, setup, checks),
        "reference": reference,
        "entry_point": entry_point,
        "context": context,
        "stub": stub,
        "tests": "\n".join([*imports, tests]),
        "names": " ".join(names),
    }


def _text(row: Mapping[str, Any], column: str) -> str:
    if not isinstance(value := row[column], str):
        raise RowError(f'"{column}" must be text, not {type(value).__name__}')
    return value


def _script(row: Mapping[str, Any], column: str) -> str:
    """Code that is given as text, as a list of lines, or as such a list written in a CSV cell."""
    value = row.get(column, "")
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _read_list(value, column)
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise RowError(f'"{column}" must be Python code, or a list of assert statements as text')
    script = "\n".join(line for item in items for line in lines_of(item))
    if not statements(script):
        script = "\n".join(block_of(item).source for item in items)
    if isinstance(error := parse(script), SyntaxError):
        raise RowError(f'"{column}" is not valid Python: {error.msg}, in {error.text!r:.100}')
    return script


def _read_list(cell: str, column: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell)
    match statements(cell.strip()):
        # NumPy prints an array with no commas, which Python would read as one long string.
        case [ast.Expr(ast.List([_]))] if re.search(r"""['"]\n ['"]""", cell):
            return _read_list(re.sub(r"""(['"])\n (['"])""", r"\1, \2", cell), column)
        case [ast.Expr(ast.List(items))] if all(isinstance(i, ast.Constant) for i in items):
            return [ast.literal_eval(item) for item in items]
    raise RowError(f'"{column}" starts like a list, but is neither JSON nor a Python list')


def _find_entry_point(
    statement: str, checks: list[ast.stmt], solution: list[ast.stmt], defined: set[str]
) -> str:
    used = [name for name in names_read(checks) if name not in defined]
    if (prompt := statements(statement)) and isinstance(prompt[-1], Function):
        return prompt[-1].name
    offered = [node.name for node in solution if isinstance(node, Definition)]
    if tested := [name for name in used if name in offered]:
        return tested[0]
    if _has_check(checks) and offered:
        return offered[-1]
    calls = (node for check in checks for node in ast.walk(check) if isinstance(node, ast.Call))
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    for name in used:
        if name in called and not hasattr(builtins, name):
            return name
    raise RowError('cannot tell which function the tests are for. Add an "entry_point" column')


def _split_prompt(statement: str, entry_point: str) -> tuple[str, str]:
    """If the statement is code that ends in the function to write: (what precedes it, its stub)."""
    nodes = statements(statement) or statements(f"{statement.rstrip()}\n    pass")
    if not (nodes and isinstance(last := nodes[-1], Function) and last.name == entry_point):
        return "", ""
    lines = statement.split("\n")
    start = min(node.lineno for node in (last, *last.decorator_list)) - 1
    return "\n".join(lines[:start]).strip(), "\n".join(lines[start:]).rstrip()


def _has_check(checks: list[ast.stmt]) -> bool:
    return any(isinstance(n, Function) and n.name == "check" and n.args.args for n in checks)


def _missing_calls(checks: list[ast.stmt], entry_point: str) -> list[str]:
    """The calls of `check` and `test_*` that the tests leave to a harness or to pytest."""
    calls = [f"check({entry_point})"] if _has_check(checks) else []
    calls += [f"{n.name}()" for n in checks if isinstance(n, Function) and n.name[:4] == "test"]
    called = names_read(checks)
    return [call for call in calls if call.partition("(")[0] not in called]


def _resolve_names(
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


def _with_example(statement: str, entry_point: str, setup: str, checks: list[ast.stmt]) -> str:
    asserts = [node for check in checks for node in ast.walk(check) if isinstance(node, ast.Assert)]
    lines = [re.sub(r"\bcandidate\(", f"{entry_point}(", ast.unparse(node)) for node in asserts]
    examples = [line for line in lines if re.search(rf"\b{entry_point}\(", line)]
    # Showing the only test would let a program pass by returning its expected value.
    if not examples or len(set(lines)) < 2:
        return f"{statement.strip()}\n\nName it `{entry_point}`."
    example = "\n".join(filter(None, [setup.strip(), examples[0]]))
    return f"{statement.strip()}\n\nYour code should pass this test:\n{example}"
