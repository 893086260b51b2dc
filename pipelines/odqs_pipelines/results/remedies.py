"""Tries looser pair rules on a run's own episodes, so that advice names only those that work."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any, TypeAlias

from odqs.core.records import Episode
from odqs.method.pairs import Pairing, answers_allowed
from odqs.recipe import PairRules, Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs_pipelines.results.merging import merged
from odqs_pipelines.results.summary import Remedy, Summary

# The confidence from which a pair is well above chance.
LIKELY = 0.8
# Fewer pairs than this are too few to train on. It is a rule of thumb.
FEW_PAIRS = 100
# The share of turns or samples at which a symptom is worth a warning.
NOTABLE = 0.2
# Among equally good questions, luck alone makes up to this share of comparisons look likely.
_LUCK = 0.05
# One lucky winner leads all its rivals, so such comparisons come about this many at a time.
_CLUSTER = 4

Change: TypeAlias = dict[str, Any]
# For each set of rules, the pairs well above chance, by whether they prefer answering.
Likely: TypeAlias = list[Counter[bool]]


def is_saturated(summary: Summary, recipe: Recipe) -> bool:
    """Whether Pass@k hides, in many turns, what a lower k might show."""
    return _k(recipe) > 1 and summary.saturated_turns > NOTABLE * summary.ranked_turns


def remedies(
    summary: Summary,
    recipe: Recipe,
    by_part: Callable[[Callable[[Iterable[Episode]], Likely]], Iterable[Likely]],
    pairing_of: Callable[[PairRules], Pairing],
) -> list[Remedy]:
    """What would add pairs, the most first.

    `by_part` applies a function to each part of the run's episodes. It is called only if the run
    wants for pairs.
    """
    untied = summary.pairs + summary.why_no_pair.total() - summary.why_no_pair["tie"]
    ladders = list(_ladders(summary, recipe))
    if not (untied and ladders):
        return []
    changes = [{}, *(change for ladder in ladders for change in ladder)]
    tried = [recipe.pairs.model_copy(update=change) for change in changes]
    counts = reduce(merged, by_part(partial(_likely_pairs, tried, pairing_of)))
    likely = dict(zip(tried, map(_kept, tried, counts), strict=True))
    present = likely[recipe.pairs]

    # What luck gives, and two standard deviations more.
    by_luck = _LUCK * untied + 2 * math.sqrt(_CLUSTER * _LUCK * untied)
    found, least = [], max(by_luck, present)
    for ladder in ladders:
        working = [
            Remedy(rules=change, pairs=pairs - present)
            for change in ladder
            if (pairs := likely[recipe.pairs.model_copy(update=change)]) > least
        ]
        if working:
            # The strictest rule that brings most of what any would.
            most = max(remedy.pairs for remedy in working)
            found.append(next(remedy for remedy in working if 2 * remedy.pairs > most))
    fewest = min((len(remedy.rules) for remedy in found), default=0)
    return sorted((r for r in found if len(r.rules) == fewest), key=lambda remedy: -remedy.pairs)


def as_options(remedy: Remedy) -> str:
    """The remedy as it is typed after `odqs export`."""
    settings = (f"pairs.{key}={json.dumps(value)}" for key, value in remedy.rules.items())
    return " ".join(f"--set {text!r}" if "[" in text else f"--set {text}" for text in settings)


def _likely_pairs(
    tried: Sequence[PairRules],
    pairing_of: Callable[[PairRules], Pairing],
    episodes: Iterable[Episode],
) -> Likely:
    trials = [(pairing_of(rules), Counter[bool]()) for rules in tried]
    for episode in episodes:
        for pairing, answers in trials:
            # Any question surely beats a wrong logged answer, so more of those show nothing.
            pairs = [p for p in pairing.pairs(episode) if not p.rejected.is_logged_answer]
            answers.update(pair.chosen.answers for pair in pairs if pair.confidence >= LIKELY)
    return [answers for _, answers in trials]


def _kept(rules: PairRules, answers: Counter[bool]) -> int:
    # Pairs that all prefer answering teach never to ask, so they are no remedy.
    if not (asking := answers[False]):
        return 0
    return asking + int(min(answers[True], answers_allowed(rules, asking=asking)))


def _ladders(summary: Summary, recipe: Recipe) -> Iterator[list[Change]]:
    """The changes worth a try, by rule. Each rule's go from the strictest to the loosest."""
    rules, is_short = recipe.pairs, summary.pairs < FEW_PAIRS
    if is_saturated(summary, recipe) or (is_short and _k(recipe) > 1):
        yield [{"k": 1}]
    if not is_short:
        return
    margins = [{"min_margin": m} for m in (0.1, 0.05, 0.01, 0.001) if m < rules.min_margin]
    confidences = [{"min_confidence": c} for c in (0.95, 0.9, LIKELY) if c < rules.min_confidence]
    baselines: list[Change] = [{"must_beat_baseline": False}] * rules.must_beat_baseline
    ladders: list[list[Change]] = [each for each in (margins, confidences, baselines) if each]
    yield from ladders
    # A comparison may fail several rules, and then no one change brings it.
    for some in (*combinations(ladders, 2), *combinations(ladders, 3)):
        yield [{key: value for ladder in some for key, value in ladder[-1].items()}]
    if summary.why_no_pair["over_answer_share"]:
        yield [{"max_answer_share": 1}]
    if summary.why_no_pair["over_task_cap"]:
        yield [{"max_per_task": None}]
    if summary.why_no_pair["other_type"]:
        yield [{"types": ()}]


def _k(recipe: Recipe) -> int:
    return recipe.pairs.k or recipe.score.k if recipe.score.measure == PASS_AT_K else 1
