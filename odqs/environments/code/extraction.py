"""Turn a response into the programs that it offers: fenced code, or a response that is all code.

A program is a tuple of sources to run in order. A response in any other form offers none, and is
left to the judge.
"""

import ast
import re
import sys
from collections.abc import Mapping

from odqs.core.markdown import fences
from odqs.environments.code.harness import reads_stdin
from odqs.environments.code.syntax import (
    Block,
    Definition,
    Import,
    block_of,
    is_stub,
    method_in,
    names_bound,
    names_free,
    names_read,
    returns,
    starter_statements,
    statements,
    unparse,
)
from odqs.environments.sandboxed import NoProgram

Program = tuple[str, ...]

# Each version of the function is joined with all the other blocks.
_MAX_BLOCKS = 32
_STARTS_EXAMPLE = ("input", "unittest", "doctest", "pytest", "__name__")


def programs_in(response: str, fields: Mapping[str, str]) -> list[Program]:
    """One program for each version of the solution, or none if the response is in another form."""
    response = response.removeprefix("\ufeff")
    if reads_stdin(fields):
        return _scripts(response)
    entry_point, method = fields["entry_point"], fields.get("method")
    if not method or _definitions(response, entry_point):
        return _functions(response, entry_point, fields["stub"] if not method else "")
    # A method may have been written without its class.
    return [_in_class(sources, entry_point, method) for sources in _functions(response, method, "")]


def _scripts(response: str) -> list[Program]:
    """The response's one block of code. Its samples of input and output are no code."""
    if "print" not in response and "write" not in response:
        raise NoProgram("the response has no program that prints")
    if nodes := block_of(response).statements:
        return [(unparse(node for node in nodes if not _is_inert(node)),)]
    code = [
        block.source
        for fence in fences(response)
        if not all(map(_is_inert, (block := block_of(fence.code)).statements))
        or ("py" in fence.language and not block.statements)
    ]
    return [(code[0],)] if len(code) == 1 and "```" not in code[0] else []


def _functions(response: str, name: str, stub: str) -> list[Program]:
    """`stub` is the task's signature and docstring, if it has one."""
    # Code alone needs no search, and may hold fences in its strings.
    if _defines(whole := _completed(stub, block_of(response), name), name):
        return [_joined([whole], name)]
    blocks = [block_of(fence.code) for fence in fences(response)]
    in_fences = sum(len(_definitions(block.text, name)) for block in blocks)
    if len(blocks) > _MAX_BLOCKS or len(_definitions(response, name)) > in_fences:
        return []
    if not any(_defines(block, name) for block in blocks):
        blocks = [_completed(stub, block, name) for block in blocks]
    versions = [block for block in blocks if _defines(block, name) or _is_unparsed(block, name)]
    if not all(block.statements or _is_broken(block, name) for block in versions):
        return []
    nodes = [node for block in (whole, *blocks) for node in block.statements]
    has_other_name = any(isinstance(node, Definition) for node in nodes) and name not in response
    has_no_code = not any(word in response for word in (name, "return", "yield"))
    if not versions and (has_other_name or has_no_code):
        raise NoProgram(f"the response has no definition of {name}")
    others = [block for block in blocks if block not in versions]
    return [
        _joined([*versions[:index], *others, block], name) if block.statements else (block.source,)
        for index, block in enumerate(versions)
    ]


def _joined(blocks: list[Block], name: str) -> Program:
    """The blocks' code without their examples of use. A later definition replaces an earlier one.

    An example can wait for input, or assert a value that the model got wrong, while the function
    itself is right. It is a statement that uses the function, or whatever an example has bound.
    """
    if len(blocks) == 1 and all(isinstance(n, Definition | Import) for n in blocks[0].statements):
        return (blocks[0].source.strip("\n"),)
    blocks = [block for block in blocks if not returns(block.statements)]
    definitions = [n for block in blocks for n in block.statements if isinstance(n, Definition)]
    needed = {name, *(free for node in definitions for free in names_free([node]))}
    in_examples, sources = {name, *_STARTS_EXAMPLE}, []
    for block in blocks:
        # Any other block that defines nothing is usage or output, bar its imports and constants.
        is_code = block is blocks[-1] or any(isinstance(n, Definition) for n in block.statements)
        kept = []
        for node in block.statements:
            read, bound = set(names_read([node])), names_bound([node])
            is_example = bool(read & in_examples) and ("input" in read or not bound & needed)
            in_examples |= bound if is_example else set()
            is_standard_import = getattr(node, "module", None) in sys.stdlib_module_names
            is_wanted = not is_example and (is_code or is_standard_import or bound & needed)
            if _is_inert(node) or _displaces(node, name):
                continue
            if is_wanted or isinstance(node, Definition):
                kept.append(node)
        sources.append(block.source.strip("\n") if kept == block.statements else unparse(kept))
    return tuple(source for block, source in zip(blocks, sources, strict=True) if block.statements)


def _is_inert(node: ast.stmt) -> bool:
    """Whether it is a line such as "Done", "[END]" or "Output: 6", which only happens to parse."""
    if isinstance(node, ast.AnnAssign):
        return not node.value
    return isinstance(node, ast.Expr) and ast.Call not in map(type, ast.walk(node))


def _displaces(node: ast.stmt, name: str) -> bool:
    """Whether it rebinds the function to a stub, to its result, or to an import of itself."""
    match node:
        case ast.Assign([ast.Name(target)], ast.Call(ast.Name(called))):
            return target == called == name
        case ast.ImportFrom(module) if module not in sys.stdlib_module_names:
            return name in names_bound([node])
    return is_stub(node) and name in names_bound([node])


def _in_class(sources: Program, owner: str, method: str) -> Program:
    _, function = method_in([node for source in sources for node in statements(source)], method)
    takes_self = function and [parameter.arg for parameter in function.args.args[:1]] == ["self"]
    member = method if takes_self else f"staticmethod({method})"
    return *sources, f"class {owner}:\n    {method} = {member}"


def _completed(stub: str, block: Block, name: str) -> Block:
    """The stub with the block as its body, if the block reads as one, and else the block."""
    if not stub or _defines(block, name):
        return block
    is_indented = block.text.lstrip("\n")[:1].isspace()
    if is_indented and (as_written := block_of(f"{stub}\n{block.text}")).statements:
        return as_written
    match starter_statements(stub):
        case [ast.FunctionDef() as function] if returns(block.statements):
            function.body += block.statements
            return block_of(ast.unparse(function))
    return block


def _defines(block: Block, name: str) -> bool:
    return not returns(block.statements) and any(
        name in names_bound([node]) and not (isinstance(node, Import) or _displaces(node, name))
        for node in block.statements
    )


def _is_unparsed(block: Block, name: str) -> bool:
    """Whether it tries to define the function, and is no Python. A quoted signature does not."""
    return bool(_definitions(block.source, name)) and not starter_statements(block.source)


def _is_broken(block: Block, name: str) -> bool:
    """Whether the definition itself does not compile, and not just some text around it."""
    error = block_of(_definitions(block.source, name)[0]).tree
    # A fence inside a string ends the block too soon.
    return isinstance(error, SyntaxError) and "triple-quoted" not in error.msg


def _definitions(text: str, name: str) -> list[str]:
    """Each definition of the name, whether or not it compiles, with its indented lines."""
    return re.findall(rf"(?m)^[ \t]*+(?:def|class) +{name}\b.*(?:\n(?:[ \t)].*)?$)*+", text)
