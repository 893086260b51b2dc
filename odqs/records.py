"""What an episode leaves behind. These records are all that export and resume know."""

from dataclasses import dataclass, field
from enum import StrEnum
from operator import add, sub
from typing import Literal, Self, TypeAlias

from typing_extensions import TypedDict

from odqs.scoring.pass_at_k import pass_at_k

Method: TypeAlias = Literal["fixed", "adaptive", "exact"]


class Message(TypedDict):
    role: str
    content: str


class Flag(StrEnum):
    """What is wrong with a candidate."""

    EMPTY = "empty"
    CUT_OFF = "cut_off"
    DUPLICATE = "duplicate"
    REPEAT = "repeat"
    STATES_ANSWER = "states_answer"
    ASKS_ANSWER = "asks_answer"
    LEAK = "leak"
    NO_REPLY = "no_reply"


# The flags that `dialogue.leaks: keep` overlooks.
LEAKS = frozenset({Flag.STATES_ANSWER, Flag.ASKS_ANSWER, Flag.LEAK})


@dataclass(frozen=True)
class Exchange:
    question: str
    reply: str


Dialogue: TypeAlias = tuple[Exchange, ...]


@dataclass(frozen=True)
class Usage:
    """What requests cost. A request's prompt counts once, however many samples share it."""

    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    samples: int = 0
    cut_off: int = 0
    seconds: float = 0.0
    usd: float = 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(sub, vars(self).values(), vars(other).values()))

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True)
class Score:
    """How well the student does after a dialogue.

    `value` is Pass@k, and `rate` is the chance of one attempt, which ranks. There are no counts
    where the rate was computed and not sampled. `confidence` is the chance that the turn's best
    candidate truly beats this one.
    """

    value: float
    rate: float
    samples: int | None = None
    correct: int | None = None
    confidence: float | None = None

    def pass_at(self, k: int) -> float:
        # Adaptive scoring may stop short of a k that export asks for later.
        if self.samples is None or self.correct is None or self.samples < k:
            return 1 - (1 - self.rate) ** k
        return pass_at_k(self.samples, self.correct, k)


@dataclass(frozen=True)
class Reply:
    """`scored` marks the replies that the student's attempts followed."""

    text: str
    reasoning: str = ""
    leak: str | None = None
    scored: bool = True


@dataclass(frozen=True)
class Candidate:
    """A question that was proposed. One with no score is never chosen, rejected or followed."""

    question: str
    reasoning: str = ""
    origin: str = "student"
    flags: tuple[Flag, ...] = ()
    replies: tuple[Reply, ...] = ()
    score: Score | None = None

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        """The first of these is the one that the dialogue may follow."""
        return tuple(Exchange(self.question, r.text) for r in self.replies if r.scored)


@dataclass(frozen=True)
class Turn:
    """`prompt` is what the student saw when it asked. `best` and `followed` index `candidates`."""

    prompt: tuple[Message, ...]
    baseline: Score
    candidates: tuple[Candidate, ...]
    best: int | None = None
    followed: int | None = None


@dataclass(frozen=True)
class Episode:
    """One play of one task. `final` is the score after the last turn; `usage` is keyed by step."""

    task_id: str
    task_hash: str
    task: dict[str, str]
    play: int
    status: Literal["done", "skipped"]
    reason: str
    method: Method | None = None
    turns: tuple[Turn, ...] = ()
    final: Score | None = None
    usage: dict[str, Usage] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """A try at an episode that ended in an error."""

    task_id: str
    play: int
    error: str
