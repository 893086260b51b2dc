"""Find whole programs, which read standard input and print, in a response or a reply."""

import ast
import re
from collections.abc import Iterator

from odqs.environments.code.blocks import (
    Block,
    block_of,
    fenced_blocks,
    unfenced_blocks,
    without_prose,
)
from odqs.environments.code.extraction import NoProgram
from odqs.environments.code.syntax import (
    Definition,
    Import,
    names_bound,
    names_read,
    unparse,
)

_READS = re.compile(r"\binput\b *[(,)]|\bstdin\b|\b(open|read)\( *0\b|\bfileinput\b")
_PRINTS = re.compile(r"\bprint *\(|\bstdout\b|\.write\(")
# As in a block that tries the program on a sample.
_FEEDS_ITSELF = re.compile(r"stdin *= *(io\.)?StringIO\((?!.*read)|\bsubprocess\b")
_IS_PYTHON = re.compile(r"\binput\(|\bsys\.stdin")
_SHELL = re.compile(r"\s*(\$ |echo |python3? |cat )")


def extract_script(response: str) -> tuple[str, ...]:
    """The last block that reads and prints, after whatever it needs from the blocks before it."""
    if (whole := block_of(response)).statements:
        return (without_prose(whole).source,)
    blocks = [block for block in fenced_blocks(response) if not _SHELL.match(block.source)]
    if not any(_READS.search(block.source) or _PRINTS.search(block.source) for block in blocks):
        blocks = unfenced_blocks(response)
    if not (ranked := [(rank, i) for i, block in enumerate(blocks) if any(rank := _rank(block))]):
        raise NoProgram("the response has no program that reads or prints")
    _, index = max(ranked)
    if isinstance(error := blocks[index].tree, SyntaxError):
        raise NoProgram(f"the program does not compile: {error.msg}")
    return _with_its_parts(blocks, index)


def scripts_among(blocks: list[Block]) -> Iterator[tuple[str, ...]]:
    """Yield each way to take some of a text's blocks as a program."""
    for index, block in enumerate(blocks):
        if _PRINTS.search(block.source):
            yield _with_its_parts(blocks, index)


def _with_its_parts(blocks: list[Block], index: int) -> tuple[str, ...]:
    """A block's source, with the definitions that it lacks, and any later call that starts it."""
    main = blocks[index]
    nodes, parts = list(main.statements), list[str]()
    for block in reversed(blocks[:index]):
        lacking = set(names_read(nodes)) - names_bound(nodes, nested=True)
        if given := [node for node in block.statements if _is_part(node)]:
            is_needed = names_bound(given) & lacking
            parts[:0], nodes = ([unparse(given)], given + nodes) if is_needed else ([], nodes)
    starts = []
    if all(isinstance(node, Definition | Import) for node in main.statements):
        defined = names_bound(main.statements)
        starts = [b.source for b in blocks[index + 1 :] if defined & set(names_read(b.statements))]
    return *parts, main.source, *starts[:1]


def _is_part(node: ast.stmt) -> bool:
    return isinstance(node, Definition | Import | ast.Assign)


def _rank(block: Block) -> tuple[bool, ...]:
    # Other languages do not parse, but neither does a broken attempt, which counts.
    source = block.source if block.statements or _IS_PYTHON.search(block.source) else ""
    reads, prints = bool(_READS.search(source)), bool(_PRINTS.search(source))
    return reads and not _FEEDS_ITSELF.search(source) and prints, reads and prints, prints, reads
