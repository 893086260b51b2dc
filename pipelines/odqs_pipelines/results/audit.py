"""What an audit found. It is stored as audit.json."""

from pydantic import BaseModel

from odqs.core.statistics import Estimate
from odqs.recipe import PairRules
from odqs.storage import FORMAT_VERSION
from odqs_pipelines.results.quality import Basis, with_interval

AUDIT_FILE = "audit.json"


class Audit(BaseModel, frozen=True):
    """An audit's result: `pairs` were replayed, one a task, of `of_pairs` under `pair_rules`.

    `held`, `tied` and `flipped` add up to `pairs`. `holds` is the share that held, with a tie as
    half, so that pairs made of noise come to 0.5. `unscored` more could not be replayed, mostly
    because a fresh reply leaked. Margins and gains are in Pass@k: a gain is the chosen question's
    over the baseline, with the teacher's fresh reply or, in the control, with it withheld.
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
    replayed_margin: Estimate
    gain: Estimate
    gain_without_reply: Estimate
    teacher_gain: Estimate


def audit_doubt(audit: Audit) -> str | None:
    if audit.holds.low > 0.5:
        return None
    return (
        f"The audit cannot tell these pairs from noise: their order held in "
        f"{with_interval(audit.holds, 'share')} of {audit.pairs:,} replays, and chance gives 50%."
    )


def audit_figures(audit: Audit) -> list[tuple[str, str]]:
    """Labels and formatted values."""
    basis = Basis(count=audit.pairs, counted="pairs", tasks=audit.pairs)
    return [
        ("Order held, with a tie as half", basis.describe(audit.holds, "share")),
        ("Margin as stored", basis.describe(audit.stored_margin, "change")),
        ("Margin on replay", basis.describe(audit.replayed_margin, "change")),
        ("Gain of the chosen question", basis.describe(audit.gain, "change")),
        ("Gain with the reply withheld", basis.describe(audit.gain_without_reply, "change")),
        ("Gain owed to the reply", basis.describe(audit.teacher_gain, "change")),
    ]
