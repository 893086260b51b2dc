"""Public code sets whose rows need more than other names for their columns."""

from functools import partial

from odqs.environments.code.cases import MAX_CASE_CHARACTERS, cases_in, within_limit
from odqs.environments.code.contests import first_solution
from odqs.environments.code.shards import SHARDS
from odqs.tasks.layouts import Cells, Layout

_CODECONTESTS_CASES = ("public_tests", "private_tests", "generated_tests")
_LIVECODEBENCH_CASES = ("public_test_cases", "private_test_cases")


def _fitted(row: Cells, columns: tuple[str, ...]) -> Cells:
    """Cut cases to those that the task would keep. All of them may pass the limit on a task."""
    if sum(len(str(row.get(column))) for column in columns) <= MAX_CASE_CHARACTERS:
        return {}
    found = {name: cases for name in columns if (cases := cases_in(row.get(name), name, ""))}
    kept = set(map(id, within_limit(pair for cases in found.values() for pair in cases.pairs)))
    cells = {}
    for column, cases in found.items():
        pairs = [pair for pair in cases.pairs if id(pair) in kept]
        cells[column] = {
            "inputs": [given for given, _ in pairs],
            "outputs": [due for _, due in pairs],
            "fn_name": cases.function,
            "testtype": "functional" if cases.calls else "stdin",
        }
    return cells


def _apps(row: Cells) -> Cells:
    return {**_fitted(row, ("input_output",)), "solutions": first_solution(row["solutions"])}


def _codecontests(row: Cells) -> Cells:
    reference = first_solution(row["solutions"])
    return {**_fitted(row, _CODECONTESTS_CASES), "solutions": "", "reference": reference}


def _leetcode(row: Cells) -> Cells:
    """Its `prompt` is the code that solutions may use."""
    if "." not in str(row["entry_point"]):
        return {}
    question = row.get("problem_description") or row["query"]
    return {"question": question, "setup": row["prompt"], "reference": row["completion"]}


_layout = partial(Layout, facts=False)
WITHOUT_FACTS = (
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
        partial(_fitted, columns=_LIVECODEBENCH_CASES),
        column="private_tests",
    ),
    _layout(
        "LeetCodeDataset",
        ("prompt", "query", "completion", "entry_point"),
        _leetcode,
        column="setup",
    ),
)
LAYOUTS = (SHARDS, *WITHOUT_FACTS)
