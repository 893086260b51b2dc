"""An evaluation as a Markdown table."""

from collections.abc import Iterator

from odqs.core.statistics import Estimate
from odqs_pipelines.jobs.evaluate.result import Evaluation, Scores


def table_lines(evaluation: Evaluation) -> Iterator[str]:
    measure, level = evaluation.measure, f"Turns to reach {evaluation.level:g}"
    own = _cells(evaluation.scores, measure) | {level: _turns(evaluation.turns_to_level)}
    columns = [(evaluation.name, own)]
    for other in evaluation.comparisons:
        lead = _cells(other.lead, measure, signed=True)
        columns += [
            (other.name, _cells(other.theirs, measure) | {level: _turns(other.turns_to_level)}),
            (f"Lead over {other.name}", lead | {"Turns to match": _turns(other.turns_to_match)}),
        ]
    labels = dict.fromkeys(label for _, cells in columns for label in cells)
    rows = [["", *(name for name, _ in columns)]]
    rows += [[label, *(cells.get(label, "") for _, cells in columns)] for label in labels]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"
    seeds = max(s.seeds for s in (evaluation.scores, *(c.theirs for c in evaluation.comparisons)))
    over = f"tasks and {seeds} training seeds" if seeds > 1 else "tasks"
    yield f"Ranges are 95% intervals over {over}. Leads are paired by task."
    if not evaluation.complete:
        yield "Warning: some tasks failed or are left. Run each evaluation again to play them."


def _cells(scores: Scores, measure: str, *, signed: bool = False) -> dict[str, str]:
    def cell(estimate: Estimate) -> str:
        value, low, high = (f"{n:{'+' * signed}z.2f}" for _, n in estimate)
        return f"{value} ({low} to {high})"

    estimates = {f"{measure}, turn {turn}": at for turn, at in enumerate(scores.by_turn)}
    if scores.with_leaks:
        estimates["Last turn, leaks included"] = scores.with_leaks[-1]
    cells = {label: cell(e) for label, e in (estimates | scores.figures).items()}
    return {"Tasks": f"{scores.tasks:,}", **cells}


def _turns(turns: int | None) -> str:
    return "never" if turns is None else str(turns)
