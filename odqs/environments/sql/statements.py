"""Read SQL as text, without running it."""

import re
from collections.abc import Iterator

# Stretches in which a keyword, a bracket or a semicolon means nothing.
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`|\[[^\[\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_FENCED = re.compile(
    r"```(?:[ \t]*(?:sql\w*|\w*sql)\b|[\w+-]*[ \t]*\n)?(.*?)(?:```|\Z)", re.S | re.I
)
_START = r"(?:SELECT\s|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\([\w\s,]*\)\s*)?AS\s*\()"
# "Select" and "with" are English too, so in small letters they must begin a line or a code span.
_STARTS = (re.compile(rf"\b{_START}"), re.compile(rf"(?:^|(?<=`))[ \t]*{_START}", re.I | re.M))


def query_in(response: str) -> str | None:
    """The last code block with a query in it, else the first query in the prose."""
    blocks = [block.strip() for block in _FENCED.findall(response) if block.strip()]
    if blocks := [block for block in blocks if re.search(r"(?i)\bselect\b", block)] or blocks:
        return str(blocks[-1])
    found = [match for start in _STARTS if (match := start.search(response))]
    if not found:
        return None
    begins = min(match.start() for match in found)
    rest = response[begins:]
    if response[:begins].endswith("`"):
        rest = rest.partition("`")[0]
    masked = _masked(rest)
    end = re.search(";", masked) or re.search(r"\n[ \t\r]*\n", rest)
    query = rest[: end.start() if end else None]
    full_stop = re.search(r"(?<=\S)\.(?=\s+[A-Z]|\s*$)", masked[: len(query)])
    return query[: full_stop.start() if full_stop else None].strip()


def fenced(answer: str) -> str:
    """An answer that is bare SQL, as a code block. In prose, a blank line would end it."""
    masked = _masked(answer)
    if "```" in answer or not re.match(r"(?i)\s*(?:select|with)\b", masked):
        return answer
    return f"```sql\n{answer[: len(masked.partition(';')[0])]}\n```"


def is_ordered(query: str) -> bool:
    """Whether the query orders its own result. A subquery or a window does not."""
    depth = 0
    for token in re.findall(r"(?i)[()]|\border\s+by\b", _masked(query)):
        depth += (token == "(") - (token == ")")
        if token not in "()" and not depth:
            return True
    return False


def schema_of(database: str) -> str:
    """The statements of a script that create tables and views, and none of its rows."""
    creates = re.compile(r"(?i)create\s+(?:\w+\s+)?(?:table|view)\b")
    return "\n".join(f"{text};" for text in _statements(database) if creates.match(text))


def _statements(script: str) -> Iterator[str]:
    for statement in re.finditer(r"[^;\s][^;]*", _masked(script)):
        yield script[statement.start() : statement.end()].rstrip()


def _masked(sql: str) -> str:
    """The text at the same length, with comments as spaces and quoted text as underscores."""
    return _QUOTED.sub(lambda found: (" " if found[0][0] in "-/" else "_") * len(found[0]), sql)
