"""The rows of each derived dataset. Reasoning, and a task's notes and answer, are in none."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from odqs.pairs import Pair, Pairing
from odqs.play import stable_hash
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.records import Candidate, Episode, Message, Reply, Turn
from odqs.storage.shards import BOOL, CHAT, FLOAT, INT, TEXT

Row: TypeAlias = dict[str, Any]

_PLACE = {"task_id": TEXT, "play": INT, "turn": INT}
_SCORES = ("baseline", "score_chosen", "score_rejected", "confidence")
SCHEMAS = {
    "dpo": pa.schema(
        {"prompt": CHAT, "chosen": CHAT, "rejected": CHAT, **_PLACE} | dict.fromkeys(_SCORES, FLOAT)
    ),
    "sft": pa.schema({"prompt": CHAT, "completion": CHAT, **_PLACE}),
    "kto": pa.schema({"prompt": CHAT, "completion": CHAT, "label": BOOL, **_PLACE}),
    "candidates": pa.schema(
        {
            **_PLACE,
            "candidate": INT,
            "question": TEXT,
            "reply": TEXT,
            "flags": pa.list_(TEXT),
            "followed": BOOL,
            "origin": TEXT,
            "curiosity": TEXT,
            "question_type": TEXT,
            "measure": TEXT,
            "method": TEXT,
            "k": INT,
            "baseline": FLOAT,
            "score": FLOAT,
            "delta": FLOAT,
            "pass_at_k": FLOAT,
            "rate": FLOAT,
            "samples": INT,
            "correct": INT,
        }
    ),
}


def split_of(family: str, splits: Mapping[str, float]) -> str:
    """By the task alone, so that no seed, play or later run puts it on the other side."""
    point, names = stable_hash("split", family) / 2**31, sorted(splits)
    for name in names:
        if (point := point - splits[name]) < 0:
            return name
    return max(names, key=splits.__getitem__)


def shown_reply(candidate: Candidate) -> Reply | None:
    """The reply that the dialogue may follow, else the teacher's last try."""
    replies = [r for r in candidate.replies if r.scored] or candidate.replies[-1:]
    return replies[0] if replies else None


class Rows:
    def __init__(self, recipe: Recipe, pairing: Pairing) -> None:
        self._recipe, self._rules, self._value = recipe, recipe.pairs, pairing.value

    def of(self, episode: Episode, pairs: Sequence[Pair]) -> Iterator[tuple[str, Row]]:
        """Each row with the name of its dataset."""
        for index, turn in enumerate(episode.turns):
            place = {"task_id": episode.task_id, "play": episode.play, "turn": index}
            for row in self._candidates(turn):
                yield "candidates", place | row | {"method": episode.method}
            for config, row in self._for_training(turn, [p for p in pairs if p.turn == index]):
                yield config, place | row

    def _for_training(self, turn: Turn, pairs: Sequence[Pair]) -> Iterator[tuple[str, Row]]:
        if turn.best is None:
            return
        best, prompt = turn.candidates[turn.best], self._prompt(turn)
        assert best.score
        floor = self._rules.sft_min_score
        if bool(pairs) if floor is None else self._value(best.score) >= floor:
            yield "sft", {"prompt": prompt, "completion": _said(best)}
        if pairs:
            yield "kto", {"prompt": prompt, "completion": _said(best), "label": True}
        for pair in pairs:
            yield "kto", {"prompt": prompt, "completion": _said(pair.rejected), "label": False}
            sides = {"chosen": _said(best), "rejected": _said(pair.rejected)}
            scores = {name: getattr(pair, name) for name in _SCORES}
            yield "dpo", {"prompt": prompt} | sides | scores

    def _candidates(self, turn: Turn) -> Iterator[Row]:
        baseline, measure = self._value(turn.baseline), self._recipe.score.measure
        for index, candidate in enumerate(turn.candidates):
            reply = shown_reply(candidate)
            row: Row = {
                "candidate": index,
                "question": candidate.question,
                "reply": reply.text if reply else None,
                "flags": candidate.flags,
                "followed": index == turn.followed,
                "origin": candidate.origin,
                "measure": measure,
                "k": (self._rules.k or self._recipe.score.k) if measure == PASS_AT_K else None,
                "baseline": baseline,
            }
            if score := candidate.score:
                value = self._value(score)
                row |= {"score": value, "delta": value - baseline}
                row |= {"samples": score.samples, "correct": score.correct}
                if measure == PASS_AT_K:
                    row |= {"pass_at_k": value + score.cost, "rate": score.rate}
            yield row

    def _prompt(self, turn: Turn) -> list[Message]:
        """What the student saw, with the deployment prompt in its place if the rules give one."""
        chat = list(turn.prompt)
        if self._rules.instruction is not None:
            last = max(i for i, message in enumerate(chat) if message["role"] == "user")
            asking = self._recipe.ask.instruction or ""
            said = chat[last]["content"].removesuffix(f"\n\n{asking}" if asking else "")
            content = "\n\n".join(filter(None, (said, self._rules.instruction)))
            chat[last] = Message(role="user", content=content)
        if (system := self._rules.system) is not None:
            opening = [Message(role="system", content=system)] if system else []
            chat = [*opening, *(message for message in chat if message["role"] != "system")]
        return chat


def _said(candidate: Candidate) -> list[Message]:
    return [Message(role="assistant", content=candidate.completion)]
