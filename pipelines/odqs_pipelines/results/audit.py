"""What an audit found. It is stored as audit.json."""

from typing import Self

from pydantic import BaseModel, ValidationError, computed_field

from odqs.core.statistics import Estimate, share
from odqs.recipe import PairRules
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs_pipelines.results.wording import Unit, counted, described_estimate, with_interval

AUDIT_FILE = "audit.json"
# The share of replays in which the order should hold.
_HOLDS = 0.8
# An audit passes only if its whole interval is above this, so that a lucky handful does not.
_CLEAR_OF_CHANCE = 0.6
# The least share of a chosen question's gain that should come from its reply.
_OWED = 0.25
# The share of pairs with a wrong reading that is a fault, if the whole interval is above it.
_MISREAD = 0.05
# A gain that shows as +0.00.
_NOTHING = 0.005


class Audit(BaseModel, frozen=True):
    """An audit's result: `pairs` were replayed, one a task, of `of_pairs` under `pair_rules`.

    `held`, `tied` and `flipped` add up to `pairs`. `holds` is the share that held, with a tie as
    half, so that pairs made of noise come to 0.5. `unscored` more could not be replayed: `failed`
    of those for an error or a spent budget, and the others because every fresh reply leaked.

    Margins and gains are in the run's measure. `gain` is the chosen question's over the baseline,
    and `teacher_gain` is what it loses if its reply is withheld. Both are over the `asking` pairs,
    whose chosen side is a question. Each side got up to `replies` replies.

    `reread` pairs had their sides and replies read again, and in `misread` of them the second
    reading disagreed. Such a fault is no luck: it would recur in every replay. `misread_pairs` has
    their ids.

    `earlier` has the run's previous audits that found a fault, so that a new one erases nothing.
    """

    format_version: int = FORMAT_VERSION
    pair_rules: PairRules
    of_pairs: int
    pairs: int
    unscored: int
    failed: int = 0
    held: int
    tied: int
    flipped: int
    holds: Estimate
    stored_margin: Estimate
    expected_margin: Estimate | None = None
    replayed_margin: Estimate
    asking: int | None = None
    replies: int = 1
    gain: Estimate
    teacher_gain: Estimate
    reread: int = 0
    misread: int = 0
    misread_pairs: tuple[str, ...] = ()
    earlier: tuple[Self, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not self.failed and self.unscored <= self.pairs

    @property
    def held_in(self) -> str:
        return f"{with_interval(self.holds, 'share')} of {counted(self.pairs, 'pair')} scored again"

    @property
    def found_noise(self) -> bool:
        return self.holds.low <= 0.5 and self.holds.high < _HOLDS

    @property
    def found_misreadings(self) -> bool:
        return bool(self.reread) and share(self.misread, self.reread).low > _MISREAD

    @property
    def fault(self) -> tuple[str, str] | None:
        """What the audit found wrong with the pairs, and what to do about it."""
        if self.found_noise or self.holds.value < _HOLDS:
            found = "cannot tell the pairs from noise"
            if self.holds.low > 0.5:
                found = "found many pairs in the wrong order"
            return (
                f"The audit {found}: their order held in {self.held_in}, and chance gives 50%.",
                "Start a new run with more score.samples, or on tasks where questions differ more.",
            )
        if self.found_misreadings:
            return (
                f"A second reading disagreed with the first in {self.misread:,} of "
                f"{counted(self.reread, 'pair')}. More samples would not mend that.",
                "Read ten pairs, then start a new run with a stronger judge.model.",
            )
        if self.asking != 0 and self.teacher_gain.value < max(_NOTHING, _OWED * self.gain.value):
            return (
                "The teacher's replies did not help the student: they add "
                f"{with_interval(self.teacher_gain, 'change')}. So the chosen questions win by "
                "their own text, and these pairs may reward hints inside the question.",
                "Read ten chosen questions. Then use tasks with facts, or a teacher who knows what "
                "the student does not.",
            )
        return None

    @property
    def passed(self) -> bool:
        """Whether it vouches for the pairs. A pair that was not replayed counts as a coin toss."""
        tried = share(self.held + (self.tied + self.unscored) / 2, self.pairs + self.unscored)
        return not self.fault and tried.low > _CLEAR_OF_CHANCE

    def outweighs(self, other: Self) -> bool:
        """Whether it lifts an earlier finding. A smaller sample of the same pairs does not.

        Wrong readings are lifted only by an audit that has read most of its pairs again.
        """
        if other.found_misreadings and 2 * self.reread < self.pairs:
            return False
        is_smaller = other.covers(self.pair_rules, self.of_pairs) and self.pairs < other.pairs
        return self.passed and not is_smaller

    def covers(self, rules: PairRules, pairs: int) -> bool:
        return (self.pair_rules, self.of_pairs) == (rules, pairs)


def read_audits(folder: Folder) -> list[Audit] | None:
    """The run's last audit, then the earlier ones that found a fault. None if they are damaged."""
    if (content := folder.read(AUDIT_FILE)) is None:
        return []
    try:
        last = Audit.model_validate_json(content)
    except ValidationError:
        return None
    return [last.model_copy(update={"earlier": ()}), *last.earlier]


def audit_figures(audit: Audit) -> list[tuple[str, str]]:
    """Labels and formatted values."""
    asking = audit.asking or audit.pairs
    misread = share(audit.misread, audit.reread) if audit.reread else None
    figures: list[tuple[str, Estimate | None, Unit, int]] = [
        ("Order held (a tie counts as half)", audit.holds, "share", audit.pairs),
        ("Misread, according to a second model", misread, "share", audit.reread),
        ("Gain of the chosen question", audit.gain, "change", asking),
        ("Gain owed to the reply", audit.teacher_gain, "change", asking),
    ]
    return [
        (label, described_estimate(estimate, unit, f"{size:,} pairs", tasks=size))
        for label, estimate, unit, size in figures
        if estimate
    ]
