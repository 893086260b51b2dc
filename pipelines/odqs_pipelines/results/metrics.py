"""The report's metrics and its checks for bad data, as queries over a run's tables.

Each is a ratio. Turns and plays of one task are alike, so its interval is over tasks.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from odqs.core.records import LEAKS, Episode
from odqs.core.seeds import stable_hash
from odqs.core.statistics import Ratio
from odqs.core.words import gist
from odqs.curiosity import CURIOSITY, GROUPS, QUESTION_TYPES, UNKNOWN, Labeller
from odqs.recipe import Recipe
from odqs_pipelines.results.luck import lucky_pairs_in
from odqs_pipelines.results.summary import CheckResult, Curiosity, Metric, OfType, Quality
from odqs_pipelines.results.tables import Row, Tables
from odqs_pipelines.results.wording import MIN_TASKS, Unit, public_name, with_interval

# A column with more values names tasks, as a ticket number does, and does not group them.
MAX_VALUES = 30
_OPENING_WORDS = 4

# The score that each episode has reached at each step, before the cost of asking. That is the next
# turn's baseline, since the winner's own score has its luck. An episode that has ended keeps its
# last score, or the curve would fall as solved episodes left. Adaptive scores are biased.
_SCORES_BY_STEP = """
    with played as (from episodes where turns > 0 and has_final and method in ('fixed', 'exact'))
    select step, task_hash, path[least(step, turns) + 1], 1
    from played cross join (select unnest(range(max(turns) + 1)) as step from played)
"""
_FIGURES = """(
    select family, unnest(figures, recursive := true), generate_subscripts(figures, 1) as place
    from episodes
)"""
_KINDS_OF_FIGURE = f"""
    select label, count_if(count != 0) as episodes, min(total) < 0 as is_signed,
        bool_and(not amount and total between 0 and count) as is_share
    from {_FIGURES} group by label having episodes > 0 order by max(place), label
"""
# For each logged reply, whether it is rejected in favour of a question.
_BEATEN = """
    select family, episode in (
        select episode from pairs where origin_rejected = 'logged' and not chosen_answers
    ), 1
    from candidates where origin = 'logged' and turn = 0
"""
_LABELLED = "(from candidates where origin = 'student' and curiosity is not null)"
_SIDES = """
    pairs
    join candidates as ours
        on ours.episode = pairs.episode and ours.turn = pairs.turn and ours.candidate = chosen
    join candidates as theirs on theirs.episode = pairs.episode and theirs.turn = pairs.turn
        and theirs.candidate = rejected
