"""Whether to train on a run's data, and why. It is derived from the summary alone."""

from collections.abc import Iterator

from odqs_pipelines.results.audit import Audit, audit_doubt
from odqs_pipelines.results.quality import counted, number
from odqs_pipelines.results.remedies import FEW_PAIRS, as_options
from odqs_pipelines.results.summary import Summary, Verdict

# The share of pairs from which a weakness is one of the data as a whole.
_SOME = 0.1
# The share of audited pairs whose order should hold.
_HOLDS = 0.8


def verdict(summary: Summary) -> Verdict:
    sft = sum(summary.rows.get("sft", {}).values())
    if sft and not summary.ranked_turns:
        why = f"no turn compared two candidates, so it has {counted(sft, 'sft row')} and no pairs."
        return Verdict(answer="check", why=why)
    if faults := list(_faults(summary)):
        return Verdict(answer="do_not_train", why=f"{'; '.join(faults)}.")
    if doubts := list(_doubts(summary)):
        return Verdict(answer="check", why=f"{'; '.join(doubts)}.{_next_step(summary)}")
    sure = number(summary.mean_confidence or 0, "share")
    why = f"its {summary.pairs:,} pairs have a mean confidence of {sure}, and no sign warns."
    if audit := summary.audit:
        return Verdict(answer="train", why=f"{why} Their order held in {_held(audit)}.")
    return Verdict(answer="train", why=f"{why} They have not been audited.")


def _faults(summary: Summary) -> Iterator[str]:
    """What rules the data out."""
    if not summary.pairs:
        yield "it has no pairs"
        return
    if 2 * summary.near_chance_pairs > summary.pairs:
        yield _near_chance(summary)
    if summary.answering_pairs == summary.pairs:
        yield "every pair prefers answering, which teaches never to ask"
    if (audit := summary.audit) and audit.holds.low <= 0.5 and audit.holds.high < _HOLDS:
        yield f"the order of its pairs held in {_held(audit)}, and chance gives 50%"


def _doubts(summary: Summary) -> Iterator[str]:
    """What to look into first."""
    if summary.pairs < FEW_PAIRS:
        yield f"it has only {counted(summary.pairs, 'pair')}"
    if summary.near_chance_pairs > _SOME * summary.pairs:
        yield _near_chance(summary)
    # An audit measures what these two can only suspect.
    if audit := summary.audit:
        yield from _audit_doubts(audit)
    else:
        if _rests_on_one_reply(summary):
            yield f"{_of_pairs(summary.one_reply_pairs, summary)} may rest on one lucky reply"
        if luck := _could_be_luck(summary):
            yield luck
    signs = summary.quality.signs.values() if summary.quality else ()
    if warning := [sign.label.lower() for sign in signs if sign.finding == "warning"]:
        yield f"it shows signs of bad data ({', '.join(warning)})"


def _audit_doubts(audit: Audit) -> Iterator[str]:
    if audit.holds.low <= 0.5:
        yield f"an audit of {counted(audit.pairs, 'pair')} cannot tell them from noise"
    elif audit.holds.value < _HOLDS:
        yield f"the order of its pairs held in only {_held(audit)}"
    elif audit_doubt(audit):
        yield "its chosen questions win by their own text, and not by their replies"


def _rests_on_one_reply(summary: Summary) -> bool:
    return summary.one_reply_pairs > _SOME * summary.pairs


def _could_be_luck(summary: Summary) -> str | None:
    """Among equally good questions, a few leads pass `pairs.min_confidence` all the same."""
    capped = ("over_task_cap", "over_answer_share", "other_type", "unlabelled", "filtered")
    sure = summary.pairs + sum(summary.why_no_pair[reason] for reason in capped)
    leads = sure + summary.why_no_pair["low_confidence"]
    if sure >= _SOME * leads:
        return None
    return f"{sure:,} of {leads:,} leads passed pairs.min_confidence, as luck alone could make them"


def _next_step(summary: Summary) -> str:
    # More pairs of the same kind are no help until these are known to hold.
    if not summary.audit and (_could_be_luck(summary) or _rests_on_one_reply(summary)):
        return " Run `odqs audit` to see whether they hold."
    if summary.pairs >= FEW_PAIRS:
        return ""
    exports = (f", or export with {as_options(r)} for {r.pairs:,} more" for r in summary.remedies)
    return f" Play more tasks{next(exports, '')}."


def _near_chance(summary: Summary) -> str:
    verb = "is" if summary.near_chance_pairs == 1 else "are"
    return f"{_of_pairs(summary.near_chance_pairs, summary)} {verb} near chance"


def _of_pairs(count: int, summary: Summary) -> str:
    return f"{count:,} of {counted(summary.pairs, 'pair')}"


def _held(audit: Audit) -> str:
    return f"{number(audit.holds.value, 'share')} of {counted(audit.pairs, 'replay')}"
