"""The rules that span several keys. They apply once a recipe's defaults are filled in."""

from collections.abc import Iterator

from odqs.core.errors import InputError
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K, Recipe

# The columns of every dataset. `tasks.keep` cannot use them, since a kept column joins them all.
OURS = frozenset(
    {
        *("task_id", "play", "turn", "prompt", "completion", "label", "chosen", "rejected"),
        *("baseline", "score_chosen", "score_rejected", "confidence", "expected_margin"),
        *("covers_reply", "origin_chosen", "origin_rejected", "reply_chosen", "reply_rejected"),
        *("candidate", "question", "reply", "flags", "followed", "origin", "curiosity"),
        *("question_type", "measure", "method", "k", "score", "delta", "pass_at_k", "rate"),
        *("samples", "correct", "fact", "facts", "replies", "pair_id"),
    }
)

# TRL would train on these, or pass them to the chat template.
_TRAINER_COLUMNS = frozenset(
    {"messages", "conversations", "text", "input_ids", "labels", "image", "images", "tools"}
)


def check_consistent(recipe: Recipe, place: str) -> None:
    """Raise for the first key that contradicts another."""
    for conflict in _conflicts(recipe):
        raise InputError(f"{place}: {conflict}.")


def _conflicts(recipe: Recipe) -> Iterator[str]:
    for name in recipe.tasks.keep:
        if name in OURS | _TRAINER_COLUMNS:
            why = "the datasets have" if name in OURS else "a trainer would train on"
            yield (
                f'tasks.keep: {why} a column named "{name}". Keep yours under another '
                f"name, as in keep: [my_{name}] with columns: {{my_{name}: {name}}}"
            )

    ask, reply, score = recipe.ask, recipe.reply, recipe.score
    if recipe.stop.usd and not any(role.prices for role in recipe.roles.values()):
        yield (
            "stop.usd: no role has prices, and none are known for these models. "
            "Set them for each role that you pay for, as in teacher.prices or peer.prices"
        )
    counts = {"score.k": score.k, "pairs.k": recipe.pairs.k or 1, "reply.samples": reply.at_first}
    for key, count in counts.items():
        if count > score.samples:
            yield (
                f"{key}: {count} is above score.samples, {score.samples}. "
                f"Lower {key}, or raise score.samples"
            )
    for name, key, step in [("ask", "candidates", ask), ("reply", "samples", reply)]:
        if getattr(step, key) != 1 and step.temperature == 0:
            yield (
                f"{name}.{key}: every sample is the same at {name}.temperature 0. "
                f"Raise the temperature, or set {name}.{key} to 1"
            )
    if recipe.pairs.k and score.measure != PASS_AT_K:
        yield f"pairs.k: these scores are {score.measure}, which has no k"
    if score.measure == LIKELIHOOD and not recipe.attempt.is_direct:
        yield (
            "score.measure: a reference has no reasoning, so its likelihood takes "
            "attempt.style: direct, and no attempt.thinking"
        )

    dialogue, from_facts = recipe.dialogue, reply.matches
    if dialogue.tools and (recipe.score.measure == LIKELIHOOD or ask.scaffold):
        key = "ask.scaffold" if ask.scaffold else "score.measure: likelihood"
        yield f"dialogue.tools: {key} takes a student that writes text. Remove one"
    if dialogue.tools and not dialogue.may_answer:
        yield "dialogue.may_answer: an agent may always submit. Remove it"
    if (after := dialogue.assess_after) is not None and after >= dialogue.turns:
        yield (
            f"dialogue.assess_after: no turn follows turn {after}. "
            "Lower it, or raise dialogue.turns"
        )
    if after is not None and from_facts:
        yield (
            "dialogue.assess_after: feedback takes a teacher who writes freely. "
            "Remove the key, or set reply.matcher to none"
        )
    if ask.hindsight and not recipe.peer:
        yield "ask.hindsight: a peer writes those questions. Set peer.model"
    if ask.hindsight and (dialogue.tools or ask.scaffold or not from_facts):
        yield (
            "ask.hindsight takes replies from facts, "
            "and no dialogue.tools or ask.scaffold. Remove it"
        )
