"""The chance of a short answer, from token probabilities in place of samples.

The walk follows every run of tokens whose text can still become the answer, so it covers each
spelling and each tokenization without knowing the tokenizer.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from odqs.core.concurrency import together
from odqs.core.short_answer import ShortAnswer

# A path less likely than this is dropped. It could move Pass@5 by 0.005 at most.
NEGLIGIBLE = 1e-3
# The words after the answer branch widely and seldom take it back. A path through them that is
# less likely than this is judged as if it ended there.
WORTH_READING_ON = 0.05
# Only a model that pads with spaces or zeros without end gets this deep.
MAX_TOKENS = 48

# Each request computes the prompt's last cache block again, so reading on for a few tokens is
# cheaper than asking again for them. The tokens drawn are likely the ones that are wanted next.
LOOK_AHEAD = 3

Token = TypeVar("Token")

_IN_WORDS = re.compile(r"\d.*[^\W\d]")


@dataclass(frozen=True)
class Branch(Generic[Token]):
    """A token that may come next. `text` is the whole output up to it; its end is a newline."""

    token: Token
    text: str
    probability: float


async def answer_probability(
    answer: ShortAnswer, branches: Callable[[tuple[Token, ...]], Awaitable[Sequence[Branch[Token]]]]
) -> float:
    """Sum the probability of the outputs that state `answer`."""

    async def below(tokens: tuple[Token, ...], reach: float) -> float:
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
