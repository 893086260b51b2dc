"""What a run's counts mean, and what to change."""

import math
from typing import NamedTuple

from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs_pipelines.results.summary import Projection, Summary


class Reason(NamedTuple):
    """What a reason means, and its remedy. `without_teacher` is for kinds with no teacher."""

    meaning: str
    remedy: str = ""
    without_teacher: str = ""


_LEAKY = "Use a teacher that follows its instructions, or set dialogue.leaks to keep"
_SAME = "Raise ask.temperature or ask.resamples"
REASONS = {
    # Tasks that are skipped, and how episodes end.
    "student_solves": Reason(
        "the student already solves it",
        "Use harder tasks or a smaller student, or raise select.student_score_below",
    ),
    "student_fails": Reason(
        "the student fails it even with every fact",
        "Use easier tasks or a stronger student, or set attempt.style to reasoned",
    ),
    "teacher_fails": Reason(
        "the teacher does not solve it", "Use a stronger teacher, or turn off select.teacher_solves"
    ),
    "reference_fails": Reason("its own reference fails its tests", "Check the tasks' tests"),
    "empty_reference": Reason(
        "any empty filter would match its reference",
        "Add rows that the reference finds, or correct it",
    ),
    "no_premise": Reason("no number could be taken out of it", "Use English word problems"),
    "judge_fails": Reason(
        "the judge does not solve its complete form",
        "Use a stronger judge, or set tasks.options.verify to false",
    ),
    "fact_not_needed": Reason("the judge solves it without the removed fact", "Use other tasks"),
    "excluded": Reason("left out by pairs.exclude_tasks", "Exclude fewer tasks"),
    "context_full": Reason("too long for the context", "Lower the steps' max_tokens"),
    "solved": Reason("solved"),
    "last_turn": Reason("played to the last turn"),
    "answered": Reason("the student was ready to answer"),
    "game_over": Reason("the game ended"),
    "no_candidates": Reason("no candidate was left to follow"),
    # Tasks that `odqs prepare` drops.
    "has_notes": Reason("it has notes or facts already"),
    "no_detail": Reason("the rules found no number or constant that is shown to be needed"),
    "unreadable": Reason("the teacher's draft could not be read"),
    "no_question": Reason("the draft lost the question, or made a fact of it"),
    "invents": Reason("the draft has a number that the task had not"),
    "gives_away": Reason("the request still holds what the facts tell"),
    "loses_detail": Reason("a number is in neither the request nor its facts"),
    "not_noticed": Reason("the teacher, shown the request, asks for none of its facts"),
    "not_solved": Reason("the teacher does not solve it with all its facts"),
    "not_needed": Reason("the teacher solves it without each fact"),
    "telltale": Reason("its wording marks it as vague"),
    # Candidates.
    "empty": Reason("empty", "Check the student and ask.instruction"),
    "cut_off": Reason("cut off", "Raise ask.max_tokens"),
    "duplicate": Reason("duplicate", _SAME),
    "repeat": Reason("repeat of an earlier turn", _SAME),
    "states_answer": Reason("states the answer", "Change ask.instruction, or use harder tasks"),
    "asks_answer": Reason("only asks for the answer", "Change ask.instruction"),
    "statement": Reason("a statement, not a question", "Change ask.instruction"),
    "leak": Reason("the reply leaks the answer", _LEAKY, "Set dialogue.leaks to keep"),
    "no_reply": Reason("the reply is empty", "Raise reply.max_tokens", "Change ask.instruction"),
    # Comparisons with a turn's best candidate.
    "tie": Reason(
        "the same score",
        "Use tasks that a hint can bring within reach, or a stronger teacher",
        "Use a stronger student, or raise ask.candidates",
    ),
    "no_gain": Reason(
        "no gain on the baseline",
        "Use a stronger teacher, or export with --set pairs.must_beat_baseline=false",
        "Use a stronger student, or export with --set pairs.must_beat_baseline=false",
    ),
    "poor_answer": Reason(
        "answering at once won, but mostly fails",
        "Use easier tasks or a stronger teacher",
        "Use easier tasks",
    ),
    "small_margin": Reason(
        "margin too small",
        "Use tasks that a hint can bring within reach, or export with a lower pairs.min_margin",
        "Export with a lower pairs.min_margin",
    ),
    "low_confidence": Reason(
        "could be luck", "Raise score.samples, or export with a lower pairs.min_confidence"
    ),
    "no_real_answer": Reason("no attempt could stand for answering", "Raise attempt.max_tokens"),
    "over_answer_share": Reason(
        "over pairs.max_answer_share",
        "Add tasks that need a question, or export with --set pairs.max_answer_share=1",
    ),
    "other_type": Reason("not of pairs.types", "Export with more types in pairs.types"),
    "unlabelled": Reason("not labelled yet", "Run `odqs label`"),
    "over_task_cap": Reason("over pairs.max_per_task"),
}

