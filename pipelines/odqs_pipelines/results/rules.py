"""The one table of rules behind a run's verdict, its warnings and a pilot's decision.

A rule looks at a run and yields findings. Each finding is a warning, and its level says what else
follows from it. The verdict is that of the most severe finding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from odqs.core.errors import InputError
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.storage.folder import Folder
from odqs_pipelines.results.audit import AUDIT_FILE, Audit
from odqs_pipelines.results.luck import FEW_PAIRS
from odqs_pipelines.results.summary import NEAR_CHANCE, ROLE_OF_STEP, Summary, Verdict
from odqs_pipelines.results.wording import counted, meaning, number, with_interval

# The share of pairs from which a weakness is one of the data as a whole.
_SOME = 0.1
# The share of turns or samples at which a symptom is worth a warning.
_NOTABLE = 0.2
# The shares of pairs that luck could explain, above which a run is checked and is ruled out.
_MOSTLY_LUCK, _ALL_LUCK = 0.5, 0.8
# A run that gives fewer pairs for each task spends most of its time on nothing.
_LOW_YIELD = 0.1
# The share of reviewed pairs that should be accepted.
_ACCEPTED = 0.8
# The flags of candidates that were dropped because a text could not be read with certainty.
_UNSURE_READINGS = ("unread", "unmatched", "disputed", "unread_reply")
# The reasons for no pair that come of candidates which score alike.
_ALIKE = ("tie", "small_margin", "low_confidence", "unsure_gain")
_AUDIT = "Run `odqs audit`, which scores some pairs again to see if the chosen side still wins."
# What to change if a reason is common. `helper` is the teacher or, with none, the student.
_ADVICE = {
    "student_solves": "Use harder tasks, or set select.student_score_below to null.",
    "student_fails": "Use easier tasks or a stronger student, or set attempt.style to reasoned.",
    "teacher_fails": "Use a stronger teacher, or turn off select.teacher_solves.",
    "empty_reference": "Add rows that the reference query finds, or correct the query.",
    "no_reference": "Give the tasks a reference, or set score.measure to pass_at_k.",
    "no_premise": "Use word problems in English.",
    "judge_fails": "Use a stronger judge, or set tasks.options.verify to false.",
    "filtered": "Loosen --where, or check the types of its values.",
    "context_full": "Lower ask.max_tokens, reply.max_tokens or attempt.max_tokens.",
    "unread": "Add a judge, or say in attempt.instruction what form the answer takes.",
    "cut_off": "Raise ask.max_tokens.",
    "leak": "Change the prompts, or set dialogue.leaks to keep.",
    "no_reply": "Raise reply.max_tokens, or change ask.instruction.",
    "no_gain": "Use a stronger {helper}.",
    "poor_answer": "Use easier tasks, or a stronger {helper}.",
    "no_real_answer": "Raise ask.candidates or attempt.max_tokens.",
    "over_answer_share": "Add tasks that need a question.",
    "unlabelled": "Run `odqs label`.",
    **dict.fromkeys(("reference_fails", "empty_program_passes"), "Check the tasks' tests."),
    **dict.fromkeys(("solution_cut_off", "reply_cut_off"), "Raise reply.max_tokens."),
    **dict.fromkeys(("unmatched", "disputed", "unread_reply"), "Name a stronger judge.model."),
    **dict.fromkeys(("duplicate", "repeat"), "Add a peer, or raise ask.temperature."),
    **dict.fromkeys(
        ("empty", "statement", "states_answer", "asks_answer"), "Change ask.instruction."
    ),
}


class Finding(NamedTuple):
    """What is wrong and what to do about it, each in whole sentences."""

    level: Literal["do_not_train", "check", "warning"]
    problem: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}".strip()


@dataclass(frozen=True)
class Evidence:
    """`audits` are those stored with the run, of any pairs. They are None if unreadable."""

    summary: Summary
    recipe: Recipe
    audits: Sequence[Audit] | None = ()

    @property
    def passed_audit(self) -> bool:
        """An audit of these very pairs measures what other rules can only suspect."""
        return bool(self.summary.audit and self.summary.audit.passed)


def _no_pairs(run: Evidence) -> Iterator[Finding]:
    summary = run.summary
    if not summary.pairs:
        cause, advice = diagnosis(summary, run.recipe)
        sft = sum(summary.rows.get("sft", {}).values())
        made = f"{counted(sft, 'sft row')} and no pairs" if sft else "no pairs"
        yield Finding("check" if sft else "do_not_train", f"The run has {made}. {cause}", advice)
    elif summary.answering_pairs == summary.pairs:
        problem = "Every pair prefers answering, so on its own this data teaches never to ask."
        advice = f"{_ADVICE['over_answer_share']} If you have some, see what was dropped."
        yield Finding("do_not_train", problem, advice)


def _audits(run: Evidence) -> Iterator[Finding]:
    """What an audit found holds under any later pair rules, until a passed audit outweighs it."""
    current = run.summary.audit
    if current and (fault := current.fault):
        yield Finding("do_not_train" if current.found_noise else "check", *fault)
    earlier = [
        (audit.found_noise, audit.pairs, audit.fault[0])
        for audit in run.audits or ()
        if audit.fault and audit != current and not (current and current.outweighs(audit))
    ]
    if earlier:
        found_noise, _, problem = max(earlier)
        yield Finding(
            "do_not_train" if found_noise else "check",
            f"An earlier audit of this run still counts. {problem}",
            "That finding stands until the present pairs pass a full audit.",
        )
    again = "Run `odqs audit` again."
    if run.audits is None:
        yield Finding("check", f"{AUDIT_FILE} is damaged, so what it found is unknown.", again)
    elif run.audits and run.summary.pairs and not current:
        problem = "The audit is stale and is not shown: the pairs or their rules have changed."
        yield Finding("warning", problem, again)
    elif current and not current.complete:
        problem = f"The audit is incomplete: {counted(current.unscored, 'pair')} got no new score."
        yield Finding("warning" if current.passed else "check", problem, again)
    elif current and not (current.passed or current.fault):
        size = counted(current.pairs, "pair")
        problem = f"An audit of {size} is too small to tell the pairs from noise."
        yield Finding("check", problem, "Play more tasks, or run `odqs audit` with more --pairs.")


def _reviews(run: Evidence) -> Iterator[Finding]:
    """Rejected pairs are left out, but the pairs that nobody read are likely to be no better."""
    summary = run.summary
    unread = summary.pairs - sum(review.accepted for review in summary.reviews)
    for review in summary.reviews:
        if unread and (accepted := review.share_accepted) and accepted.high < _ACCEPTED:
            yield Finding(
                "check",
                f"{review.reviewer} accepted only {with_interval(accepted, 'share')} of the "
                f"sampled pairs, and {unread:,} more have not been reviewed.",
                "Run `odqs review` on the rest, or `odqs export --accepted-only`.",
            )


def _luck(run: Evidence) -> Iterator[Finding]:
    """The order of many pairs may be luck: in the attempts, or in the teacher's reply."""
    summary, pairs = run.summary, run.summary.pairs
    asking, lucky = pairs - summary.answering_pairs, summary.quality.lucky_pairs
    alike = _when_alike(summary, run.recipe)
    if weak := summary.near_chance_pairs:
        leave_out = f"Export with --set pairs.min_confidence={NEAR_CHANCE} to leave them out."
        yield Finding(
            "do_not_train" if 2 * weak > pairs else "check" if weak > _SOME * pairs else "warning",
            f"The confidence is under {NEAR_CHANCE:.0%} in {weak:,} of {counted(pairs, 'pair')}, "
            "so their order is little better than a coin toss.",
            leave_out if pairs - weak > _NOTABLE * pairs and lucky <= _ALL_LUCK * asking else alike,
        )
    if lucky > _MOSTLY_LUCK * asking and not run.passed_audit:
        yield Finding(
            "do_not_train" if lucky > _ALL_LUCK * asking else "check",
            f"Luck alone could explain {lucky:,} of the {counted(asking, 'pair')} that prefer a "
            "question. If all questions were equally good, about as many would win this clearly.",
            alike if summary.audit else _AUDIT,
        )
    if single := summary.one_reply_pairs:
        yield Finding(
            "check" if single > _SOME * pairs and not run.passed_audit else "warning",
            f"In {single:,} of {counted(pairs, 'pair')}, each question got only one reply from the "
            "teacher. The chosen one may have won by a lucky reply, whatever its confidence.",
            f"{'Start' if summary.audit else 'Run `odqs audit`, or start'} a new run with "
            "--set reply.samples=auto and a reply.temperature above 0.",
        )


