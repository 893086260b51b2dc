"""summary.json: what a run made, what it dropped and why, what it cost, and how good it is."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel

from odqs.core.records import Usage
from odqs.core.scores import SOLVED
from odqs.core.statistics import Estimate, share
from odqs.curiosity import GROUPS, UNKNOWN
from odqs.recipe import PairRules
from odqs.storage import FORMAT_VERSION
from odqs.storage.run import Status
from odqs_pipelines.results.audit import Audit
from odqs_pipelines.results.tables import Tables
from odqs_pipelines.results.wording import Unit, counted, described_estimate, public_name

ROLE_OF_STEP = {
    **dict.fromkeys(("ask", "attempt"), "student"),
    **dict.fromkeys(("reply", "solve"), "teacher"),
    "peer": "peer",
    "judge": "judge",
    "solver": "solver",
}

# A pair with less confidence than this is near chance.
NEAR_CHANCE = 0.7
# A turn whose best score is below this is out of the student's reach.
_FLOOR = 0.01

_TOTALS = """
    from (select sum(turns) as turns from episodes), (
        select count(*) as ranked_turns,
            count_if(solved > 1) as saturated_turns,
            count_if(best < $2) as floored_turns
        from (
            select count_if(score >= $1) as solved, max(score) as best
            from candidates group by episode, turn having count(score) > 1
        )
    ), (
        select count(*) as candidates,
            count(score) as scored,
            sum(matched_replies) as matched,
            sum(facts_told) as facts_told
        from candidates
    ), (
        select count(*) as pairs,
            count_if(chosen_answers) as answering_pairs,
            count_if(not covers_reply) as one_reply_pairs,
            count_if(confidence < $3) as near_chance_pairs,
            avg(confidence) as mean_confidence
        from pairs
    )
"""
_USAGE = """
    select step, sum(columns(* exclude (step)))
    from (select unnest(usage, recursive := true) from episodes) group by step order by step
"""
# The pairs that are written, and those that only a review keeps out.
REVIEWABLE = (
    "(from comparisons where paired or reasons[1] in ('rejected_in_review', 'not_accepted'))"
)
# People's random sample is the pairs in the order of their ids, up to the first that they left.
_REVIEWS = f"""
    select reviewer as model, imported,
        count_if(accept) as accepted,
        count_if(not accept) as rejected,
        count(*) filter (picked and accept) as picked_accepted,
        count(*) filter (picked and not accept) as picked_rejected
    from (
        select *, by_people and pair_id > first_left as picked
        from {REVIEWABLE},
            (select min(pair_id) as first_left from {REVIEWABLE} where by_people is not true)
    )
    where accept is not null group by reviewer, imported order by reviewer nulls first, imported
"""

_HEADLINES = {
    "train": "Train on this data",
    "check": "Check before you train",
    "do_not_train": "Do not train on this data",
}


class Verdict(BaseModel, frozen=True):
    """Whether to train on a run's data, why, and what to do next."""

    answer: Literal["train", "check", "do_not_train"]
    why: str
    advice: str = ""

    @property
    def headline(self) -> str:
        return _HEADLINES[self.answer]

    def __str__(self) -> str:
        return f"{self.headline}. {self.why} {self.advice}".strip()


class Reviewed(BaseModel, frozen=True):
    """The pairs whose standing review is one reviewer's: a `model`, an import, or else people.

    Of these pairs, the `picked` ones are outside the random sample, as the least sure pairs are.
    """

    model: str | None
    imported: bool = False
    accepted: int
    rejected: int
    picked_accepted: int = 0
    picked_rejected: int = 0

    @property
    def reviewer(self) -> str:
        if self.imported:
            return "An unknown reviewer, whose decisions were imported,"
        return f"The model {public_name(self.model)}" if self.model else "People"

    @property
    def share_accepted(self) -> Estimate | None:
        accepted = self.accepted - self.picked_accepted
        sampled = accepted + self.rejected - self.picked_rejected
        return share(accepted, sampled) if sampled else None


class Metric(BaseModel, frozen=True):
    """An estimate and its sample size, which is `count` of `counted`, from so many `tasks`."""

    label: str
    estimate: Estimate
    unit: Unit
    count: int
    counted: str
    tasks: int

    def __str__(self) -> str:
        size = f"{self.count:,} {self.counted}"
        return described_estimate(self.estimate, self.unit, size, tasks=self.tasks)


class CheckResult(Metric, frozen=True):
    """The result of a check for bad data. One that warns has a `fault`: a problem and advice."""

    finding: Literal["warning", "unclear", "fine", "too_few"]
    fault: tuple[str, str] | None = None


class OfType(BaseModel, frozen=True):
    """The questions of one type. `gain` is the scored ones' mean gain, over so many `tasks`."""

    questions: int
    tasks: int
    gain: Estimate | None


class Curiosity(BaseModel, frozen=True):
    """The student's labelled `questions`, by type. `curiosity` has the groups and their types.

    `unlabelled` counts a peer's questions too, since `pairs.types` needs their labels.
    """

    judge: str
    usd: float
    questions: int
    unlabelled: int
    curiosity: dict[str, OfType]
    question_types: dict[str, OfType]


