"""Turn a response into the program that it means."""

import ast
import re
import textwrap

from odqs.environments.code.assembly import assemble
from odqs.environments.code.blocks import (
    Block,
    block_of,
    fenced_blocks,
    prose_of,
    unfenced_blocks,
    without_prose,
)
from odqs.environments.code.inline import code_spans
from odqs.environments.code.starters import method_in
from odqs.environments.code.syntax import (
    Definition,
    Function,
    is_stub,
    returns,
    statements,
    takes_self,
    unparse,
)


class NoProgram(Exception):
    """The response holds nothing to run. The message says why."""


def extract_program(response: str, entry_point: str, stub: str) -> tuple[str, ...]:
    """Return sources to run in order. `stub` is the task's signature and docstring, if any."""
    whole = block_of(response)
    # Code alone needs no search, and may hold fences in its strings.
    if _defines(whole, entry_point):
        return assemble([without_prose(whole)], entry_point)
    if stub and whole.text.lstrip("\n")[:1].isspace() and (source := complete(stub, whole)):
        return assemble([block_of(source)], entry_point)
    fenced = fenced_blocks(response)
    if any(_attempts(block, entry_point) for block in fenced):
        return _from_definitions(fenced, entry_point)
    # A definition may start on the line that introduces it.
    unfenced = unfenced_blocks(re.sub(r"(?<=[:.!*]) (?=def \w+\()", "\n", response))
    if any(_attempts(block, entry_point) for block in unfenced):
        return _from_definitions(unfenced, entry_point)
    # Prose quotes pieces of code too, so a span counts only where nothing else does.
    spans = [span for span in map(block_of, code_spans(prose_of(response))) if span.statements]
    has_body = stub and any(returns(block.statements) for block in fenced)
    if not has_body and any(_defines(span, entry_point) for span in spans):
        return assemble([*fenced, *spans], entry_point)
    # The lines of a broken definition must not be taken for a bare body.
    is_broken = _opens_definition(response, entry_point)
    bodies = [span for span in spans if returns(span.statements)]
    places = [fenced] if is_broken else [fenced, [whole], unfenced, bodies]
    for blocks in places if stub else ():
        for block in reversed(blocks):
            if source := complete(stub, block):
                others = [other for other in blocks if other is not block]
                return assemble([*others, block_of(source)], entry_point)
    raise NoProgram(f"the response has no complete definition of {entry_point}")


def extract_method(response: str, owner: str, method: str) -> tuple[str, ...]:
    """As `extract_program`, for a method, which may have been written without its class."""
    try:
        return extract_program(response, owner, "")
    except NoProgram:
        if _opens_definition(response, owner):
            raise
    sources = extract_program(response, method, "")
    _, function = method_in([node for source in sources for node in statements(source)], method)
    return *sources, as_class(owner, method, bound=function is not None and takes_self(function))


def as_class(owner: str, method: str, *, bound: bool) -> str:
    """A class that has the function `method` as its method."""
    return f"class {owner}:\n    {method} = {method if bound else f'staticmethod({method})'}"


def complete(stub: str, block: Block) -> str | None:
    """The stub with the block as its body, if the block reads as one."""
    margin = _body_margin(stub)
    text = block.text.lstrip("\n")
    indented = text[:1].isspace()
    if returns(block.statements):
        if text.startswith(margin) and statements(as_written := f"{stub}\n{text}"):
            return as_written
        return f"{stub}\n{textwrap.indent(unparse(block.statements), margin)}"
    # A completion may go on to further functions, and its first line may have been stripped.
    source = f"{stub}\n{text if indented else margin + text}"
    function = next(iter(statements(source)), None)
    if not isinstance(function, Function):
        return None
    works_in_place = indented and any(not isinstance(n, Definition) for n in block.statements)
    return source if returns(function.body) or works_in_place else None


def _body_margin(stub: str) -> str:
    function = next(iter(statements(stub)), None)
    if not isinstance(function, Function):
        return "    "
    first = function.body[0]
    return stub.split("\n")[first.lineno - 1][: first.col_offset]


def _from_definitions(blocks: list[Block], entry_point: str) -> tuple[str, ...]:
    last = [block for block in blocks if _attempts(block, entry_point)][-1]
    if isinstance(last.tree, SyntaxError):
        raise NoProgram(f"the program does not compile: {last.tree.msg}")
    return assemble(blocks, entry_point)


def _attempts(block: Block, entry_point: str) -> bool:
    if isinstance(block.tree, SyntaxError):
        # A signature that is quoted on its own is no attempt.
        quoted = statements(block.source.rstrip() + " ...")
        return _opens_definition(block.source, entry_point) and not (quoted and is_stub(quoted[-1]))
    return _defines(block, entry_point)


def _defines(block: Block, entry_point: str) -> bool:
    for node in block.statements:
        if isinstance(node, Definition) and node.name == entry_point and not is_stub(node):
            return not returns(block.statements)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(name, ast.Name) and name.id == entry_point for name in targets):
                return not returns(block.statements)
    return False


def _opens_definition(text: str, entry_point: str) -> bool:
    return bool(re.search(rf"^[ \t]*(?:def|class) +{entry_point}\b", text, re.MULTILINE))
