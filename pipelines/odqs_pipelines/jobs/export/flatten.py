"""The columns of a run's tables, and an episode's rows in them.

Scores are at the export's k, less the cost of asking. An episode that is left out has only its row
in `episodes`, where it counts as skipped, so that the counts still add up.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa

from odqs.core.records import Candidate, Episode, Flag
from odqs.core.seeds import stable_hash
from odqs.curiosity import check_types, got_reply
from odqs.scoring.pairs import Pair, Pairing
from odqs.storage.shards import BOOL, FLOAT, INT, TEXT, USAGE
from odqs_pipelines.jobs.export.decisions import Review
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.results.metrics import kept_values, opening
from odqs_pipelines.results.tables import Columns, NamedRow, Row, Tables

_FIGURE = pa.struct({"label": TEXT, "total": FLOAT, "count": FLOAT, "amount": BOOL})
TABLES: dict[str, Columns] = {
    "episodes": {
        **dict.fromkeys(("status", "reason", "method", "opening"), TEXT),
        **dict.fromkeys(("left_out", "has_final"), BOOL),
        "turns": INT,
        "path": pa.list_(FLOAT),
        "kept": pa.list_(pa.struct({"name": TEXT, "value": TEXT})),
        "figures": pa.list_(_FIGURE),
        "usage": pa.list_(pa.struct([("step", TEXT), *USAGE])),
    },
    "candidates": {
        **dict.fromkeys(("turn", "candidate", "length"), INT),
        **dict.fromkeys(("origin", "curiosity", "curiosity_group", "question_type"), TEXT),
        "got_reply": BOOL,
        **dict.fromkeys(("score", "baseline", "cost"), FLOAT),
        **dict.fromkeys(("first_replies", "leaked_replies", "matched_replies", "facts_told"), INT),
        "flags": pa.list_(TEXT),
    },
    # `Tables` applies the caps, and adds `paired`. The view `pairs` has the rows that are.
    "comparisons": {
        **dict.fromkeys(("turn", "chosen", "rejected", "lottery"), INT),
        **dict.fromkeys(("pair_id", "origin_chosen", "origin_rejected"), TEXT),
        **dict.fromkeys(("chosen_answers", "rejected_answers", "covers_reply", "is_rival"), BOOL),
        **dict.fromkeys(("baseline", "score_chosen", "score_rejected"), FLOAT),
        **dict.fromkeys(("confidence", "expected_margin"), FLOAT),
        "reasons": pa.list_(TEXT),
        # The pair's review, if it has one. `reviewer` names the model that made it.
        **dict.fromkeys(("accept", "imported", "by_people"), BOOL),
        "reviewer": TEXT,
    },
}


@contextmanager
def tables_of(selection: Selection) -> Iterator[Tables]:
    """The run's tables under the selection's rules. This only reads the run's folder."""
    rules = selection.recipe.pairs
    check_types(rules, labelled=bool(selection.labels))
    # Built here, so that a bad filter is refused even if no row would meet it.
    _ = selection.row_filter
    with tempfile.TemporaryDirectory(prefix="odqs-export-") as scratch:
        flatten, accepted_only = partial(_rows, selection), selection.accepted_only
        tables = Tables(selection.folder, scratch, rules, TABLES, flatten, accepted_only)
        with closing(tables):
            yield tables


def _rows(selection: Selection, episode: Episode) -> Iterator[NamedRow]:
    usage = [vars(usage) | {"step": step} for step, usage in episode.usage.items()]
    row: Row = {"method": episode.method, "usage": usage}
    if reason := selection.why_left_out(episode):
        row |= {"status": "skipped", "reason": reason, "left_out": True, "turns": 0}
        yield "episodes", row
        return
    value = Pairing(selection.recipe.pairs).value
    row |= {
        "status": episode.status,
        "reason": episode.reason,
        "left_out": False,
        "has_final": episode.final is not None,
        "turns": len(episode.turns),
        "path": [value(score) for score in episode.path],
        "opening": opening(episode),
        "kept": [
            {"name": name, "value": text}
            for name in selection.recipe.tasks.keep
            for text in kept_values(episode.kept.get(name, "null")) or [""]
        ],
        "figures": [vars(figure) | {"label": label} for label, figure in episode.figures.items()],
    }
    yield "episodes", row
    for index, turn in enumerate(episode.turns):
        place = {"turn": index, "baseline": value(turn.baseline)}
        for number, candidate in enumerate(turn.candidates):
            row = place | _candidate(episode, candidate) | {"candidate": number}
            if score := candidate.score:
                row |= {"score": value(score), "cost": score.cost}
            if label := selection.labels.of(episode, candidate):
                row |= label._asdict() | {"curiosity_group": label.group}
            yield "candidates", row
    for pair in selection.compare(episode):
        yield "comparisons", _comparison(episode, pair, selection.reviews.get(pair.pair_id))


def _candidate(episode: Episode, candidate: Candidate) -> Row:
    first = [reply for reply in candidate.replies if not reply.again]
    matched = candidate.replies if episode.facts is not None else ()
    return {
        "origin": candidate.origin,
        "flags": candidate.flags,
        "length": len(candidate.completion),
        "got_reply": got_reply(candidate),
        "first_replies": len(first),
        "leaked_replies": sum(reply.leak is not None for reply in first),
        "matched_replies": len(matched) or int(Flag.UNMATCHED in candidate.flags),
        "facts_told": sum(bool(reply.facts) for reply in matched),
    }


def _comparison(episode: Episode, pair: Pair, review: Review | None) -> Row:
    turn = episode.turns[pair.turn]
    row = vars(pair) | {"is_rival": pair.is_rival}
    for side, candidate in (("chosen", pair.chosen), ("rejected", pair.rejected)):
        row[side] = next(n for n, each in enumerate(turn.candidates) if each is candidate)
        row[f"origin_{side}"], row[f"{side}_answers"] = candidate.origin, candidate.answers
    if review:
        row |= {"accept": review.accept, "reviewer": review.model}
        row |= {"imported": review.imported, "by_people": review.is_by_people}
    if pair.chosen.answers:
        # `pairs.max_answer_share` draws by a hash of the turn, so that whole turns are kept.
        row["lottery"] = stable_hash("answer", episode.task_hash, episode.play, pair.turn)
    return row
