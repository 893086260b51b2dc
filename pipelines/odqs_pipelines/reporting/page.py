"""Fills the page's template. The page loads nothing, and runs no script but its own."""

import base64
import hashlib
import math
import re
from importlib.resources import files
from typing import Any

import jinja2

from odqs.tasks import is_hub_id
from odqs_pipelines.advice import meaning
from odqs_pipelines.quality import interval, number


def render(**context: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("odqs_pipelines"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "number": number,
        "interval": interval,
        "meaning": meaning,
        "commas": "{:,}".format,
        "duration": duration,
        "dollars": dollars,
        "public_name": public_name,
        "axis_top": axis_top,
    }
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    template = pages.get_template("report.html.jinja")
    return template.render(style=style, script=script, policy=policy, **context)


def public_name(location: str) -> str:
    """A Hub id as it is, and of a path or a URL only the last part."""
    if is_hub_id(location):
        return location
    path = re.sub(r"^.*://[^/]*|[?#].*", "", location, flags=re.DOTALL)
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1] or "unnamed"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def dollars(usd: float) -> str:
    """Cents, or two figures where cents would hide the amount."""
    places = max(2, 1 - math.floor(math.log10(usd))) if usd else 2
    return f"${usd:,.{places}f}"


def axis_top(count: int) -> int:
    """A round number, at least `count`, whose quarters are whole."""
    scale: int = 10 ** max(0, len(str(count // 4)) - 1)
    return next(4 * step * scale for step in (1, 2, 3, 5, 10) if 4 * step * scale >= count)


def _asset(name: str) -> str:
    return (files("odqs_pipelines") / "templates" / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