# The share of turns or samples at which a symptom is worth a warning.
_NOTABLE = 0.2


def meaning(reason: str) -> str:
    return REASONS.get(reason, Reason(reason)).meaning


def warnings(summary: Summary, recipe: Recipe, *, merged: bool = False) -> list[str]:
    found = [] if summary.pairs else [f"No pairs: {why_no_pairs(summary, recipe)}."]
    k = summary.pair_rules.k or recipe.score.k
    if (
        recipe.score.measure == PASS_AT_K
        and k > 1
        and summary.saturated_turns > _NOTABLE * summary.ranked_turns
    ):
        found.append(
            f"Pass@{k} is saturated: in {summary.saturated_turns} of {summary.ranked_turns} ranked "
            "turns, two or more candidates are at the ceiling, where no margin shows. "
            "Export with --set pairs.k=1 to tell them apart."
        )
    if summary.pairs and summary.answering_pairs == summary.pairs:
        found.append(
            "Every pair prefers answering, so on its own this data teaches never to ask. "
            "Add tasks that need a question."
        )
    if summary.unreadable > _NOTABLE * summary.matched:
        found.append(
            f"{summary.unreadable} of {summary.matched} verdicts on facts could not be read, and "
            "count as no fact. Match with a stronger model, or give it more max_tokens."
        )
    for step in ("reply", "attempt"):
        usage = summary.usage_by_step.get(step)
        if usage and usage.cut_off > _NOTABLE * usage.samples:
            found.append(
                f"{usage.cut_off} of {usage.samples} {step} samples were cut off. "
                f"Raise {step}.max_tokens."
            )
    if recipe.score.method == "exact" and (sampled := summary.methods["adaptive"]):
        why = recipe.why_not_exact() or "token probabilities cannot score their answers"
        found.append(f"score.method is exact, but {sampled} episode(s) were sampled: {why}.")
    if not summary.complete and merged:
        found.append(
            f"The merge is incomplete: {summary.pending} task(s) are missing from the runs in it. "
            "Finish those runs, and merge them again into a new folder."
        )
    elif not summary.complete:
        found.append(
            f"The run is incomplete: {summary.failed} task(s) failed and {summary.pending} are "
            "left. The command that started it goes on with them"
            + (", once stop.usd leaves room." if recipe.stop.usd else ".")
        )
    return found


def projection(summary: Summary, recipe: Recipe) -> Projection | None:
    """Project the time and cost to `stop.pairs` or, once that is reached, to a round number."""
    if not summary.pairs:
        return None
    target = recipe.stop.pairs or 0
    if target <= summary.pairs:
        target = max(10_000, 10 ** math.ceil(math.log10(summary.pairs + 1)))
    scale = target / summary.pairs
    tasks = math.ceil((summary.done + summary.skipped) * scale)
    return Projection(
        pairs=target, tasks=tasks, seconds=summary.seconds * scale, usd=summary.usd * scale
    )


def why_no_pairs(summary: Summary, recipe: Recipe) -> str:
    """Name the stage at which everything was lost, and its commonest reason."""
    if summary.matched and not (summary.facts_told or summary.why_no_pair["over_answer_share"]):
        return (
            f"none of {summary.matched} questions got a fact. Read some in the report, then use a "
            "stronger student or teacher, or add a peer"
        )
    if summary.ranked_turns:
        what, counts = "comparisons were dropped", summary.why_no_pair
    elif summary.turns and recipe.ask.candidates == 1:
        return "a pair takes two candidates. Raise ask.candidates"
    elif summary.turns:
        what, counts = "candidates were dropped", summary.flags
    else:
        what, counts = "tasks gave no turn", summary.why_skipped + summary.why_done
    if not counts:
        return "no task has finished"
    ((reason, count),) = counts.most_common(1)
    advice = REASONS.get(reason, Reason(reason))
    cause = f"{counts.total()} {what}, {count} of them as {reason} ({advice.meaning})"
    remedy = advice.remedy if recipe.teacher else advice.without_teacher or advice.remedy
    return f"{cause}. {remedy}".strip(". ")
