"""The chance of a short answer, from token probabilities in place of samples.

The walk follows every run of tokens whose text can still become the answer, so it covers each
spelling and each tokenization without knowing the tokenizer.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from odqs.concurrency import together

# A path less likely than this is dropped. It could move Pass@5 by 0.005 at most.
NEGLIGIBLE = 1e-3
# The words after the answer branch widely and seldom take it back. A path through them that is
# less likely than this is judged as if it ended there.
WORTH_READING_ON = 0.05
# Only a model that pads with spaces or zeros without end gets this deep.
MAX_TOKENS = 48

_PARTS = re.compile(
    r"(?:[ $€£*{]|\\[boxed($]*)*(?P<sign>[-−]?)\$?(?P<number>[\d,.]*)(?P<rest>.*)", re.DOTALL
)
# A student may copy the brackets of "Answer: <answer>".
_BRACKETED = re.compile(r"^ ?<(-?[\d,.]*)(?:>|\Z)")
_CLOSERS = re.compile(r"(?:[ .,!*$%°)}]|\\[)%]|\\$)*")
# After these words the number is not the answer yet.
_GOES_ON = re.compile(
    r"(or|and|to|x|times|plus|minus|divided|hundred|thousand|[mb]illion|dozen)\b", re.IGNORECASE
)
# With these on its line, the number may be working, or be taken back.
_MORE_TO_IT = re.compile(r"[\d=]|\b(or|no|not|but|wait|actually)\W", re.IGNORECASE)
_IN_WORDS = re.compile(r"\d.*[^\W\d]")


@dataclass(frozen=True)
class ShortAnswer:
    """A plain number. `1350`, `$1,350.00` and `1350 pages` all state it."""

    value: Decimal

    def stated_by(self, text: str) -> bool | None:
        """Whether a line that starts so states the answer, or None if that is still open."""
        parts = _PARTS.match(_BRACKETED.sub(r"\1", text))
        assert parts, "every part of the pattern is optional"
        number, rest = parts["number"], parts["rest"]
        if (number or parts["sign"]) and bool(parts["sign"]) != (self.value < 0):
            return False
        spellings = self._spellings()
        whole = any(re.fullmatch(rf"{re.escape(s)}{self._zeros}[.,]?", number) for s in spellings)
        if not rest:
            return None if whole or any(s.startswith(number) for s in spellings) else False
        line, ended, _ = rest.partition("\n")
        closers = _CLOSERS.match(line)
        words = line[closers.end() :] if closers else line
        # A letter right at the number makes another one, as in 5k and 2x.
        if not whole or line[:1].isalpha() or (words and not words[0].isalpha()):
            return False
        if _GOES_ON.match(words) or _MORE_TO_IT.search(words + ended):
            return False
        return True if ended else None

    def _spellings(self) -> set[str]:
        size = abs(self.value).normalize()
        plain = f"{size:f}"
        return {plain, f"{size:,f}", plain.removeprefix("0") or plain}

    @property
    def _zeros(self) -> str:
        return r"(\.0+)?" if self.value == self.value.to_integral() else "0*"


@dataclass(frozen=True)
class Branch:
    """A token that may come next. `text` is the whole output up to it; its end is a newline."""

    token: int
    text: str
    probability: float


async def chance_of(
    answer: ShortAnswer, branches: Callable[[tuple[int, ...]], Awaitable[Sequence[Branch]]]
) -> float:
    """Sum the probability of the outputs that state `answer`."""

    async def below(tokens: tuple[int, ...], reach: float) -> float:
        found, deeper = 0.0, []
        for branch in await branches(tokens):
            chance, stated = reach * branch.probability, answer.stated_by(branch.text)
            in_words = stated is None and _IN_WORDS.search(branch.text)
            if stated or (in_words and chance < WORTH_READING_ON):
                found += chance
            elif stated is None and chance >= NEGLIGIBLE and len(tokens) < MAX_TOKENS:
                deeper.append(below((*tokens, branch.token), chance))
        return found + sum(await together(deeper))

    return min(1.0, await below((), 1.0))
