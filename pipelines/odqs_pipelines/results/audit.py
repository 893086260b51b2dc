"""What an audit found. It is stored as audit.json."""

from pydantic import BaseModel

from odqs.core.statistics import Estimate
from odqs.recipe import PairRules
from odqs.storage import FORMAT_VERSION
from odqs_pipelines.results.quality import Basis, Unit, with_interval

AUDIT_FILE = "audit.json"
# The least share of a chosen question's gain that should come from its reply.
_OWED = 0.25
# A gain that shows as +0.00.
_NOTHING = 0.005


class Audit(BaseModel, frozen=True):
    """An audit's result: `pairs` were replayed, one a task, of `of_pairs` under `pair_rules`.

    `held`, `tied` and `flipped` add up to `pairs`. `holds` is the share that held, with a tie as
    half, so that pairs made of noise come to 0.5. `unscored` more could not be replayed, mostly
    because a fresh reply leaked. Margins and gains are in Pass@k: a gain is the chosen question's
    over the baseline, with the teacher's fresh reply or, in the control, with it withheld. Gains
    are over the `asking` pairs, whose chosen side is a question. Each side got up to `replies`.
    """

    format_version: int = FORMAT_VERSION
    pair_rules: PairRules
    of_pairs: int
    pairs: int
    unscored: int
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
    gain_without_reply: Estimate
    teacher_gain: Estimate


def audit_doubt(audit: Audit) -> str | None:
    if audit.holds.low <= 0.5:
        held = with_interval(audit.holds, "share")
        return (
            f"The audit cannot tell these pairs from noise: their order held in {held} of "
            f"{audit.pairs:,} replays, and chance gives 50%."
        )
    owed = audit.teacher_gain
    if audit.asking != 0 and owed.value < max(_NOTHING, _OWED * audit.gain.value):
        return (
            f"The teacher's replies add {with_interval(owed, 'change')}. The chosen questions win "
            "by their own text, which may hold working or a guess, so they teach little about "
            "asking. Use tasks with facts, or a teacher who knows what the student does not."
        )
    return None


def audit_figures(audit: Audit) -> list[tuple[str, str]]:
    """Labels and formatted values."""

    def described(estimate: Estimate, unit: Unit, count: int | None = None) -> str:
        size = count or audit.pairs
        return Basis(count=size, counted="pairs", tasks=size).describe(estimate, unit)

    margins = {
        "Margin as stored": audit.stored_margin,
        "Margin as expected": audit.expected_margin,
        "Margin on replay": audit.replayed_margin,
    }
    gains = {
        "Gain of the chosen question": audit.gain,
        "Gain with the reply withheld": audit.gain_without_reply,
        "Gain owed to the reply": audit.teacher_gain,
    }
    return [
        ("Order held, with a tie as half", described(audit.holds, "share")),
        *((label, described(margin, "change")) for label, margin in margins.items() if margin),
        *((label, described(gain, "change", audit.asking)) for label, gain in gains.items()),
    ]
