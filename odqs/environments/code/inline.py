"""Find code in the middle of a sentence, in backticks or bare."""

import ast
import itertools
import re
from collections.abc import Iterator

from odqs.environments.code.blocks import lines_of
from odqs.environments.code.syntax import statements

_BACKTICKED = re.compile(r"(?<!`)(`{1,3})([^`\n]{1,1000})\1(?!`)")
_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)([^`]{1,4000})\1(?!`)|<code>(.{1,1000}?)</code>")
_BOLD = re.compile(r"(?<!\S)\*\*(\S.{0,300}?)\*\*(?!\w)")
# Where code can start: a keyword, a bracket, a call or an index, or the left side of an operator.
_START = re.compile(
    r"""(?<![\w.])(?:(?:def|return|lambda)\b|(?:not[ ]|-)?(?:[\[({]|['"][^'"]{0,9}['"]\.\w
    |[\w.]{1,60}(?:[(\[]|[ ]?(?:[*/%+<>^&|]|[=!]=)|[ ]-[ ]|[ ]if[ ])))""",
    re.VERBOSE,
)
_END = re.compile(r"""(?<=[\w)\]}'"])(?=[\s.,;:?!*"')]|$)""")
_SIGN_OF_CODE = re.compile(r"\w[(\[]|[*/%+<>^&|=\[{]| - |\bif\b.*\belse\b|-\w\b")
_MAX_CHARACTERS = 300
_MAX_LINES = 50
_MAX_PARSES = 3000


def code_spans(text: str) -> list[str]:
    """What the writer marked as code. A span may run over several lines."""
    return [match[2] or match[3] for match in _CODE_SPAN.finditer(text)]


def inline_snippets(text: str) -> Iterator[str]:
    for match in _BACKTICKED.finditer(text):
        yield match[2].strip()
    parses = 0
    for line, rest in _lines_with_continuations(_BOLD.sub(r"\1", text).replace("`", "")):
        covered = 0
        for start in (match.start() for match in _START.finditer(line)):
            if start < covered or parses > _MAX_PARSES:
                continue
            tail = line[start : start + _MAX_CHARACTERS]
            if tail.startswith("def ") and tail.rstrip().endswith(":"):
                parses += len(rest)
                yield "\n".join([tail, *rest])
            spans = [tail[: end.start()] for end in _END.finditer(tail)][::-1]
            spans = [span for span in spans if _SIGN_OF_CODE.search(span)]
            parses += len(spans)
            if code := [span for span in spans if _is_code(span)]:
                covered = start + len(code[0])
                yield code[0]
                # Prose such as "and stop" or "is enough" can parse as more of the expression.
                yield from (
                    span
                    for span in code[1:]
                    if re.match(r",| (?:and|or|is|in|if) ", code[0][len(span) :])
                )


def _lines_with_continuations(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each line of prose, with the indented lines that follow it."""
    lines = lines_of(text)
    for index, line in enumerate(lines):
        following = lines[index + 1 : index + _MAX_LINES] if "def " in line else []
        yield line, list(itertools.takewhile(lambda below: not below[:1].strip(), following))


def _is_code(span: str) -> bool:
    nodes = statements(span)
    return bool(nodes) and not isinstance(nodes[0], ast.AnnAssign)