class Quality(BaseModel, frozen=True):
    """What the report measured. It holds no text that a model wrote.

    `metrics` are the scores before and after the dialogue, and the environment's own figures.
    `curve` has the score by turn, from 0. `lucky_pairs` is an upper bound on the pairs that prefer
    a question by luck alone.
    """

    metrics: list[Metric] = []
    checks: dict[str, CheckResult] = {}
    curve: list[Estimate] = []
    curiosity: Curiosity | None = None
    lucky_pairs: int = 0

    def figures(self) -> list[tuple[str, str]]:
        """Labels and formatted values, for the card and the terminal."""
        every = [*self.metrics, *self.checks.values()]
        figures = [(metric.label, str(metric)) for metric in every]
        if types := self.curiosity:
            counts = (f"{types.curiosity[name].questions:,} {name}" for name in (*GROUPS, UNKNOWN))
            figures.append(("Questions by type, model-labelled", ", ".join(counts)))
        return figures


class Summary(BaseModel):
    """summary.json. `done`, `skipped`, `failed` and `pending` add up to `tasks`.

    `matched` counts the questions that were put to a task's facts. Of these, `facts_told` got one.
    `one_reply_pairs` have a confidence that does not cover luck in the teacher's reply.
    `floored_turns` are the ranked ones in which every score is next to 0.
    `refused` has, by role, the settings that its server would not take, and so were not used.
    `remedy` names a looser rule that would add sound pairs to a run that has few.
    """

    format_version: int = FORMAT_VERSION
    verdict: Verdict | None = None
    complete: bool = False
    why_incomplete: str | None = None
    tasks: int = 0
    done: int = 0
    skipped: int = 0
    failed: int = 0
    pending: int = 0
    why_done: Counter[str] = Counter()
    why_skipped: Counter[str] = Counter()
    why_failed: Counter[str] = Counter()
    methods: Counter[str] = Counter()
    turns: int = 0
    ranked_turns: int = 0
    saturated_turns: int = 0
    floored_turns: int = 0
    candidates: int = 0
    scored: int = 0
    flags: Counter[str] = Counter()
    matched: int = 0
    facts_told: int = 0
    pairs: int = 0
    answering_pairs: int = 0
    one_reply_pairs: int = 0
    near_chance_pairs: int = 0
    mean_confidence: float | None = None
    why_no_pair: Counter[str] = Counter()
    reviews: list[Reviewed] = []
    accepted_only: bool = False
    pair_rules: PairRules = PairRules()
    splits: dict[str, float] = {}
    format: str = "parquet"
    overrides: dict[str, Any] = {}
    rows: dict[str, dict[str, int]] = {}
    usage: dict[str, Usage] = {}
    usage_by_step: dict[str, Usage] = {}
    seconds: float = 0.0
    usd: float = 0.0
    refused: dict[str, list[str]] = {}
    audit: Audit | None = None
    quality: Quality = Quality()
    remedy: str = ""
    warnings: list[str] = []

    def funnel(self) -> list[tuple[str, int, str, int, Counter[str]]]:
        """For each stage: what it counts, their number, what is kept and how many, and why not."""
        compared = self.pairs + self.why_no_pair.total()
        # An error's text may name an address or a path, so failures are only counted.
        unplayed = Counter({"failed": self.failed, "not yet played": self.pending})
        return [
            ("tasks", self.tasks, "played", self.done, self.why_skipped + unplayed),
            ("candidates", self.candidates, "scored", self.scored, self.flags),
            ("comparisons", compared, "written as pairs", self.pairs, self.why_no_pair),
        ]


def why_incomplete(status: Status, stored: int) -> str | None:
    """Why a run with so many stored episodes is not complete, or None if it is.

    Completeness takes two witnesses, so that the loss of either is noticed: progress.json says how
    many episodes there should be, and episodes/ must hold them.
    """
    if not status.updated:
        return "progress.json is missing, so it is unknown how many tasks there should be"
    # A run that has reached `stop.pairs` is finished with tasks to spare.
    if status.state == "finished":
        lost = status.done + status.skipped - stored
        return f"episodes/ has lost {counted(lost, 'finished episode')}" if lost > 0 else None
    if status.tasks > stored:
        return f"{status.tasks - stored:,} of its {status.tasks:,} tasks are missing"
    # A job that was stopped just after it saved its last episode has lost nothing.
    return "some of its tasks are missing" if status.state == "incomplete" else None


def summarize(tables: Tables) -> Summary:
    """The counts of what the tables hold."""
    (totals,) = tables.query(_TOTALS, SOLVED, _FLOOR, NEAR_CHANCE)
    by_step = {row.pop("step"): Usage(**row) for row in tables.query(_USAGE)}
    by_role: dict[str, Usage] = {}
    for step, usage in by_step.items():
        by_role[ROLE_OF_STEP[step]] = by_role.get(ROLE_OF_STEP[step], Usage()) + usage

    def tally(cells: str) -> Counter[str]:
        """How often each value of a query's one column comes, the commonest first."""
        return tables.counts(f"select #1, count(*) from ({cells}) group by 1 order by 2 desc, 1")

    why_done = tally("select reason from episodes where status = 'done'")
    why_skipped = tally("select reason from episodes where status != 'done'")
    return Summary(
        **{name: total for name, total in totals.items() if total is not None},
        done=why_done.total(),
        skipped=why_skipped.total(),
        why_done=why_done,
        why_skipped=why_skipped,
        methods=tally("select coalesce(method, 'none') from episodes where status = 'done'"),
        flags=tally("select unnest(flags) from candidates"),
        why_no_pair=tally("select reasons[1] from comparisons where is_rival and not paired"),
        reviews=[Reviewed(**row) for row in tables.query(_REVIEWS)],
        accepted_only=tables.accepted_only,
        pair_rules=tables.rules,
        usage=by_role,
        usage_by_step=by_step,
    )
