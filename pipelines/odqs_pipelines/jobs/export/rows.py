"""The rows of each derived dataset.

A task's notes and answer are in none, and neither is reasoning, unless the student asks inside it.
Then a prompt ends in the student's unfinished message, which the completion continues.
"""

import json
from collections.abc import Iterator, Sequence

from odqs.core.markdown import split_reasoning
from odqs.core.messages import calls_in, calls_message
from odqs.core.records import ANSWER_NOW, Answer, Candidate, Episode, Message, Reply, Turn
from odqs.core.scores import GOOD_ANSWER
from odqs.curiosity import Labels
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.scoring.pairs import Pair, Pairing
from odqs_pipelines.jobs.export.schemas import OF_A_PAIR
from odqs_pipelines.results.tables import NamedRow, Row

# The columns that can hold what the student is trained to write, or not to.
SIDES = ("completion", "chosen", "rejected")


def shown_reply(candidate: Candidate) -> Reply | None:
    """The reply that the dialogue may follow, else the teacher's last try."""
    replies = [r for r in candidate.replies if r.scored] or candidate.replies[-1:]
    return replies[0] if replies else None


class Rows:
    """Builds an episode's rows in every dataset, given its comparisons."""

    def __init__(self, recipe: Recipe, labels: Labels | None = None) -> None:
        self._recipe, self._rules, self._labels = recipe, recipe.pairs, labels or Labels()
        self._value = Pairing(recipe.pairs).value

    def of(self, episode: Episode, pairs: Sequence[Pair]) -> Iterator[NamedRow]:
        traced = self._imitates_whole_trace(episode)
        for index, turn in enumerate(episode.turns):
            place = _place(episode, index)
            own = [pair for pair in pairs if pair.turn == index and not pair.reasons]
            is_vouched = any(pair.vouches for pair in pairs if pair.turn == index)
            for row in self._candidates(episode, turn):
                yield "candidates", place | row
            for row in self._sft_rows(episode, turn, is_vouched, traced):
                yield "sft", place | row | _tools(episode)
            for row in self._kto_rows(turn, own):
                yield "kto", place | row | _tools(episode)
            for pair in own:
                yield "dpo", self.of_pair(episode, pair)
        # A closing asks no question, so it is of none of the wanted types.
        if traced and not self._rules.types:
            yield "sft", _place(episode, len(episode.turns)) | self._closing(episode)

    def of_pair(self, episode: Episode, pair: Pair) -> Row:
        row = _place(episode, pair.turn) | {name: getattr(pair, name) for name in OF_A_PAIR}
        turn = episode.turns[pair.turn]
        row |= {"prompt": self._prompt(turn.prompt), **_tools(episode)}
        for side, candidate in (("chosen", pair.chosen), ("rejected", pair.rejected)):
            row |= {side: completion_of(candidate, turn), f"origin_{side}": candidate.origin}
            if self._rules.replies:
                reply = shown_reply(candidate)
                row[f"reply_{side}"] = reply.text if reply and reply.leak is None else None
        return row

    def _imitates_whole_trace(self, episode: Episode) -> bool:
        """Whether the whole of the student's message is worth imitating, up to its answer."""
        # If the last turn was not followed, the student meant to ask again, and not to answer.
        if not (episode.closing and episode.final and episode.turns and episode.turns[-1].taken):
            return False
        begun, floor = episode.closing.prompt[-1]["content"], self._rules.sft_min_score
        # A message that never leaves its reasoning would teach a student not to answer.
        _, answer = split_reasoning(begun + episode.closing.text)
        return bool(answer.strip()) and (floor is None or self._value(episode.final) >= floor)

    def _closing(self, episode: Episode) -> Row:
        assert episode.closing
        # Holding back is learnt from the prompt that allowed the student to ask.
        last = episode.turns[-1]
        prompt = episode.closing.prompt if last.asks else last.prompt
        text = _message(episode.closing.text)
        return {"prompt": self._prompt(prompt), "completion": text, "origin": "student"}

    def _sft_rows(self, episode: Episode, turn: Turn, paired: bool, traced: bool) -> Iterator[Row]:
        """Rows for the best candidate if it is good enough, and a whole trace's followed one."""
        if turn.best is None:
            return
        best, floor = turn.candidates[turn.best], self._rules.sft_min_score
        assert best.score
        good = paired if floor is None else self._value(best.score) >= floor
        # A pair vouches that the answer is a real one, and within pairs.max_answer_share.
        is_fixed_words = best.action == Answer(ANSWER_NOW) and not best.placeholder
        if best.answers and not (is_fixed_words and self._rules.max_answer_share is None):
            good = (good and paired) or self._rightly_holds_back(turn, best)
        for index, candidate in enumerate(turn.candidates):
            # In mid-message, "I can answer now." stands for the closing, and is never written.
            if candidate.answers and turn.prompt[-1]["role"] == "assistant":
                continue
            if self._labels.why_unwanted(episode, candidate, self._rules):
                continue
            if (good and index == turn.best) or (traced and index == turn.followed):
                # The lead-in moves to the completion, so that the student learns where to ask.
                prompt = self._prompt(_without(candidate.lead_in, turn.prompt))
                text = completion_of(candidate, turn, candidate.lead_in)
                yield {"prompt": prompt, "completion": text, "origin": candidate.origin}

    def _rightly_holds_back(self, turn: Turn, best: Candidate) -> bool:
        """Whether the student answered well, and there was no question to pair that with.

        A question that got no score might have been better, unless the answer is always right.
        """
        assert best.score
        if best.placeholder or best.action == Answer(ANSWER_NOW):
            return False
        others = [c for c in turn.candidates if c is not best and c.origin != "peer"]
        if self._rules.max_answer_share == 0 or any(c.score for c in others):
            return False
        if best.score.rate < 1 and not all(c.answers for c in others):
            return False
        return self._value(best.score) >= max(GOOD_ANSWER, self._rules.sft_min_score or 0)

    def _kto_rows(self, turn: Turn, pairs: Sequence[Pair]) -> Iterator[Row]:
        sides = [(p.chosen, True) for p in pairs[:1]] + [(p.rejected, False) for p in pairs]
        for side, label in sides:
            row = {"prompt": self._prompt(turn.prompt), "completion": completion_of(side, turn)}
            yield row | {"label": label, "origin": side.origin}

    def _candidates(self, episode: Episode, turn: Turn) -> Iterator[Row]:
        baseline, measure = self._value(turn.baseline), self._recipe.score.measure
        for index, candidate in enumerate(turn.candidates):
            reply = shown_reply(candidate)
            row: Row = {
                "candidate": index,
                "question": candidate.question,
                "reply": reply.text if reply else None,
                "fact": next(iter(candidate.facts), None),
                "facts": list(candidate.facts),
                "replies": len(candidate.exchanges),
                "flags": candidate.flags,
                "followed": index == turn.followed,
                "origin": candidate.origin,
                "measure": measure,
                "method": episode.method,
                "k": (self._rules.k or self._recipe.score.k) if measure == PASS_AT_K else None,
                "baseline": baseline,
            }
            if label := self._labels.of(episode, candidate):
                row |= label._asdict()
            if score := candidate.score:
                value = self._value(score)
                row |= {"score": value, "delta": value - baseline}
                row |= {"samples": score.samples, "correct": score.correct}
                if measure == PASS_AT_K:
                    row |= {"pass_at_k": value + score.cost, "rate": score.rate}
            yield row

    def _prompt(self, seen: Sequence[Message]) -> list[Message]:
        """What the student saw, with the deployment prompt in its place if the rules give one."""
        chat = list(seen)
        if self._rules.instruction is not None:
            last = max(i for i, message in enumerate(chat) if message["role"] == "user")
            asking = self._recipe.ask.instruction or ""
            text = chat[last]["content"].removesuffix(f"\n\n{asking}" if asking else "")
            text = "" if text == asking else text  # after a tool's result, it stands alone
            content = "\n\n".join(filter(None, (text, self._rules.instruction)))
            chat[last : last + 1] = [Message(role="user", content=content)] if content else []
        if (system := self._rules.system) is not None:
            opening = [Message(role="system", content=system)] if system else []
            chat = [*opening, *(message for message in chat if message["role"] != "system")]
        return chat


def _place(episode: Episode, turn: int) -> Row:
    return {"task_id": episode.task_id, "play": episode.play, "turn": turn}


def _without(lead_in: str, prompt: Sequence[Message]) -> Sequence[Message]:
    if not lead_in:
        return prompt
    begun = prompt[-1]["content"].removesuffix(lead_in)
    return [*prompt[:-1], *(_message(begun) if begun else ())]


def completion_of(candidate: Candidate, turn: Turn, lead_in: str = "") -> list[Message]:
    """A candidate as a side of any row. It is one message, so no trainer learns a tool's result."""
    if calls := candidate.calls:
        text = candidate.action.text if isinstance(candidate.action, Answer) else calls[0].preamble
        return [calls_message(text, calls, calls_in(turn.prompt))]
    return _message(lead_in + candidate.completion)


def _tools(episode: Episode) -> Row:
    return {"tools": json.loads(episode.tools)} if episode.tools else {}


def _message(text: str) -> list[Message]:
    return [Message(role="assistant", content=text)]
