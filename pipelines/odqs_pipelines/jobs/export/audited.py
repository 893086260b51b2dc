"""An audit is shown only beside the pairs that it sampled."""

from pydantic import ValidationError

from odqs.storage.folder import Folder
from odqs_pipelines.results.audit import AUDIT_FILE, Audit
from odqs_pipelines.results.quality import Basis, told
from odqs_pipelines.results.summary import Summary


def attach_audit(folder: Folder, summary: Summary) -> None:
    if (content := folder.read(AUDIT_FILE)) is None:
        return
    try:
        audit = Audit.model_validate_json(content)
    except ValidationError:
        summary.warnings.append(f"{AUDIT_FILE} is damaged. Run `odqs audit` again.")
        return
    if (audit.pair_rules, audit.of_pairs) != (summary.pair_rules, summary.pairs):
        summary.warnings.append(
            "The audit is stale and is not shown: the pairs or their rules have changed since. "
            "Run `odqs audit` again."
        )
        return
    summary.audit = audit
    if doubt := audit_doubt(audit):
        summary.warnings.append(doubt)


def audit_doubt(audit: Audit) -> str | None:
    if audit.holds.low > 0.5:
        return None
    return (
        f"The audit cannot tell these pairs from noise: their order held in "
        f"{told(audit.holds, 'share')} of {audit.pairs:,} replays, and chance gives 50%."
    )


def audit_figures(audit: Audit) -> list[tuple[str, str]]:
    """Labels and formatted values."""
    basis = Basis(count=audit.pairs, counted="pairs", tasks=audit.pairs)
    return [
        ("Order held, with a tie as half", basis.told(audit.holds, "share")),
        ("Margin as stored", basis.told(audit.stored_margin, "change")),
        ("Margin on replay", basis.told(audit.replayed_margin, "change")),
        ("Gain of the chosen question", basis.told(audit.gain, "change")),
        ("Gain with the reply withheld", basis.told(audit.gain_without_reply, "change")),
        ("Gain owed to the reply", basis.told(audit.teacher_gain, "change")),
    ]