def _saturation(run: Evidence) -> Iterator[Finding]:
    if _is_saturated(summary := run.summary, run.recipe):
        yield Finding(
            "warning",
            f"{run.recipe.measure_name} is saturated: in {summary.saturated_turns} of "
            f"{summary.ranked_turns} turns, two or more candidates get nearly the full score.",
            _when_alike(summary, run.recipe),
        )


def _is_saturated(summary: Summary, recipe: Recipe) -> bool:
    """Whether Pass@k hides, in many turns, a margin that a lower k might show."""
    has_lower_k = recipe.score.measure == PASS_AT_K and (recipe.pairs.k or recipe.score.k) > 1
    is_common = summary.saturated_turns > _NOTABLE * summary.ranked_turns
    return has_lower_k and is_common and "small_margin" in summary.why_no_pair


def _models(run: Evidence) -> Iterator[Finding]:
    """The models did not do as the recipe asks, or wrote much that could not be read."""
    summary = run.summary
    for step, key in [("reply", "reply"), ("attempt", "attempt"), ("solver", "attempt")]:
        if not (usage := summary.usage_by_step.get(step)):
            continue
        noun = "replies" if step == "reply" else "attempts"
        texts = f"the {ROLE_OF_STEP[step]}'s {usage.samples:,} {noun}"
        if usage.unread > _NOTABLE * usage.samples:
            yield Finding(
                "check" if 2 * usage.unread > usage.samples else "warning",
                f"No answer could be read in {usage.unread:,} of {texts}, so those got no score.",
                _ADVICE["unread"],
            )
        if usage.cut_off > _NOTABLE * usage.samples:
            problem = f"The token limit cut off {usage.cut_off:,} of {texts}."
            yield Finding("warning", problem, f"Raise {key}.max_tokens.")
    for flag in _UNSURE_READINGS:
        if summary.flags[flag] > _NOTABLE * summary.candidates:
            dropped = f"{summary.flags[flag]:,} of {summary.candidates:,} candidates were dropped"
            yield Finding("warning", f"{dropped} because {meaning(flag)}.", _ADVICE[flag])
    for role, settings in summary.refused.items():
        if lost := ", ".join(name for name in settings if name.startswith("temperature")):
            yield Finding("warning", f"The {role}'s server refused {lost}, and used its default.")


