"""Progress and logs, on standard error. Text from tasks, models and servers stays text."""

import logging
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from odqs.core.forecast import Forecast
from odqs.core.statistics import Estimate
from odqs.storage.run import Status

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_SECONDS = 15

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def dollars(usd: float) -> str:
    """Cents, or two figures where cents would hide the amount."""
    places = max(2, 1 - math.floor(math.log10(usd))) if usd else 2
    return f"${usd:,.{places}f}"


def forecast_text(forecast: Forecast) -> str:
    def ranged(estimate: Estimate, shown: Callable[[float], str], unit: str = "") -> str:
        return f"{shown(estimate.value)}{unit} ({shown(estimate.low)} to {shown(estimate.high)})"

    parts = [ranged(forecast.pairs, "{:,.0f}".format, " pairs"), ranged(forecast.seconds, duration)]
    if forecast.usd.high:
        parts.append(ranged(forecast.usd, dollars))
    return ", ".join(parts)


def waiting_note(status: Status) -> str:
    """What follows the count of pairs, so that a run whose pairs are held back looks alive."""
    if not (count := status.waiting_pairs):
        return ""
    return f" (and {count:,} that prefer answering, held back until more prefer a question)"


def progress_line(status: Status, made: str = "pairs") -> str:
    waiting = "loading models" if status.pending == status.tasks else ""
    parts = [
        f"{status.tasks - status.pending:,}/{status.tasks:,} tasks",
        f"{status.failed:,} failed" if status.failed else "",
        f"{status.pairs:,} {made}{waiting_note(status)}",
        f"{status.tokens_per_second:,.0f} tokens/s" if status.tokens_per_second else waiting,
        dollars(status.usd) if status.usd else "",
        f"{duration(status.seconds_left)} left" if status.seconds_left else "",
    ]
    ahead = f". In all: {forecast_text(status.forecast)}" if status.forecast else ""
    return ", ".join(filter(None, parts)) + ahead


@contextmanager
def progress_display(
    status: Callable[[], Status], *, enabled: bool, made: str = "pairs"
) -> Iterator[None]:
    """A live bar on a terminal, and a plain line now and then anywhere else."""
    if not enabled:
        yield
    elif console.is_terminal:

        def bar() -> Group:
            now = status()
            return Group(
                ProgressBar(now.tasks, now.tasks - now.pending, 60),
                "",
                Text(progress_line(now, made)),
            )

        with Live(console=console, get_renderable=bar, refresh_per_second=2, transient=True):
            yield
    else:
        over = threading.Event()

        def lines() -> None:
            while not over.wait(_LINE_SECONDS):
                console.print(progress_line(status(), made))

        threading.Thread(target=lines, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            console.print(progress_line(status(), made))


class ConsoleLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {text}", style="yellow")
        else:
            console.print(text)
