"""What in a pilot's sample speaks against going on, with the key to change."""

from collections.abc import Iterator

from odqs.recipe import Recipe
from odqs_pipelines.results.advice import REASONS, why_no_pairs
from odqs_pipelines.results.quality import counted
from odqs_pipelines.results.summary import ROLE_OF_STEP, Summary

# A run that gives fewer pairs for a task spends most of its time on nothing.
_FEW = 0.1


def obstacles(summary: Summary, recipe: Recipe) -> list[str]:
    """A faulty teacher is one even where pairs come. The rest explain why few do."""
    found = list(_of_the_teacher(summary))
    tasks = summary.done + summary.skipped
    if summary.failed > tasks:
        found.append(f"Most tasks failed: {summary.failed}. Mend the cause that the summary gives.")
    if not found and (not summary.pairs or summary.pairs < _FEW * tasks):
        cause = next(_of_the_tasks(summary), None) or why_no_pairs(summary, recipe)
        found.append(f"{counted(tasks, 'task')} gave {counted(summary.pairs, 'pair')}. {cause}.")
    return found


def _of_the_teacher(summary: Summary) -> Iterator[str]:
    flags = summary.flags
    asked = summary.scored + flags["leak"] + flags["reply_cut_off"] + flags["no_reply"]
    if cut_off := summary.teacher_cut_off:
        yield f"The teacher is cut off: {cut_off}"
    if 2 * flags["leak"] > asked:
        yield (
            f"The teacher leaks: {flags['leak']} of {asked} questions got the answer. Use another "
            "teacher.model or reply.system, or tasks with facts (`odqs prepare`)."
        )


def _of_the_tasks(summary: Summary) -> Iterator[str]:
    skipped, ranked = summary.why_skipped, summary.ranked_turns
    tasks, alike = summary.done + summary.skipped, summary.why_no_pair
    for step in ("attempt", "solver"):
        if (tried := summary.usage_by_step.get(step)) and 2 * tried.cut_off > tried.samples:
            yield (
                f"The {ROLE_OF_STEP[step]} is cut off: {tried.cut_off} of its {tried.samples} "
                "attempts reached the limit. Raise attempt.max_tokens"
            )
    for name, reason in [
        ("easy", "student_solves"),
        ("hard", "student_fails"),
        ("hard", "teacher_fails"),
    ]:
        if 2 * skipped[reason] > tasks:
            told = REASONS[reason]
            yield (
                f"The tasks are too {name}: {skipped[reason]} were skipped, each because "
                f"{told.meaning}. {told.remedy}"
            )
    if 2 * summary.saturated_turns > ranked:
        yield (
            "The tasks are too easy: most turns are solved whatever is asked. Use a harder "
            "tasks.source or a smaller student.model, or set pairs.k to 1"
        )
    if 2 * summary.floored_turns > ranked:
        yield (
            "The tasks are too hard: most turns score 0 whatever is asked. Use an easier "
            "tasks.source or a stronger teacher.model, or add a peer if the useful question is "
            "never asked. A student on vLLM or transformers can set score.measure to likelihood"
        )
    ties = alike["tie"] + alike["small_margin"] + alike["low_confidence"]
    if 2 * ranked > summary.turns and 2 * ties > alike.total():
        yield (
            f"The questions tie: {ties} of {alike.total()} comparisons show no clear difference. "
            "Raise ask.temperature, add a peer, or use tasks with facts (`odqs prepare`)"
        )
