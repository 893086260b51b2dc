"""AR-Bench's number game: find four distinct digits from the counts of exact and misplaced ones.

Rules reply, and a guess is worth the information that it can be expected to bring.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import permutations
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from odqs.core.records import Dialogue, Figure
from odqs.core.seeds import stable_hash
from odqs.core.task import Verdict
from odqs.method.environment import Ending, Environment, Prompts
from odqs.recipe.keys import PASS_AT_K, Section
from odqs.tasks import Column, Row, RowError, Task

GENERATED = "generated"
RULES = (
    "I have a secret number of four different digits. It may start with 0. After each of your "
    "guesses I say how many of its digits are exact (in the secret, at that place) and how many "
    "are misplaced (in the secret, at another place). Find the secret in as few guesses as you can."
)
INVALID = "That is not a valid guess. A guess is four different digits."

_NUMBER = re.compile(r"(?<![0-9])[0-9]{4}(?![0-9])")
# Only after a label can "1, 2, 3, 4" be told from a list of digits in the student's reasoning.
_LABELLED = re.compile(r"(?i)\b(?:guess|answer)[*\s]*:\W*((?:[0-9][ ,-]{1,2}){3}[0-9]+|[0-9]+)")
# The gain is reported for each run of this many guesses, which shows where it levels off.
_STRETCH = 5

LENGTH = 4
SECRETS = tuple(map("".join, permutations("0123456789", LENGTH)))
BITS = math.log2(len(SECRETS))

_PLACES = {secret: place for place, secret in enumerate(SECRETS)}
_DIGITS = np.array(list(permutations(range(10), LENGTH)), dtype=np.uint8)
_BASE = LENGTH + 1


class GuessNumberEnvironment(Environment):
    class Options(Section):
        # Not the recipe's seed, which an evaluation changes.
        seed: int = 0

    columns = (Column("secret", ("number", "answer", "item")),)
    prompts = Prompts(
        ask='Give your next guess on one line, as "Guess: <four different digits>".',
        scaffold=(
            "Before that line, work out briefly what the feedback so far proves about each digit "
            "and place. Then choose an action, and say why: try unused digits, move known digits, "
            "rule a possibility out, or go for the secret."
        ),
        direct='Now give only the secret, as "Answer: <four digits>".',
        reasoned='Now work the secret out step by step. End with "Answer: <four digits>".',
    )
    defaults: ClassVar[Mapping[str, Any]] = {
        "tasks.source": GENERATED,
        "select.student_score_below": None,
        "dialogue.turns": 25,
        # Knowing enough is not yet winning, and a wasted turn does not end the game.
        "dialogue.stop_when_solved": False,
        "dialogue.stop_when_stuck": False,
        "score.measure": "information",
        # A quarter of a bit.
        "pairs.min_margin": 0.02,
    }
    measures = ("information", PASS_AT_K)
    lead = "Answer:"
    user = "rules"
    refuses: ClassVar[Mapping[str, str]] = {"dialogue.may_answer": "here each guess is an answer"}

    def rows(self) -> Iterable[Row]:
        if self.recipe.tasks.source == GENERATED:
            order = sorted(SECRETS, key=lambda secret: stable_hash(self.options.seed, secret))
            return (Row(f"secret {n}", {"secret": secret}) for n, secret in enumerate(order, 1))
        return super().rows()

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        if not is_valid(secret := str(row["secret"]).strip()):
            raise RowError(
                f'the secret "{secret:.20}" is not four different digits. Write it as text, such '
                'as "0472", so that a leading zero is kept.'
            )
        return {"question": RULES, "secret": secret}

    def question_in(self, said: str) -> str:
        # Text with no guess in it is still put to the referee, so that it can lose to a guess.
        return f"Guess: {number}" if (number := _number_in(said)) else said

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        if not is_valid(guess := _number_in(question)):
            return INVALID
        exact, misplaced = feedback(task.fields["secret"], guess)
        counts = f"{exact} exact, {misplaced} misplaced."
        return f"{counts} You found it." if exact == LENGTH else counts

    def is_over(self, task: Task, dialogue: Dialogue) -> bool:
        return task.fields["secret"] in _guesses(dialogue)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        number = _number_in(attempt)
        return Verdict(number == task.fields["secret"], f"it names {number or 'no number'}")

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        return _information(task, dialogue)

    async def worth(self, task: Task, dialogue: Dialogue) -> float:
        before, secret = dialogue[:-1], task.fields["secret"]
        earlier = _guesses(before)
        expected = sum(bits_expected(secret, earlier, g) for g in _guesses(dialogue[-1:]))
        return min(1.0, _information(task, before) + expected / BITS)

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        dialogue, secret = ending.dialogue, task.fields["secret"]
        guesses = _guesses(dialogue)
        right = secret in guesses or await self.verdict(task, (await ending.attempt(dialogue)).text)
        exact, misplaced = feedback(secret, guesses[-1]) if guesses else (0, 0)
        return {
            "Exact match": Figure(bool(right)),
            "Process score": Figure((exact + misplaced / 2) / LENGTH),
            "Information gained": Figure(_information(task, dialogue)),
            "Valid new guesses": Figure(len(guesses), ending.asked),
            **dict(_gains(task, dialogue)),
        }


def _number_in(said: str) -> str:
    """The last labelled number, else the last one of four digits. It may not be valid."""
    found = _LABELLED.findall(said) or _NUMBER.findall(said)
    return re.sub(r"\D", "", found[-1]) if found else ""


def _guesses(dialogue: Dialogue) -> list[str]:
    return [number for e in dialogue if is_valid(number := _number_in(e.question))]


def _information(task: Task, dialogue: Dialogue) -> float:
    remaining = _remaining(task.fields["secret"], _guesses(dialogue))
    return math.log2(len(SECRETS) / int(remaining.sum())) / BITS


def _gains(task: Task, dialogue: Dialogue) -> Iterator[tuple[str, Figure]]:
    for start in range(0, len(dialogue), _STRETCH):
        end = start + _STRETCH
        gain = _information(task, dialogue[:end]) - _information(task, dialogue[:start])
        yield f"Gain a guess, guesses {start + 1}-{end}", Figure(gain, len(dialogue[start:end]))


def is_valid(number: str) -> bool:
    return number in _PLACES


def feedback(secret: str, guess: str) -> tuple[int, int]:
    """The counts of exact and of misplaced digits."""
    return divmod(int(_feedbacks(guess)[_PLACES[secret]]), _BASE)


def bits_expected(secret: str, earlier: Iterable[str], guess: str) -> float:
    """The entropy of a guess's feedback, over the secrets that the earlier guesses left."""
    counts = np.bincount(_feedbacks(guess)[_remaining(secret, earlier)])
    # Sorted, so that guesses which are equally good tie to the last bit.
    shares = np.sort(counts[counts > 0]) / counts.sum()
    return float((shares * np.log2(1 / shares)).sum())


def _remaining(secret: str, guesses: Iterable[str]) -> NDArray[np.bool_]:
    possible = np.ones(len(SECRETS), dtype=np.bool_)
    for feedbacks in map(_feedbacks, guesses):
        possible &= feedbacks == feedbacks[_PLACES[secret]]
    return possible


@lru_cache(maxsize=len(SECRETS))  # 5 kB each
def _feedbacks(guess: str) -> NDArray[np.uint8]:
    """The feedback that each secret would give, with both counts in one number."""
    digits = _DIGITS[_PLACES[guess]]
    exact = np.equal(_DIGITS, digits).sum(axis=1)
    shared = np.isin(_DIGITS, digits).sum(axis=1)
    return np.asarray(exact * _BASE + shared - exact, dtype=np.uint8)
