"""How many pairs luck alone could explain, and which looser pair rule adds pairs beyond that.

A lead is a comparison that a turn's best question wins with a confidence of 0.5 or more. Among
equally good questions, leads still come about. If confidence is calibrated or cautious, at most
2(1 - c) of those leads reach a confidence c: this is a two-sided p-value, since the best question
is picked after the scores are seen. The bound uses no constant of any scorer, and no pair rule.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from odqs_pipelines.results.tables import Tables
from odqs_pipelines.results.wording import counted

# Fewer pairs than this are too few to train on. It is a rule of thumb.
FEW_PAIRS = 100
_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# The looser rule that lets in what a reason keeps out.
_LOOSER = {
    "small_margin": "pairs.min_margin=0.01",
    "no_gain": "pairs.must_beat_baseline=false",
    "low_confidence": "pairs.min_confidence=0.8",
}
# The comparisons that one of those rules would let in, before the caps. Any question surely beats a
# wrong logged answer, so those show nothing.
_KEPT_OUT_BY = """(
    select distinct pair_id, confidence, chosen_answers from comparisons
    where reasons = [?] and not (rejected_answers and origin_rejected = 'logged')
        and score_chosen - score_rejected >= 0.01 and confidence >= 0.8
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


def remedy(tables: Tables) -> str:
    """Advice on the looser rule that adds the most pairs, if luck cannot explain most of them.

    Only pairs that prefer a question count, since the others alone would teach never to ask.
    """
    leads, gains = _histogram(tables, "comparisons"), {}
    for reason, rule in _LOOSER.items():
        added = _histogram(tables, _KEPT_OUT_BY, reason)
        if (count := sum(added.values())) > 2 * lucky_pairs(leads, added):
            gains[f"Export with --set {rule} to add about {counted(count, 'pair')}."] = count
    return max(gains, key=gains.__getitem__, default="")


def _histogram(tables: Tables, comparisons: str, *params: object) -> Histogram:
    levels = f"select floor(1000 * confidence)::int, count(*) from {comparisons}"
    return tables.counts(f"{levels} where not chosen_answers group by 1", *params)
