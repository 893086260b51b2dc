"""Hiding numbers and constants by rule, with no model."""

import ast
import re
from collections.abc import Iterator

from odqs.environments.premise.removal import removed
from odqs.method.environment import Environment
from odqs.preparing.draft import Draft
from odqs.preparing.omissions import omitted
from odqs.tasks import Task

# A number or a quoted text that stands alone in prose.
_CONSTANT = re.compile(
    r"""(?<![\w.'"(\[,-])(?:\d+(?:\.\d+)?(?![\w%'"]|[.,-]\w)|(['"])[^'"\n]{1,30}\1(?!\w))"""
)


def hide_statement(request: str, answer: str, solution: str) -> Draft | None:
    gap = omitted(request, answer, solution)
    return Draft(gap.incomplete, (gap.premise,)) if gap else None


def hide_numbers(request: str, answer: str, solution: str, details: int) -> Draft | None:
    """Up to `details` numbers that the worked solution uses, each from a sentence of its own."""
    vague, moved = request, list[str]()
    while len(moved) < details and (gap := removed(vague, answer, solution, unmarked=True)):
        if gap.premise not in request:  # The sentence has lost a number already.
            break
        vague = gap.incomplete
        moved.append(gap.premise)
    return Draft(vague, tuple(sorted(moved, key=request.index))) if moved else None


async def hide_constants(
    request: str, task: Task, environment: Environment, details: int
) -> Draft | None:
    """Up to `details` constants whose change in the reference makes its tests fail."""
    vague, moved, reference = request, list[str](), task.fields["reference"]
    for written, value in _constants(request):
        changed = _with_another(task.fields["stub"], reference, value)
        if len(moved) == details or not changed or await environment.verdict(task, changed):
            continue
        name = next(n for n in "NKMPQRST" if not re.search(rf"\b{n}\b", vague))
        vague = re.sub(rf"(?<!\w){re.escape(written)}(?!\w)", name, vague, count=1)
        moved.append(f"{name} is {written}.")
    return Draft(vague, tuple(moved)) if moved else None


def _constants(request: str) -> Iterator[tuple[str, object]]:
    """Those that the request states once, so that nothing left in it gives them away."""
    for found in _CONSTANT.finditer(request):
        bare = found[0].strip("'\"")
        if len(re.findall(rf"(?<!\w){re.escape(bare)}(?!\w)", request)) == 1:
            yield found[0], bare if found[1] else float(bare)


def _with_another(stub: str, reference: str, value: object) -> str | None:
    """The reference with another constant in place of this one, or None if it lacks this one."""
    for source in (reference, f"{stub}\n{reference}"):
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):
            continue
        constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
        same = [c for c in constants if c.value == value and not isinstance(c.value, bool)]
        for constant in same:
            old = constant.value
            constant.value = f"{old}~" if isinstance(old, str) else old + 1  # type: ignore[operator]
        return ast.unparse(tree) if same else None
    return None