"""
_LEAK_FLAGS = sorted(flag.value for flag in LEAKS)


@dataclass(frozen=True)
class Check:
    """A share that tests for bad data. It warns if its whole interval is outside the limits.

    `query` selects a task, a total and a count. `problem` has a place for the share.
    """

    label: str
    query: str
    description: str
    counted: str
    problem: str
    advice: str
    most: float
    least: float = 0.0
    min_tasks: int = MIN_TASKS

    def result(self, found: Ratio) -> CheckResult:
        metric = _metric(self.label, found, "share", self.counted)
        share, result = metric.estimate, dict(metric)
        if found.tasks < self.min_tasks:
            return CheckResult(**result, finding="too_few")
        if share.high < self.least or share.low > self.most:
            problem = self.problem.format(with_interval(share, "share"))
            return CheckResult(**result, finding="warning", fault=(problem, self.advice))
        is_inside = self.least <= share.low and share.high <= self.most
        # No interval ends at 0, so a limit of 0 is met by seeing no case.
        is_fine = is_inside or share.value == self.most == 0
        return CheckResult(**result, finding="fine" if is_fine else "unclear")


CHECKS = {
    "template": Check(
        label="Questions that start alike",
        query="select episode, opening = (select mode(opening) from episodes), 1 from episodes",
        description=f"Best questions, one per task, that share their first {_OPENING_WORDS} words.",
        counted="questions",
        most=0.3,
        problem="The questions follow a template: {} of the best ones start with the same words.",
        advice="Raise ask.temperature, or take any example wording out of ask.instruction.",
    ),
    "leaks": Check(
        label="Leaking replies",
        query="select task_hash, leaked_replies, first_replies from candidates",
        description="The teacher's replies that give the answer away, before any second try.",
        counted="replies",
        most=0.2,
        problem="The teacher leaks: {} of its first replies give the answer away.",
        advice="Use a teacher that follows its instructions, or make reply.system stricter.",
    ),
    "kept_leaks": Check(
        label="Pairs won by a leak",
        query=f"select pairs.task_hash, list_has_any(ours.flags, {_LEAK_FLAGS}), 1 from {_SIDES}",
        description="Pairs whose chosen question states, asks for or was given the answer.",
        counted="pairs",
        most=0.0,
        min_tasks=1,
        problem="In {} of the pairs, the chosen question states, requests or gets the answer.",
        advice="Such pairs teach fishing for the answer. Run with dialogue.leaks set to drop.",
    ),
    "length": Check(
        label="Chosen is longer than rejected",
        # An answer's length differs from a question's by nature, and is no bias.
        query=f"""
            select pairs.task_hash, (1 + sign(ours.length - theirs.length)) / 2, 1 from {_SIDES}
            where not (chosen_answers or rejected_answers)
        """,
        description="Pairs of questions whose chosen one is longer. Equal lengths count as half.",
        counted="pairs",
        least=0.4,
        most=0.6,
        problem="The pairs have a length bias: the chosen question is longer in {} of them.",
        advice="Ask for one length in ask.instruction, or train with a length-normalised loss.",
    ),
}


def quality_of(tables: Tables, recipe: Recipe, labeller: Labeller | None) -> Quality:
    followed = _ratios(tables, _SCORES_BY_STEP)
    metrics = []
    if last := max(followed, default=0):
        for step, when in [(0, "before any question"), (last, f"after turn {last}")]:
            metrics.append(_metric(f"{recipe.measure_name} {when}", followed[step], "score"))
    metrics += _own_figures(tables)
    if (beaten := _ratio(tables, _BEATEN)).count:
        metrics.append(_metric("Logged replies that a question beats", beaten, "share"))
    applies = {"kept_leaks": recipe.dialogue.leaks == "keep", "leaks": recipe.teacher is not None}
    return Quality(
        metrics=metrics,
        checks={
            name: check.result(found)
            for name, check in CHECKS.items()
            if applies.get(name, True) and (found := _ratio(tables, check.query)).count
        },
        curve=[reached.mean() for reached in followed.values()],
        curiosity=_question_types(tables, labeller) if labeller else None,
        lucky_pairs=lucky_pairs_in(tables),
    )


def _ratios(tables: Tables, sql: str, *params: object) -> defaultdict[Any, Ratio]:
    """A ratio for each key, from a query whose columns are a key, a task, a total and a count.

    A row whose total is null is left out.
    """
    by_task = f"""
        select key, sum(total::double) as t, sum(count::double) as c
        from ({sql}) as rows(key, task, total, count)
        where total is not null group by key, task having c > 0
    """
    sums = "count(*), sum(t), sum(c), sum(t * t), sum(t * c), sum(c * c)"
    rows = tables.query(f"select key, {sums} from ({by_task}) group by key order by key", *params)
    return defaultdict(Ratio, {row.pop("key"): Ratio(*row.values()) for row in rows})


def _ratio(tables: Tables, sql: str, *params: object) -> Ratio:
    """The one ratio of a query whose columns are a task, a total and a count."""
    return _ratios(tables, f"select 0, * from ({sql})", *params)[0]


def _metric(label: str, found: Ratio, unit: Unit, counted: str = "episodes") -> Metric:
    estimate = found.share() if unit == "share" else found.mean()
    count, tasks = round(found.count), found.tasks
    return Metric(
        label=label, estimate=estimate, unit=unit, count=count, counted=counted, tasks=tasks
    )


def _own_figures(tables: Tables) -> Iterator[Metric]:
    """The environment's own figures, pooled over the run."""
    pooled = _ratios(tables, f"select label, family, total, count from {_FIGURES}")
    for row in tables.query(_KINDS_OF_FIGURE):
        found, least = pooled[row["label"]], -math.inf if row["is_signed"] else 0
        # One task gives no interval for an amount that has no bound.
        if row["is_share"] or found.tasks > 1:
            yield Metric(
                label=row["label"],
                estimate=found.share() if row["is_share"] else found.mean(least, math.inf),
                unit="score",
                count=row["episodes"],
                counted="episodes",
                tasks=found.tasks,
            )