def _incomplete(run: Evidence) -> Iterator[Finding]:
    """Tasks are left to play, or questions to label."""
    if not run.summary.complete:
        problem = f"The run is incomplete: {run.summary.why_incomplete}."
        yield Finding("warning", problem, "Finish it with `odqs run`, within its stop.* limits.")
    if (types := run.summary.quality.curiosity) and types.unlabelled:
        problem = f"The types leave out {counted(types.unlabelled, 'unlabelled question')}."
        yield Finding("warning", problem, "Run `odqs label` again.")


def _checks(run: Evidence) -> Iterator[Finding]:
    checks = run.summary.quality.checks.values()
    return (Finding("check", *check.fault) for check in checks if check.fault)


# The order is that of the warnings.
RULES = (_no_pairs, _audits, _reviews, _luck, _saturation, _models, _incomplete, _checks)


def findings(run: Evidence) -> list[Finding]:
    return [finding for rule in RULES for finding in rule(run)]


def verdict(run: Evidence) -> Verdict:
    """The problems of the most severe level, and the advice on them."""
    summary, found = run.summary, findings(run)
    if 0 < summary.pairs < FEW_PAIRS:
        # More pairs are no help until the present ones can be trusted.
        is_sound = all(finding.level == "warning" for finding in found)
        advice = (summary.remedy or "Play more tasks.") if is_sound else ""
        problem = f"The run has only {counted(summary.pairs, 'pair')}."
        found.append(Finding("check", problem, advice))
    reviews = [
        f"{review.reviewer} accepted {review.accepted:,} of "
        f"{counted(review.accepted + review.rejected, 'reviewed pair')}."
        for review in summary.reviews
    ]
    for level in ("do_not_train", "check"):
        if worst := [finding for finding in found if finding.level == level]:
            why = " ".join([*(finding.problem for finding in worst), *reviews])
            advice = " ".join(dict.fromkeys(finding.advice for finding in worst if finding.advice))
            return Verdict(answer=level, why=why, advice=advice)
    mean = number(summary.mean_confidence or 0, "share")
    why = f"Its {summary.pairs:,} pairs have a mean confidence of {mean}, and no check warns."
    audited, advice = "They have not been audited.", f"{_AUDIT} Then run `odqs train`."
    if audit := summary.audit:
        audited, advice = f"An audit found the same order in {audit.held_in}.", "Run `odqs train`."
    return Verdict(answer="train", why=" ".join([why, audited, *reviews]), advice=advice)


