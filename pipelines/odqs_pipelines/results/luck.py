"""How many pairs luck alone could explain, and which looser pair rules add pairs beyond that.

A lead is a comparison that a turn's best question wins with a confidence of 0.5 or more. Among
equally good questions, leads still come about. If confidence is calibrated or cautious, at most
2(1 - c) of those leads reach a confidence c: this is a two-sided p-value, since the best question
is picked after the scores are seen. The bound uses no constant of any scorer, and no pair rule.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from odqs_pipelines.results.summary import Remedy, Summary
from odqs_pipelines.results.tables import Tables

# Fewer pairs than this are too few to train on. It is a rule of thumb.
FEW_PAIRS = 100
_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# The looser rules to try, in this order. The last is for comparisons that fail several rules.
_LOOSER: tuple[dict[str, Any], ...] = (
    {"min_margin": 0.01},
    {"must_beat_baseline": False},
    *({"min_confidence": confidence} for confidence in (0.95, 0.9, 0.8)),
    {"min_margin": 0.01, "min_confidence": 0.8},
)
# The comparisons that are pairs under other rules, before the caps. Any question surely beats a
# wrong logged answer, so those show nothing.
_PAIRS_UNDER = """(
    select distinct pair_id, confidence, chosen_answers from comparisons
    where list_has_all(['small_margin', 'low_confidence', 'no_gain'], reasons)
        and not (rejected_answers and origin_rejected = 'logged')
        and score_chosen - score_rejected >= $1 - 1e-9 and confidence >= $2
        and (score_chosen > baseline or not $3)
)"""

# Comparisons whose chosen side is a question, counted by their confidence in thousandths.
Histogram: TypeAlias = Mapping[int, int]


def lucky_pairs_in(tables: Tables) -> int:
    return lucky_pairs(_histogram(tables, "comparisons"), _histogram(tables, "pairs"))


def lucky_pairs(leads: Histogram, pairs: Histogram) -> int:
    """The most of these pairs that luck could explain, given all the comparisons of their run.

    Each threshold vouches for a part of the pairs that reach it: the part by which the run's leads
    outnumber those of luck, with one standard deviation allowed for. The best threshold counts.
    """

    def reaching(counts: Histogram, threshold: float) -> int:
        return sum(count for level, count in counts.items() if level >= round(1000 * threshold))

    real = 0.0
    for threshold in _THRESHOLDS:
        by_luck = 2 * (1 - threshold) * reaching(leads, 0.5)
        if seen := reaching(leads, threshold):
            surplus = 1 - (by_luck + math.sqrt(by_luck)) / seen
            real = max(real, surplus * reaching(pairs, threshold))
    return round(sum(pairs.values()) - real)


def remedies(summary: Summary, tables: Tables) -> list[Remedy]:
    """For a run with few pairs, the looser rules that add some which luck cannot explain.

    Only pairs that prefer a question count, since the others alone would teach never to ask.
    """
    if summary.pairs >= FEW_PAIRS or not summary.why_no_pair:
        return []
    leads = _histogram(tables, "comparisons")

    def outcome(change: Mapping[str, Any]) -> tuple[int, int]:
        """The pairs under this change, and how many of them luck could explain."""
        rules = tables.rules.model_copy(update=change)
        limits = rules.min_margin, rules.min_confidence, rules.must_beat_baseline
        pairs = _histogram(tables, _PAIRS_UNDER, *limits)
        return sum(pairs.values()), lucky_pairs(leads, pairs)

    pairs_now, lucky_now = outcome({})
    found = []
    for change in _LOOSER:
        pairs, lucky = outcome(change)
        if pairs - pairs_now > 2 * max(0, lucky - lucky_now) and 2 * lucky <= pairs:
            found.append(Remedy(rules=change, pairs=pairs - pairs_now))
    return [each for each in found if all(2 * each.pairs > other.pairs for other in found)]


def _histogram(tables: Tables, comparisons: str, *params: object) -> Histogram:
    levels = f"select floor(1000 * confidence)::int, count(*) from {comparisons}"
    return tables.counts(f"{levels} where not chosen_answers group by 1", *params)