def _question_types(tables: Tables, labeller: Labeller) -> Curiosity:
    """The student's questions by type: how many there are, and what they gained."""

    def of_types(column: str, names: Iterable[str]) -> dict[str, OfType]:
        counts = tables.counts(f"select {column}, count(*) from {_LABELLED} group by 1")
        # Every question costs the same, so the cost would only shift all types alike.
        cells = f"{column}, task_hash, score + cost - baseline, 1"
        gains = _ratios(tables, f"select {cells} from {_LABELLED}")
        return {
            name: OfType(
                questions=counts[name],
                tasks=gains[name].tasks,
                gain=gains[name].mean(least=-1) if gains[name].count else None,
            )
            for name in (*names, UNKNOWN)
        }

    found = of_types("curiosity_group", GROUPS) | of_types("curiosity", CURIOSITY)
    nested = [name for group, types in GROUPS.items() for name in (group, *types)]
    unlabelled = "select count(*) from candidates where got_reply and curiosity is null"
    return Curiosity(
        judge=public_name(labeller.model),
        usd=labeller.usd,
        questions=tables.value(f"select count(*) from {_LABELLED}"),
        unlabelled=tables.value(unlabelled),
        curiosity={name: found[name] for name in (*nested, UNKNOWN)},
        question_types=of_types("question_type", QUESTION_TYPES),
    )


def groups(tables: Tables, column: str) -> list[Row] | None:
    """The run by a kept column, with the largest group first. None if it has too many values.

    `asking` is the share of a group's played episodes with a pair that prefers a question.
    """
    episodes = """(
        from (select episode, family, status, unnest(kept, recursive := true) from episodes)
        left join (
            select episode, count(*) as pairs, bool_or(not chosen_answers) as asks
            from pairs group by episode
        ) using (episode)
        where name = ?
    )"""
    if tables.value(f"select count(distinct value) from {episodes}", column) > MAX_VALUES:
        return None
    cells = "value, family, asks is true, status = 'done'"
    asking = _ratios(tables, f"select {cells} from {episodes}", column)
    counts = "value, count(*) as episodes, coalesce(sum(pairs), 0) as pairs"
    rows = tables.query(f"select {counts} from {episodes} group by 1 order by 2 desc, 1", column)
    return [row | {"asking": asking[row["value"]]} for row in rows]


def kept_values(cell: str) -> list[str]:
    """A kept cell's JSON as text: nothing if it is empty, and each item of a list of texts."""
    match value := json.loads(cell):
        case None:
            return []
        case str():
            return [value]
        case list() if all(isinstance(item, str) for item in value):
            return list(dict.fromkeys(value))
    return [cell]


def opening(episode: Episode) -> str | None:
    """The first words of one best question a task, since a task's own questions open alike."""
    winners = (turn.candidates[turn.best] for turn in episode.turns if turn.best is not None)
    # A move with no word in it, such as a guess at a number, has no wording to vary.
    best = [c.question for c in winners if not c.answers and any(map(str.isalpha, c.question))]
    if not best or episode.play:
        return None
    question = best[stable_hash("opening", episode.task_hash) % len(best)]
    words = ["#" if word[0].isdigit() else word for word in gist(question).split()]
    return " ".join(words[:_OPENING_WORDS])
