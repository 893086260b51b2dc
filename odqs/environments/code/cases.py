"""Tests that are inputs and outputs, and the adapters of the public sets that have such tests."""

import ast
import base64
import json
import pickletools
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from odqs.environments.code.syntax import (
    method_in,
    names_read,
    split_method,
    starter_statements,
    statements,
    with_starter,
)
from odqs.tasks import Cells, Layout, RowError, sharded, unpacked

# This leaves room for the problem and its solution within the limit on a task's size.
MAX_CASE_CHARACTERS = 220_000
_MAX_PACKED_BYTES = 2**28
MORE_CASES = ("private_tests", "generated_tests")
STDIN_REQUEST = (
    "Write a complete Python program that reads standard input and prints to standard output."
)
# CodeContests numbers its languages.
_PYTHON = (3, "PYTHON3")

_CODECONTESTS_CASES = ("public_tests", "private_tests", "generated_tests")
_LIVECODEBENCH_CASES = ("public_test_cases", "private_test_cases")


class Cases(NamedTuple):
    """Inputs with their outputs. With `calls`, an input is a list of arguments, and else text."""

    pairs: list[tuple[Any, Any]]
    calls: bool = False
    function: str = ""
    # Whether each output is a list of one value, as APPS and TACO wrap some problems' results.
    may_be_wrapped: bool = False


def cases_of(row: Mapping[str, Any]) -> Cases | None:
    """The row's public and private cases together, or None if its tests are code."""
    named = str(row.get("entry_point", "")).strip()
    if (first := _cases_in(row["tests"], "tests", named)) is None:
        for column in MORE_CASES:
            if unpacked(row.get(column, [])) != []:
                raise RowError(
                    f'"{column}" cannot be run beside the script in "tests". Add its tests to the '
                    f'script, or set tasks.columns.{column} to ""'
                )
        return None
    found = [first]
    for column in MORE_CASES:
        if (cell := unpacked(row.get(column, []))) != []:
            if (more := _cases_in(cell, column, first.function)) is None:
                raise RowError(f'"{column}" must hold inputs and outputs, as "tests" does')
            found.append(more)
    if not (found := [cases for cases in found if cases.pairs]):
        raise RowError("there is no test case")
    if any(cases.calls != found[0].calls for cases in found):
        raise RowError("some test cases call a function, and others give standard input")
    pairs = _distinct(pair for cases in found for pair in cases.pairs)
    return found[0]._replace(pairs=pairs, may_be_wrapped=all(c.may_be_wrapped for c in found))


def first_solution(cell: Any) -> str:
    """The first of a row's solutions that is Python 3, or ""."""
    match unpacked(cell):
        case {"language": list(languages), "solution": list(texts)}:
            listed = [t for t, name in zip(texts, languages, strict=False) if name in _PYTHON]
        case list(texts):
            listed = texts
        case text:
            listed = [text]
    for text in listed:
        if isinstance(text, str):
            nodes = statements(text)
            if nodes and not {"raw_input", "xrange"} & set(names_read(nodes)):
                return text.replace("\r\n", "\n")
    return ""


def read_contest(statement: str, starter: str, cases: Cases) -> dict[str, str]:
    """The fields that cases decide: `question`, `entry_point`, `cases` and any `method`."""
    question = with_starter(statement, starter)
    if not cases.calls:
        return {
            "question": f"{question}\n\n{STDIN_REQUEST}",
            "entry_point": "",
            "cases": json.dumps(cases.pairs),
        }
    owner, name = split_method(cases.function)
    its_owner, function = method_in(starter_statements(starter), name)
    owner, name = owner or its_owner, function.name if function else name
    if not (name.isidentifier() and (owner or name).isidentifier()):
        raise RowError('cannot tell which function the cases are for. Add an "entry_point" column')
    if not function:
        question += f"\n\nName it `{name}`" + (f", in a class `{owner}`." if owner else ".")
    returned = ast.unparse(function.returns).lower() if function and function.returns else ""
    is_wrapped = cases.may_be_wrapped and not returned.startswith("list")
    pairs = [(given, due[0] if is_wrapped else due) for given, due in cases.pairs]
    fields = {"question": question, "entry_point": owner or name, "cases": json.dumps(pairs)}
    return fields | ({"method": name} if owner else {})


def _cases_in(cell: Any, column: str, function: str) -> Cases | None:
    """The cases in a cell, or None if it holds code. `function` is the one that the row names."""
    match _unpacked_cases(cell, column):
        case {"inputs": inputs, "outputs": outputs} | {"input": inputs, "output": outputs} as table:
            head, wraps = table, bool(table.get("fn_name"))
        case [Mapping(), *_] as listed:
            if not all(isinstance(c, Mapping) and {"input", "output"} <= c.keys() for c in listed):
                raise RowError(f'each case in "{column}" needs an "input" and an "output"')
            inputs, outputs = ([case[key] for case in listed] for key in ("input", "output"))
            head, wraps = listed[0], False
        case _:
            return None
    if not (isinstance(inputs, list) and isinstance(outputs, list)) or len(inputs) != len(outputs):
        raise RowError(f'"{column}" needs a list of inputs, and a list of as many outputs')
    pairs = list(zip(inputs, outputs, strict=True))
    function, kind = function or str(head.get("fn_name") or ""), head.get("testtype")
    if kind == "stdin" or not (function or kind == "functional"):
        return Cases([(_stream(given, column), _stream(due, column)) for given, due in pairs])
    if all(isinstance(given, list) for given in inputs):
        wrapped = wraps and all(isinstance(due, list) and len(due) == 1 for due in outputs)
        return Cases(pairs, True, function, wrapped)
    return Cases([_call(given, due, column) for given, due in pairs], True, function)


