"""Fills the page's template. The page loads nothing, and runs no script but its own."""

import base64
import hashlib
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from odqs_pipelines.results.advice import meaning
from odqs_pipelines.results.naming import public_name
from odqs_pipelines.results.quality import Point, interval, number
from odqs_pipelines.terminal import dollars, duration


def templates(**options: Any) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("odqs_pipelines"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )


@cache
def _template() -> jinja2.Template:
    pages = templates(autoescape=True)
    pages.filters |= {
        "number": number,
        "interval": interval,
        "meaning": meaning,
        "commas": "{:,}".format,
        "duration": duration,
        "dollars": dollars,
        "public_name": public_name,
        "axis_top": axis_top,
        "gain_ticks": gain_ticks,
    }
    return pages.get_template("report.html.jinja")


def render(**context: Any) -> str:
    assets = files("odqs_pipelines") / "templates"
    style, script = ((assets / name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    return _template().render(style=style, script=script, policy=policy, **context)


def axis_top(count: int) -> int:
    """A round number, at least `count`, whose quarters are whole."""
    scale: int = 10 ** max(0, len(str(count // 4)) - 1)
    return next(4 * step * scale for step in (1, 2, 3, 5, 10) if 4 * step * scale >= count)


def gain_ticks(points: Sequence[Point]) -> list[float]:
    """Round steps that span 0 and every value. A late turn's wide interval is left to be cut."""
    values = [0.0, *(line.value for p in points for line in (p.followed, p.average))]
    least, most = min(values), max(*values, 0.01)
    step = axis_top(math.ceil(1000 * (most - least))) / 4000
    return [i * step for i in range(math.floor(least / step), math.ceil(most / step) + 1)]


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
