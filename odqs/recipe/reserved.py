"""The names that `tasks.keep` cannot give a column."""

from collections.abc import Iterable

from odqs.core.errors import InputError

# Those of every dataset, since a kept column joins them all.
OURS = frozenset(
    {
        *("task_id", "play", "turn", "prompt", "completion", "label", "chosen", "rejected"),
        *("baseline", "score_chosen", "score_rejected", "confidence", "expected_margin"),
        *("covers_reply", "origin_chosen", "origin_rejected", "reply_chosen", "reply_rejected"),
        *("candidate", "question", "reply", "flags", "followed", "origin", "curiosity"),
        *("question_type", "measure", "method", "k", "score", "delta", "pass_at_k", "rate"),
        *("samples", "correct", "fact", "replies"),
    }
)
# TRL would train on these, or pass them to the chat template.
_TRAINERS = frozenset(
    {"messages", "conversations", "text", "input_ids", "labels", "image", "images", "tools"}
)


def check_kept(names: Iterable[str], place: str) -> None:
    for name in names:
        if name in OURS | _TRAINERS:
            why = "the datasets have" if name in OURS else "a trainer would train on"
            raise InputError(
                f'{place}: tasks.keep: {why} a column named "{name}". Keep yours under another '
                f"name, as in keep: [my_{name}] with columns: {{my_{name}: {name}}}."
            )
