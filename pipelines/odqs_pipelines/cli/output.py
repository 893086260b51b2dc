"""Printing a result, and the wording that the commands share."""

from collections.abc import Iterable, Iterator, Mapping

import typer

from odqs_pipelines.terminal import printable


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def warned(warnings: Iterable[str]) -> Iterator[str]:
    return (f"Warning: {warning}" for warning in warnings)


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"
