"""A task with a premise taken out, and how that premise is found from the task's two forms."""

import re
from typing import NamedTuple

_SENTENCE_END = re.compile(
    r"(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bSt\.)(?<!\bMt\.)(?<!\bMrs\.)"
    r"(?<=[.!?])\s+(?=[A-Z\d$\"“])"
)


class Gap(NamedTuple):
    incomplete: str
    premise: str


def sentence_spans(text: str) -> list[tuple[int, int]]:
    ends = list(_SENTENCE_END.finditer(text))
    starts = [0, *(end.end() for end in ends)]
    return list(zip(starts, [*(end.start() for end in ends), len(text)], strict=True))


def recovered(complete: str, incomplete: str) -> Gap | None:
    """The premise is the sentences that `incomplete` lacks or has changed."""

    def words(text: str) -> str:
        return " ".join(["", *re.findall(r"\d+(?:[.,]\d+)*|\w+", text.casefold()), ""])

    sentences = [complete[start:end] for start, end in sentence_spans(complete)]
    lacking = [sentence for sentence in sentences if words(sentence) not in words(incomplete)]
    return Gap(incomplete, " ".join(lacking)) if lacking else None
