"""What the commands print as their results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rich.filesize import decimal

from odqs.core.messages import text_of
from odqs.core.records import Usage
from odqs.core.statistics import Estimate
from odqs.storage.folder import Folder
from odqs.storage.run import Status
from odqs_pipelines.inputs import Location
from odqs_pipelines.jobs.evaluate.result import Evaluation, Scores
from odqs_pipelines.jobs.export.card import example_row
from odqs_pipelines.jobs.pilot import Pilot
from odqs_pipelines.jobs.plan import Plan
from odqs_pipelines.jobs.prepare import Preparation
from odqs_pipelines.jobs.publish import Publication
from odqs_pipelines.jobs.train.record import Training
from odqs_pipelines.results.audit import audit_figures
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.tables import Row
from odqs_pipelines.results.wording import abridged, counted, meaning, not_said_in, number
from odqs_pipelines.terminal import dollars, duration, forecast_text, waiting_note

_ERRORS_SHOWN = 3
_LONGEST = 600


class Result(NamedTuple):
    """What a command prints, and whether its job has no work left."""

    lines: Iterable[str]
    complete: bool = True


def warned(warnings: Iterable[str]) -> Iterator[str]:
    return (f"Warning: {warning}" for warning in warnings)


def _by_name(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def summary_lines(summary: Summary) -> Iterator[str]:
    def stage(name: str, headline: str, reasons: Counter[str], verb: str) -> Iterator[str]:
        yield f"{name:<11}{headline}"
        for reason, count in (+reasons).most_common():
            yield f"{count:>16,} {verb}: {meaning(reason)}"

    yield from _verdict(summary)
    yield from stage("Tasks", _task_counts(summary), summary.why_skipped, "skipped")
    for error, count in summary.why_failed.most_common(_ERRORS_SHOWN):
        yield f"{count:>16,} failed: {error}"
    methods = {f"by the {name} method": n for name, n in summary.methods.items() if name != "none"}
    turns = f"{summary.turns:,}" + (f" (episodes scored: {_by_name(methods)})" if methods else "")
    yield from stage("Turns", turns, summary.why_done, "episode(s) ended")
    candidates = f"{summary.candidates:,}, of which {summary.scored:,} were scored"
    yield from stage("Candidates", candidates, summary.flags, "flagged")
    attempts = summary.usage_by_step.get("solver") or summary.usage_by_step.get("attempt")
    if attempts and attempts.unread:
        yield f"{'Attempts':<11}{attempts.samples:,}, of which {attempts.unread:,} were unreadable"
    if summary.matched:
        yield f"{'Facts':<11}{summary.facts_told:,} of {summary.matched:,} questions got a fact"
    pairs = f"{summary.pairs:,} ({_by_name(summary.rows.get('dpo', {}))})"
    if answering := summary.answering_pairs:
        share = number(answering / summary.pairs, "share")
        pairs += f", of which {answering:,} ({share}) prefer answering"
    yield from stage("Pairs", pairs, summary.why_no_pair, "comparison(s) gave no pair")
    if rows := summary.rows.get("sft"):
        yield f"{'SFT rows':<11}{sum(rows.values()):,} ({_by_name(rows)})"
    for role, usage in summary.usage.items():
        cached = f"{number(usage.cached_tokens / max(1, usage.prompt_tokens), 'share')} cached"
        waited = f"{duration(usage.seconds)} over all requests"
        yield f"{role.title():<11}{_used(usage)}, {cached}, {waited}"
    yield f"{'Time':<11}{_with_cost(duration(summary.seconds), summary.usd)}"
    yield from warned(not_said_in(summary.warnings, summary.verdict))


def preparation_lines(made: Preparation) -> Iterator[str]:
    for example in made.examples:
        assert example.draft
        yield f"Task {example.task_id}"
        yield _labelled("logged" if example.outcome else "was", example.original)
        yield _labelled("request" if example.outcome else "is now", example.draft.request)
        for fact in example.draft.facts:
            yield _labelled("needed" if fact in example.needed else "not needed", fact)
        yield ""
    ends = {"kept vague": made.kept_vague, "kept complete": made.kept_complete}
    ends |= {"dropped": made.why_dropped.total(), "left": made.left}
    yield f"{'Tasks':<11}{made.tasks:,}: {_by_name(ends)}"
    for outcome, count in made.mined.most_common():
        yield f"{count:>16,} kept: {meaning(outcome)}"
    for reason, count in made.why_dropped.most_common():
        yield f"{count:>16,} dropped: {meaning(reason)}"
    if made.auc is None:
        yield f"{'Wording':<11}too few tasks to check whether words give the vague ones away"
    else:
        yield f"{'Wording':<11}words mark the vague tasks at AUC {made.auc:.2f} (chance is 0.50)"
    if made.usage.requests:
        yield f"{'Models':<11}{_with_cost(_used(made.usage), made.usd)}"
    yield from warned(made.warnings)


def quality_lines(summary: Summary) -> Iterator[str]:
    figures = summary.quality.figures()
    figures += audit_figures(summary.audit) if summary.audit else []
    yield from _verdict(summary)
    yield from _aligned(figures)
    yield "Dialogues went on from their best candidates. `odqs eval` measures the student alone."
    yield from warned(not_said_in(summary.warnings, summary.verdict))


def audit_lines(summary: Summary) -> Iterator[str]:
    yield from _verdict(summary)
    if audit := summary.audit:
        yield from _aligned(audit_figures(audit))
        if audit.misread_pairs:
            yield f"The misread pairs, by pair_id: {', '.join(audit.misread_pairs)}"
        if not audit.reread:
            yield "No pair was read again. To check the readings, name another model with --judge."
    yield from warned(not_said_in(summary.warnings, summary.verdict))


def pair_lines(row: Mapping[str, Any]) -> Iterator[str]:
    baseline = number(row["baseline"], "score")
    # People read turns from 1, here as in the report.
    yield f"\nOne pair (task {row['task_id']}, turn {row['turn'] + 1}, baseline {baseline})"
    for message in row["prompt"]:
        yield _labelled(message["role"], text_of(message))
    for side in ("chosen", "rejected"):
        score = number(row[f"score_{side}"], "score")
        yield _labelled(side, f"{text_of(row[side][0])}  (score {score})")
        if reply := row.get(f"reply_{side}"):
            yield _labelled("  reply", reply)


def training_lines(training: Training) -> Iterator[str]:
    for name, stage in training.stages.items():
        left_out = f" ({stage.too_long:,} more were too long)" if stage.too_long else ""
        rewards = [f"{n} from {a:.2f} to {b:.2f}" for n, (a, b) in (stage.rewards or {}).items()]
        work = ", ".join([f"{stage.steps:,} steps", *(rewards or [f"mean loss {stage.loss:.3f}"])])
        yield f"{name.upper():<11}{stage.rows:,} rows{left_out}, {work}"


def publication_lines(publication: Publication) -> Iterator[str]:
    yield from (f"{decimal(size):>9}  {name}" for name, size in publication.files.items())
    yield from (f"{'removed':>9}  {name}" for name in publication.removed)
    yield from (f"{config:<11}{_by_name(rows)}" for config, rows in publication.rows.items())
    yield from warned(publication.warnings)
    terms = (
        f"{'public' if publication.public else 'private'}, {publication.license or 'no licence'}"
    )
    if publication.url:
        yield f"{'Published':<11}{publication.url} ({terms})"
    else:
        yield f"{'Dry run':<11}these files would go to {publication.repo_id} ({terms})"


def status_lines(status: Status) -> Iterator[str]:
    reason = f": {status.reason}" if status.reason else ""
    yield f"{'State':<11}{status.state}{reason}"
    yield f"{'Tasks':<11}{_task_counts(status)}"
    yield f"{'Pairs':<11}{status.pairs:,}{waiting_note(status)}"
    pace = (
        f"{status.tasks_per_second * 60:,.1f} tasks/min, {status.tokens_per_second:,.0f} tokens/s"
    )
    yield f"{'Pace':<11}{pace}"
    left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
    yield f"{'Time':<11}{duration(status.seconds)}{left}"
    if status.usd:
        yield f"{'Spent':<11}{dollars(status.usd)}"
    if status.forecast:
        yield f"{'Whole run':<11}{forecast_text(status.forecast)}"


def pilot_lines(pilot: Pilot) -> Iterator[str]:
    for row in pilot.examples:
        yield from pair_lines(row)
    yield ""
    yield f"{'Sample':<11}{pilot.played:,} of {pilot.tasks:,} tasks"
    yield f"{'Whole run':<11}{forecast_text(pilot)}"
    yield f"{'':<11}The ranges of pairs and dollars hold nine times in ten."
    yield from warned(not_said_in(pilot.warnings, " ".join(pilot.obstacles)))
    if pilot.go:
        yield f"{'Verdict':<11}Go on: `odqs run` with the same recipe and --out keeps these tasks."
    for obstacle in pilot.obstacles:
        yield f"{'Verdict':<11}Do not go on. {obstacle}"


def plan_lines(plan: Plan) -> Iterator[str]:
    plays = f", each played {plan.plays} times" if plan.plays > 1 else ""
    rows = f" ({plan.rows_skipped:,} row(s) skipped)" if plan.rows_skipped else ""
    logged = f", {plan.logged:,} with a logged reply" if plan.logged else ""
    complete = f", {plan.complete:,} with nothing to ask for" if plan.complete else ""
    yield f"{counted(plan.tasks, 'task')}{complete}{logged}{plays}{rows}"
    yield from (_labelled(name, text) for name, text in plan.roles.items())
    yield _labelled("GPUs", plan.gpus)
    if plan.screened:
        first = "the first " if plan.screened < plan.tasks else ""
        count = sum(map(len, plan.skipped.values()))
        yield f"\nChecked {first}{plan.screened:,} references: {count:,} would be skipped"
    for reason, ids in plan.skipped.items():
        shown = ", ".join([*ids[:5], "..."] if len(ids) > 5 else ids)
        yield f"  {len(ids):,} as {reason} ({meaning(reason)}): {shown}"
    for task_id, texts in plan.first_tasks.items():
        yield f"\nTask {task_id}"
        yield from (
            _labelled(name, abridged(text, _LONGEST)) for name, text in texts.items() if text
        )
    for step, chat in plan.prompts.items():
        yield f"\nThe first task's {step} prompt"
        yield from (_labelled(message["role"], text_of(message)) for message in chat)
    yield "\n`odqs pilot` plays a sample, and forecasts the whole run's pairs, time and cost."


def evaluation_lines(evaluation: Evaluation) -> Iterator[str]:
    """An evaluation as a Markdown table."""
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
        value, low, high = (format(n, "+z.2f" if signed else "z.2f") for _, n in estimate)
        return f"{value} ({low} to {high})"

    estimates = {f"{measure}, turn {turn}": at for turn, at in enumerate(scores.by_turn)}
    if scores.with_leaks:
        estimates["Last turn, leaks included"] = scores.with_leaks[-1]
    cells = {label: cell(e) for label, e in (estimates | scores.figures).items()}
    unread = {"Unread episodes, left out": f"{scores.unread:,}"} if scores.unread else {}
    return {"Tasks": f"{scores.tasks:,}", **unread, **cells}


def _turns(turns: int | None) -> str:
    return "never" if turns is None else str(turns)


def _task_counts(run: Summary | Status) -> str:
    ends = {"played": run.done, "skipped": run.skipped, "failed": run.failed, "left": run.pending}
    return f"{run.tasks:,}: {_by_name(ends)}"


def _verdict(summary: Summary) -> list[str]:
    return [f"{'Verdict':<11}{summary.verdict}"] if summary.verdict else []


def _aligned(figures: list[tuple[str, str]]) -> Iterator[str]:
    width = max((len(label) for label, _ in figures), default=0)
    return (f"{label:<{width}}  {value}" for label, value in figures)


def _with_cost(text: str, usd: float) -> str:
    return f"{text}, {dollars(usd)}" if usd else text


def _used(usage: Usage) -> str:
    tokens = f"{usage.prompt_tokens:,} prompt and {usage.output_tokens:,} output tokens"
    return f"{usage.requests:,} requests, {tokens}"


def _labelled(label: str, text: str) -> str:
    return f"  {label:<11}" + text.replace("\n", "\n" + " " * 13)


def example_pair(run: Location) -> Row | None:
    folder = Folder(run)
    return example_row(folder, folder.names("dpo", ".parquet")[-1:])
