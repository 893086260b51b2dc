"""Read the rows of code sets into one set of fields.

question     all that student and teacher may see
reference    a solution, or ""
entry_point  the function or class to write, or "" for a program that reads standard input
context      code that the task supplies, such as imports and other functions
stub         the entry point's signature and any docstring, or "" if the task is prose
tests        a script of tests, or "" if the task has cases
names        what the tests take from the program without importing it, separated by spaces

Only some tasks have these:

starter      the code that the question gives to fill in
imported     what the tests import from the program by name, separated by spaces
method       the method of the class `entry_point` that is tested
cases        JSON: each input, or list of arguments, with its output
"""

import ast
import copy
from collections.abc import Mapping
from typing import Any

from odqs.core.markdown import fences
from odqs.environments.code.cases import cases_of, first_solution, read_contest
from odqs.environments.code.checks import (
    find_entry_point,
    imported_names,
    missing_calls,
    resolve_names,
    split_entry_point,
)
from odqs.environments.code.harness import SUPPLIED, callable_of
from odqs.environments.code.syntax import (
    Definition,
    Function,
    block_of,
    holds,
    lines_of,
    method_in,
    names_bound,
    names_read,
    nodes_in,
    parse,
    starter_statements,
    statements,
    unparse,
    with_starter,
)
from odqs.tasks import Column, RowError, list_in

_QUESTION = "prompt instruction text problem complete_prompt question_content description"
_TESTS = """
    test_list testcase testcases test_cases test test_code input_output public_test_cases
    public_tests
"""
# What contest problems have besides.
CONTEST_COLUMNS = (
    Column("starter", ("starter_code", "code_prompt"), required=False),
    Column("private_tests", ("private_test_cases",), required=False),
    Column("generated_tests", required=False),
    Column("solutions", required=False),
)
COLUMNS = (
    Column("question", (*_QUESTION.split(), "problem_description")),
    Column("tests", tuple(_TESTS.split())),
    Column("reference", ("canonical_solution", "code", "solution", "output"), required=False),
    Column("entry_point", required=False),
    Column("setup", ("test_setup_code", "test_imports"), required=False),
    *CONTEST_COLUMNS,
)


def read_problem(row: Mapping[str, Any], *, discreet: bool = False) -> dict[str, str]:
    """With `discreet`, starter code that is made from the reference shows no default value."""
    statement = "\n".join(lines_of(_text_of(row, "question")))
    starter = "\n".join(lines_of(_text_of(row, "starter"))).strip("\n").rstrip()
    reference, setup = _text_of(row, "reference"), _script_of(row, "setup")
    if not (cases := cases_of(row)):
        return _read_scripted(row, statement, starter, reference, setup, discreet)
    fields = read_contest(statement, starter, cases)
    context, stub = _split_prompt(starter, fields["entry_point"])
    return fields | {
        "reference": reference or first_solution(row.get("solutions")),
        "context": "\n".join(filter(None, [setup, context])),
        "stub": stub,
        "tests": "",
        "names": "",
        **_filled(starter=starter),
    }


def _read_scripted(
    row: Mapping[str, Any], statement: str, starter: str, reference: str, setup: str, discreet: bool
) -> dict[str, str]:
    tests = _script_of(row, "tests")
    if not (checks := statements(tests)):
        raise RowError('"tests" is empty')
    solution = _solution_of(reference)
    imported = imported_names(checks) if "solution" in tests else None
    entry_point, method = split_entry_point(
        str(row.get("entry_point", "")).strip()
        or find_entry_point(statement, starter, setup, checks, solution, imported or []),
        starter,
        checks,
    )
    context, stub = _split_prompt(statement, entry_point)
    if stub:
        starter = ""
    elif method:
        context, setup = setup, ""
    else:
        context, stub = _split_prompt(starter, entry_point)
        # Starter code that the question quotes adds nothing.
        if not context and imported is None and holds(statement, starter):
            starter = stub = ""
    calls = missing_calls(checks, callable_of(entry_point, method))
    tests = "\n".join(filter(None, [context, setup, tests, *calls]))
    imports, names = resolve_names(statements(tests), entry_point, solution)
    if method and "import *" in context:
        names = [name for name in names if name == entry_point]
    if entry_point not in (*names, *(imported or ())):
        raise RowError(f'the tests never use "{entry_point}", or define it themselves')
    wanted = list(dict.fromkeys([*(imported or ()), *names]))
    wanted = [name for name in wanted if name not in SUPPLIED]
    if not (starter or stub) and (method or imported is not None):
        # The row has no starter code, so it gets some if anything gives the signatures.
        if entry_point in names_bound(solution):
            starter = _signatures(solution, wanted, tests, defaults=not discreet)
        elif method:
            starter = f"class {entry_point}:\n    def {method}(self, ...):"
    if starter:
        question = with_starter(statement, starter)
    elif stub:
        question = statement
    else:
        question = _with_example(statement, entry_point, setup, checks)
    return {
        "question": question,
        "reference": reference,
        "entry_point": entry_point,
        "context": context,
        "stub": stub,
        "tests": "\n".join([*imports, tests]),
        "names": " ".join(names),
        **_filled(starter=starter, method=method, imported=" ".join(imported or ())),
    }


