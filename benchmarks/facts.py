"""A simulated student for tasks with four facts, of which the needed ones help only together."""

import random
import re
from dataclasses import dataclass
from typing import Any

from benchmarks.judge import reading
from odqs.core.engine import Completion, Request
from odqs.core.records import Usage
from odqs.core.short_answer import ShortAnswer

DIALS = ("red", "green", "blue", "white")
_OTHER_DIALS = ("pink", "grey")
_WORDINGS = ("What does the {} dial show?", "Which letter is on the {} dial?")


def lock(n: int) -> dict[str, Any]:
    """A task's row."""
    facts = [f"The {dial} dial shows Q." for dial in DIALS]
    return {"question": f"Lock {n}. What is its code?", "answer": str(7_000 + n), "facts": facts}


def needed(n: int) -> list[str]:
    return random.Random(f"needed {n}").sample(DIALS, 2)


def by_dial(question: str, facts: list[str]) -> int | None:
    return next((i for i, fact in enumerate(facts) if fact.split()[1] in question), None)


@dataclass(frozen=True)
class LockEngine:
    """Plays every role. An attempt is right at `high` with the needed facts, and else at `low`.

    A task `needs` one or two facts. They help only in the `solvable` share of the tasks.
    """

    low: float = 0.02
    high: float = 0.8
    needs: int = 2
    solvable: float = 1.0

    def needed(self, n: int) -> list[str]:
        return needed(n)[: self.needs]

    def is_solvable(self, n: int) -> bool:
        return random.Random(f"solvable {n}").random() < self.solvable

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        dice = random.Random(request.seed)
        said = [Completion(self._say(request, dice)) for _ in range(request.n)]
        prompt = sum(len(message["content"]) for message in request.messages)
        return said, Usage(1, prompt // 4, 0, sum(len(s.text) for s in said) // 4, request.n)

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return self._rate(request)[1], Usage(1)

    def _say(self, request: Request, dice: random.Random) -> str:
        last = request.messages[-1]["content"]
        if read := reading(request.messages, by_dial):
            return read
        if request.lead == "Answer:":
            n, rate = self._rate(request)
            return f"Answer: {7_000 + n if dice.random() < rate else 0}"
        if "one short question" in last:
            return dice.choice(_WORDINGS).format(dice.choice(DIALS + _OTHER_DIALS))
        dial = re.findall(r"the (\w+) dial", last)[-1]
        return f"The {dial} dial shows Q." if dial in DIALS else "I don't know."

    def _rate(self, request: Request) -> tuple[int, float]:
        text = "\n".join(message["content"] for message in request.messages)
        n = int(re.findall(r"Lock (\d+)", text)[0])
        knows = all(f"The {dial} dial shows" in text for dial in self.needed(n))
        return n, self.high if knows and self.is_solvable(n) else self.low
