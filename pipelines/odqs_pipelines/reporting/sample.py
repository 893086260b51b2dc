"""The episodes that the page shows: the first in the order of a hash, as many as fit."""

import heapq
import json
from collections.abc import Sequence
from typing import Any

from odqs.core.records import Candidate, Episode, Turn
from odqs.core.seeds import stable_hash
from odqs.curiosity.labels import Labels
from odqs.method.pairs import Pair
from odqs_pipelines.reporting.curve import Value
from odqs_pipelines.results.advice import meaning

MAX_EPISODES = 300
MAX_BYTES = 3_000_000
MAX_CHARACTERS = 2_000


class Sample:
    """A sample of episodes that does not depend on the order in which they are added."""

    def __init__(self, value: Value, labels: Labels) -> None:
        self._value, self._labels = value, labels
        self._heap: list[tuple[int, str]] = []
        self._bytes = 0
        self._cutoff = 2**31
        self.offered = 0

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        if not episode.turns:
            return
        self.offered += 1
        rank = stable_hash("report", episode.task_hash, episode.play)
        if rank >= self._cutoff:
            return
        text = _inert_json(self._episode(episode, pairs))
        # One giant must not crowd out all the others.
        if len(text) > MAX_BYTES // 3:
            return
        heapq.heappush(self._heap, (-rank, text))
        self._bytes += len(text)
        while len(self._heap) > MAX_EPISODES or self._bytes > MAX_BYTES:
            last, dropped = heapq.heappop(self._heap)
            self._cutoff = -last
            self._bytes -= len(dropped)

    @property
    def kept(self) -> int:
        return len(self._heap)

    def json(self) -> str:
        """An array that is safe inside a script element."""
        return f"[{','.join(text for _, text in sorted(self._heap, reverse=True))}]"

    def _episode(self, episode: Episode, pairs: Sequence[Pair]) -> dict[str, Any]:
        # Of the task, only what the student saw: no notes, gold answer or tests.
        return {
            "id": _clipped(episode.task_id),
            "play": episode.play,
            "task": _clipped(episode.task.get("question", "")),
            "ended": meaning(episode.reason),
            "method": episode.method,
            "start": self._value(episode.path[0]) if episode.path else None,
            "final": episode.final and self._value(episode.final),
            "pairs": len(pairs),
            "turns": [
                self._turn(episode, turn, [pair for pair in pairs if pair.turn == index])
                for index, turn in enumerate(episode.turns)
            ],
        }

    def _turn(self, episode: Episode, turn: Turn, pairs: Sequence[Pair]) -> dict[str, Any]:
        sides = {id(p.chosen): "chosen" for p in pairs} | {
            id(p.rejected): "rejected" for p in pairs
        }
        assessment = turn.assessment and [turn.assessment.question, turn.assessment.reply]
        return {
            "assessment": [_clipped(text) for text in assessment or ()],
            # The candidates branch at the end of one lead-in, so its end is what matters.
            "leadIn": max((c.lead_in for c in turn.candidates), default="")[-MAX_CHARACTERS:],
            "baseline": self._value(turn.baseline),
            "followed": turn.followed,
            "candidates": [
                self._candidate(episode, c) | {"side": sides.get(id(c))} for c in turn.candidates
            ],
        }

    def _candidate(self, episode: Episode, candidate: Candidate) -> dict[str, Any]:
        shown: dict[str, Any] = {
            "question": _clipped(candidate.answer or candidate.question),
            "replies": [
                {"text": _clipped(reply.text), "leak": reply.leak is not None}
                for reply in candidate.replies
            ],
            "flags": [meaning(flag) for flag in candidate.flags],
            "origin": candidate.origin,
            "types": self._labels.of(episode, candidate) or (),
        }
        if score := candidate.score:
            counts = {"samples": score.samples, "correct": score.correct}
            shown["score"] = {"value": self._value(score), "confidence": score.confidence} | counts
        return shown


def _clipped(text: str) -> str:
    extra = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]}… [{extra:,} more characters]" if extra > 0 else text


def _inert_json(value: object) -> str:
    # With no "<" there is neither "</script>" nor "<!--". The rest is ASCII, so length is bytes.
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")