def shows_no_test(fields: Mapping[str, str]) -> bool:
    """Whether the question says what to write by other means than an example from the tests."""
    return bool(fields["stub"]) or "starter" in fields or "cases" in fields


def call_of(fields: Mapping[str, str]) -> str:
    """The entry point with the names of its parameters, if the reference gives them."""
    name = fields["entry_point"]
    if not (function := method_in(_solution_of(fields["reference"]), name)[1]):
        return name
    arguments = function.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(arguments)})"


def _solution_of(reference: str) -> list[ast.stmt]:
    fenced = (node for fence in fences(reference) for node in block_of(fence.code).statements)
    return block_of(reference).statements or list(fenced)


def _filled(**fields: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}


def _split_prompt(statement: str, entry_point: str) -> tuple[str, str]:
    """If the statement is code that ends in the function to write: (what precedes it, its stub)."""
    nodes = starter_statements(statement)
    if not (nodes and isinstance(last := nodes[-1], Function) and last.name == entry_point):
        return "", ""
    lines = statement.split("\n")
    start = min(node.lineno for node in (last, *last.decorator_list)) - 1
    return "\n".join(lines[:start]).strip(), "\n".join(lines[start:]).rstrip()


def _with_example(statement: str, entry_point: str, setup: str, checks: list[ast.stmt]) -> str:
    asserts = [node for node in nodes_in(checks) if isinstance(node, ast.Assert)]
    lines = [ast.unparse(node).replace("candidate(", f"{entry_point}(") for node in asserts]
    examples = [line for line in lines if entry_point in names_read(statements(line))]
    # Showing the only test would let a program pass by returning its expected value.
    if not examples or len(set(lines)) < 2:
        return f"{statement.strip()}\n\nName it `{entry_point}`."
    example = "\n".join(filter(None, [setup.strip(), examples[0]]))
    return f"{statement.strip()}\n\nYour code should pass this test:\n{example}"


def _signatures(solution: list[ast.stmt], names: list[str], tests: str, *, defaults: bool) -> str:
    """Starter code for these names of a solution's, with the methods that the tests mention."""
    nodes = nodes_in(statements(tests))
    mentioned = {"__init__", *(node.attr for node in nodes if isinstance(node, ast.Attribute))}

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


def _text_of(row: Mapping[str, Any], column: str) -> str:
    if not isinstance(value := row.get(column, ""), str):
        raise RowError(f'"{column}" must be text, not {type(value).__name__}')
    return value


def _script_of(row: Mapping[str, Any], column: str) -> str:
    """Code that is given as text, as a list of lines, or as such a list written in a CSV cell."""
    items = list_in(row.get(column, ""), column)
    if not all(isinstance(item, str) for item in items):
        raise RowError(f'"{column}" must be Python code, or a list of assert statements as text')
    script = "\n".join(line for item in items for line in lines_of(item))
    if not statements(script):
        script = "\n".join(block_of(item).source for item in items)
    if isinstance(error := parse(script), SyntaxError):
        raise RowError(f'"{column}" is not valid Python: {error.msg}, in {error.text!r:.100}')
    return script
