"""Find the blocks of Python in a chat message, fenced or not."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from odqs.environments.code.syntax import parse

_OPENING = re.compile(r"(`{3,}|~{3,})[ \t]*([\w+#.-]*)[^`\n]*$")
_ONE_LINE_FENCE = re.compile(r"```(?:(?:python3?|py)\s+)?([^`].*)```\s*$", re.IGNORECASE)
_TAGS = re.compile(
    r"^[ \t]*(?:</?(?:code|pre|answer|solution|python)(?: class=[^<>\n]{1,60})?>)+"
    r"|(?:</(?:code|pre|answer|solution|python)>){1,3}$",
    re.M,
)
# The marks of a Markdown quotation, which an interpreter's prompt is not.
_QUOTE = re.compile(r"(?: {0,3}(?!>>>)> ?)*")
_STARTS_CODE = re.compile(
    r"\s*(?:(?:def|class|import|from|async|for|while|if|with|try|return|yield)\b|@\w"
    r"|[A-Za-z_][\w, ]{0,80}[-+*/]?=|[A-Za-z_][\w.]*[(\[]|\w+: \S+ =)"
)
_NOTEBOOK_COMMAND = re.compile(r"[!%]+[a-z]|\$ ")
# Each parse of unfenced text costs its length, so their number is capped.
_MAX_PARSES = 200
# Likewise, a fence is taken for part of a string only this far into a block.
_MAX_QUOTING = 3000


@dataclass(frozen=True)
class Block:
    """A block of code. `text` is as written, `source` is dedented, and `tree` is its parse."""

    text: str
    source: str
    tree: ast.Module | SyntaxError

    @property
    def statements(self) -> list[ast.stmt]:
        return self.tree.body if isinstance(self.tree, ast.Module) else []


def fenced_blocks(message: str) -> list[Block]:
    blocks = []
    for kind, lines in _split(message):
        if kind == "closed":
            blocks.append(_block(_without_session(lines)))
        elif kind == "unclosed":
            # It was cut off, or prose follows. What is whole still counts.
            whole = without_prose(_block(lines))
            blocks += [whole] if whole.statements else _runs(lines)
    return blocks


def unfenced_blocks(message: str) -> list[Block]:
    return list(_runs(lines_of(prose_of(message))))


def prose_of(message: str) -> str:
    """The message, with a line that is not Python in place of each fenced block."""
    return "\n?\n".join("\n".join(lines) for kind, lines in _split(message) if kind == "prose")


def lines_of(message: str) -> list[str]:
    """Split into lines, and turn the no-break spaces that web pages indent with into spaces."""
    indented = re.sub(r"(?m)^[ \xa0]+", lambda margin: " " * len(margin[0]), message)
    return re.split(r"\r\n|\r|\n", indented)


def _split(message: str) -> Iterator[tuple[str, list[str]]]:
    """Yield stretches that are "prose", or the inside of a "closed" or "unclosed" fence."""
    fence = quote = ""
    lines: list[str] = []
    for written in lines_of(_TAGS.sub("", message)):
        # Inside a fence, only the marks that its opening line had are not code.
        if not fence and (marks := _QUOTE.match(written)):
            quote = marks[0]
        line = "" if written.rstrip() == quote.rstrip() else written.removeprefix(quote)
        if fence:
            if (last := _before_closing(line, fence, lines)) is None:
                lines.append(line)
            else:
                yield "closed", [*lines, last]
                fence, lines = "", []
        elif "```" in line and (single := _ONE_LINE_FENCE.search(line[-2000:])):
            yield "closed", [single[1]]
        elif (opening := _OPENING.search(line[-200:])) and not _is_code(line):
            yield "prose", [*lines, line.rpartition(opening[1])[0]]
            # A fence around the whole message holds prose, and fences of its own.
            wraps = opening[2] in ("markdown", "md") and len(opening[1]) > 3
            fence, lines = "" if wraps else opening[1], []
        else:
            lines.append(line)
    yield "unclosed" if fence else "prose", lines


def _is_code(line: str) -> bool:
    return not line.lstrip().startswith(("`", "~")) and bool(block_of(line).statements)


def _before_closing(line: str, fence: str, above: list[str]) -> str | None:
    """The code before the closing fence on this line, or None if the block goes on."""
    stripped = line.strip()
    if not (stripped.startswith(fence) or stripped.endswith(fence)):
        return None
    inside = "\n".join(above)
    # A docstring can hold a fenced example of its own.
    odd_quotes = inside.count('"""') % 2 or inside.count("'''") % 2
    if odd_quotes and len(inside) < _MAX_QUOTING and "triple-quoted" in str(_block(above).tree):
        return None
    if stripped.startswith(fence):
        return ""
    return None if "#" in line else line.rstrip().rstrip(fence[0])


def _without_session(lines: list[str]) -> list[str]:
    """Drop an interpreter session that follows the code, or unwrap one that is the code."""
    if lines[0].strip().lower() in ("python", "python3", "py"):
        lines = lines[1:]  # the fence's language, a line late
    if not _block(lines).statements:
        lines = [line for line in lines if not _NOTEBOOK_COMMAND.match(line)]
    prompts = [index for index, line in enumerate(lines) if line.startswith(">>>")]
    if not prompts or _block(lines).statements:
        return lines
    typed = [line[4:] for line in lines[prompts[0] :] if line.startswith((">>>", "..."))]
    return lines[: prompts[0]] + typed


def _runs(lines: list[str]) -> Iterator[Block]:
    """Yield the longest runs of whole statements. A function with a broken line is left out."""
    start, parses = 0, 0
    while start < len(lines) and parses < _MAX_PARSES:
        if not _STARTS_CODE.match(lines[start]):
            start += 1
            continue
        margin = _indent(lines[start])
        outer = [
            index
            for index in range(start + 1, len(lines))
            if lines[index].strip() and _indent(lines[index]) <= margin
        ]
        ends = [*outer, len(lines)]
        following = ends[0]
        while ends and parses < _MAX_PARSES:
            parses += 1
            end = ends.pop()
            block = _block(lines[start:end])
            if isinstance(block.tree, ast.Module):
                yield without_prose(block)
                following = end
                break
            ends = [index for index in ends if index < start + (block.tree.lineno or 0)]
        start = following


def without_prose(block: Block) -> Block:
    """Blank out lines such as "Done" and "Output: 6", which happen to parse."""
    lines = block.text.split("\n")
    for node in block.statements:
        match node:
            case ast.AnnAssign(value=None) | ast.Expr(ast.Name() | ast.Compare() | ast.Tuple()):
                if node.lineno == node.end_lineno and not node.col_offset:
                    lines[node.lineno - 1] = ""
    return block if "\n".join(lines) == block.text else _block(lines)


def block_of(text: str) -> Block:
    return _block(lines_of(text))


def _block(lines: list[str]) -> Block:
    code = (line for line in lines if line.strip() and not line.lstrip().startswith("#"))
    first = next(code, "")
    margin = first[: _indent(first)]
    # Unlike textwrap.dedent, this is not put off by a flush-left comment or string.
    source = "\n".join(line.removeprefix(margin) for line in lines)
    return Block("\n".join(lines), source, parse(source))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