def check_verdict(summary: Summary, run: Folder, *, ignore: bool = False) -> None:
    """Refuse a run whose verdict is not to train, unless the user has said to `ignore` that."""
    if summary.verdict and summary.verdict.answer == "do_not_train" and not ignore:
        raise InputError(f"{run}: {summary.verdict} To go on all the same, pass --ignore-verdict.")


def obstacles(summary: Summary, recipe: Recipe, teacher_cut_off: str | None = None) -> list[str]:
    """What speaks against going on after a pilot, each with the key to change."""
    found = [f"The teacher is cut off: {teacher_cut_off}"] if teacher_cut_off else []
    leaks, tasks = summary.quality.checks.get("leaks"), summary.done + summary.skipped
    if leaks and leaks.fault and leaks.estimate.value > 0.5:
        found.append(" ".join(leaks.fault))
    if summary.failed > tasks:
        found.append(f"Most tasks failed: {summary.failed}. Mend the cause that the summary gives.")
    if not found and (not summary.pairs or summary.pairs < _LOW_YIELD * tasks):
        few = f"{counted(tasks, 'task')} gave {counted(summary.pairs, 'pair')}."
        found.append(" ".join([few, *diagnosis(summary, recipe)]).strip())
    return found


def diagnosis(summary: Summary, recipe: Recipe) -> tuple[str, str]:
    """The main cause of a run's having few pairs or none, and what to change."""
    for step in ("attempt", "solver"):
        if (tried := summary.usage_by_step.get(step)) and 2 * tried.cut_off > tried.samples:
            cause = f"The {ROLE_OF_STEP[step]} is cut off by the token limit in most attempts."
            return cause, "Raise attempt.max_tokens."
    if summary.matched and not (summary.facts_told or summary.why_no_pair["over_answer_share"]):
        cause = f"None of the {summary.matched:,} questions asked for one of its task's facts."
        return cause, "Read some in the report. Use a stronger student or judge, or add a peer."
    if not summary.turns or (summary.pairs and summary.skipped > summary.done):
        what, counts = "tasks that got no question", summary.why_skipped
        counts = counts if summary.turns else counts + summary.why_done
    elif summary.ranked_turns:
        what, counts = "comparisons that gave no pair", summary.why_no_pair
    elif recipe.ask.candidates == 1:
        return "A pair takes two candidates.", "Raise ask.candidates."
    else:
        what, counts = "candidates that were dropped", summary.flags
    if not counts:
        return "No task has finished yet." if not summary.done else "", ""
    ((reason, count),) = counts.most_common(1)
    cause = f"For {count:,} of the {counts.total():,} {what}, {meaning(reason)} ({reason})."
    if counts is summary.why_no_pair and summary.remedy:
        return cause, summary.remedy
    # Where most scores are at an end of the scale, no question can gain or lead.
    is_extreme = 2 * max(summary.saturated_turns, summary.floored_turns) > summary.ranked_turns
    if reason in _ALIKE or (is_extreme and reason == "no_gain"):
        return cause, _when_alike(summary, recipe)
    return cause, _ADVICE.get(reason, "").format(helper="teacher" if recipe.teacher else "student")


def _when_alike(summary: Summary, recipe: Recipe) -> str:
    """What to change where a turn's candidates score alike, which depends on where they do."""
    if _is_saturated(summary, recipe):
        return (
            "After a reply, the tasks are too easy at this k. Export with --set pairs.k=1 to "
            "compare single attempts, or use harder tasks (tasks.source)."
        )
    if 2 * summary.saturated_turns > summary.ranked_turns:
        return (
            "The tasks are too easy: the student solves most of them whatever it asks. Use harder "
            "tasks (tasks.source) or a smaller student.model."
        )
    if not recipe.teacher:
        return "Use a stronger student, or raise ask.candidates."
    if 2 * summary.floored_turns > summary.ranked_turns:
        return (
            "The tasks are too hard: the student scores 0 in most turns whatever it asks. Use "
            "easier tasks or a stronger teacher.model, or add a peer if the useful question is "
            "never asked. On vLLM or transformers, you can also set score.measure to likelihood."
        )
    return (
        "The student's questions are about equally good. Raise ask.temperature, add a peer, or "
        "use tasks with facts, which `odqs prepare` writes."
    )
