"""The README's plot: python -m benchmarks.lift_plot runs/lift/lift.json > docs/lift.svg"""

import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from odqs_pipelines.jobs.experiment import Results

_FIGURE = "Incomplete tasks: the first question got a fact"
_LABELS, _PANEL, _BARS, _ROW, _TOP = 90, 270, 210, 26, 62


def marks(results: Results) -> Iterator[str]:
    yield '<text x="12" y="22" font-weight="bold">The first question gets the missing fact</text>'
    for column, (name, test) in enumerate(results.tests.items()):
        left = _LABELS + _PANEL * column
        yield f'<text x="{left}" y="{_TOP - 12}">{escape(name)}</text>'
        arms = [*((arm.name, arm.theirs) for arm in test.comparisons), (test.name, test.scores)]
        for row, (arm, scores) in enumerate(arms):
            found, y = scores.figures[_FIGURE], _TOP + _ROW * row
            low, high = (round(left + _BARS * end) for end in (found.low, found.high))
            colour = "#0072b2" if arm == test.name else "#bbb"
            width = round(_BARS * found.value)
            yield f'<rect x="{left}" y="{y}" width="{width}" height="18" fill="{colour}"/>'
            yield f'<path d="M{low} {y + 9}H{high}M{left} {y - 4}v{_ROW}" stroke="#333"/>'
            yield f'<text x="{high + 6}" y="{y + 14}">{found.value:.0%}</text>'
            if not column:
                yield f'<text x="12" y="{y + 14}">{escape(arm)}</text>'


if __name__ == "__main__":
    results = Results.model_validate_json(Path(sys.argv[1]).read_bytes())
    width = _LABELS + _PANEL * len(results.tests)
    height = _TOP + _ROW * (len(results.comparisons) + 1) + 8
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *marks(results),
        "</svg>",
        sep="\n",
    )