def _unpacked_cases(cell: Any, column: str) -> Any:
    """A cell's lists and mappings, whether they were saved as they are, as text or packed."""
    # This is zlib's header in base64.
    if isinstance(cell, str) and cell.strip().startswith("eJ") and len(cell.split()) == 1:
        cell = _packed_text(cell.strip(), column)
    return unpacked(cell)


def too_large(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    """Why a public set's row is passed over, if its cases do not fit in a task, or else ""."""
    size = sum(len(str(_unpacked_cases(row.get(column), column))) for column in columns)
    if size <= MAX_CASE_CHARACTERS:
        return ""
    return (
        f"whose test cases have {size:,} characters, where a task holds {MAX_CASE_CHARACTERS:,}. "
        "Without its largest cases, a wrong program could pass"
    )


def _distinct(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The cases in order, without exact repeats."""
    try:
        return list({json.dumps(pair): pair for pair in pairs}.values())
    except (TypeError, ValueError) as error:
        raise RowError(f"a test case is not JSON: {error}") from None


def _stream(value: Any, column: str) -> str:
    """Text, which some rows give as a list of lines."""
    lines = value if isinstance(value, list) else [value]
    if not all(isinstance(line, str | int | float) for line in lines):
        raise RowError(
            f'a case in "{column}" is not text to read or print. If these are the arguments of a '
            'function, name it in an "entry_point" column'
        )
    return "\n".join(map(str, lines)).replace("\r\n", "\n")


def _call(given: Any, due: Any, column: str) -> tuple[list[Any], Any]:
    """LiveCodeBench writes each argument as a line of JSON, and some of its copies in Python."""

    def value(text: str) -> Any:
        with suppress(ValueError):
            return json.loads(text)
        return ast.literal_eval(text)

    with suppress(ValueError, SyntaxError, TypeError, AttributeError, RecursionError):
        return [value(line) for line in given.strip().split("\n")], value(due)
    raise RowError(
        f'a case in "{column}" is neither a list of arguments nor JSON with one on each line'
    )


def _packed_text(cell: str, column: str) -> str:
    """LiveCodeBench's private cases are JSON text, pickled, compressed and put in base64.

    Loading a pickle can run code, so it is only scanned for the text, which stands in it as it is.
    """
    with suppress(ValueError, zlib.error):
        data = zlib.decompressobj().decompress(base64.b64decode(cell), _MAX_PACKED_BYTES)
        framing = ("PROTO", "FRAME", "MEMOIZE", "BINPUT", "STOP")
        parts = (value for op, value, _ in pickletools.genops(data) if op.name not in framing)
        if isinstance(text := next(parts, None), str) and next(parts, parts) is parts:
            return text
    raise RowError(
        f'"{column}" is packed, and is not plain text of at most {_MAX_PACKED_BYTES >> 20} MB. '
        "Save it as JSON"
    )


def _apps(row: Cells) -> Cells | str:
    return too_large(row, ("input_output",)) or {"solutions": first_solution(row["solutions"])}


def _codecontests(row: Cells) -> Cells | str:
    reference = first_solution(row["solutions"])
    return too_large(row, _CODECONTESTS_CASES) or {"solutions": "", "reference": reference}


def _livecodebench(row: Cells) -> Cells | str:
    return too_large(row, _LIVECODEBENCH_CASES) or {}


def _leetcode(row: Cells) -> Cells:
    """Its `prompt` is the code that solutions may use."""
    if "." not in str(row["entry_point"]):
        return {}
    question = row.get("problem_description") or row["query"]
    return {"question": question, "setup": row["prompt"], "reference": row["completion"]}


def _lost_in_conversation(row: Cells) -> Cells | str:
    """Its starter code and its solution belong to the full prompt, which the task no longer has."""
    if not row.get("public_test_cases"):
        return {"starter_code": "", "private_test_cases": ""}
    metadata = unpacked(row.get("metadata"))
    if not (isinstance(metadata, Mapping) and (name := metadata.get("func_name"))):
        return "with no function to call"
    cells = {"tests": row["public_test_cases"], "entry_point": name}
    return too_large(row, _LIVECODEBENCH_CASES) or cells | {"starter_code": "", "reference": ""}


_layout = partial(Layout, facts=False)
LAYOUTS = (
    sharded("code", _lost_in_conversation),
    _layout("APPS or TACO", ("input_output", "solutions"), _apps, column="solutions"),
    _layout(
        "CodeContests",
        ("description", "public_tests", "private_tests", "solutions"),
        _codecontests,
        column="solutions",
    ),
    _layout(
        "LiveCodeBench",
        _LIVECODEBENCH_CASES,
        _livecodebench,
        column="private_tests",
    ),
    _layout(
        "LeetCodeDataset",
        ("prompt", "query", "completion", "entry_point"),
        _leetcode,
        column="setup",
    ),
)
