"""The three counts that Ask-F1 and all its relatives are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from odqs.core.records import Dialogue, Figure
from odqs.environments.blockers.registry import Blocker, blockers_of
from odqs.method.parts import Ending, Grader, Reviewer
from odqs.tasks import Task


@dataclass(frozen=True)
class Tally:
    """A dialogue's counts. A second question about a blocker adds to `asked`, not to `found`."""

    found: int
    asked: int
    blockers: int

    @classmethod
    def of(cls, blockers: Sequence[Blocker], replies: Iterable[str], asked: int) -> Self:
        found = {blocker.resolution for blocker in blockers}.intersection(replies)
        return cls(len(found), asked, len(blockers))

    @property
    def ask_f1(self) -> float:
        """The F1 of asking. It is 1 if there is nothing to find and nothing was asked."""
        total = self.asked + self.blockers
        return 2 * self.found / total if total else 1.0

    def figures(self) -> dict[str, Figure]:
        # Pooled, the first is exactly the harmonic mean of the other two.
        return {
            "Ask-F1": Figure(2 * self.found, self.asked + self.blockers),
            "Ask precision": Figure(self.found, self.asked),
            "Ask recall": Figure(self.found, self.blockers),
        }

    def failure_patterns(self, *, failed: bool) -> dict[str, Figure]:
        """The three ways to fail, as figures. A failed episode counts under exactly one."""
        silent, imprecise = not self.asked, 2 * self.found < self.asked
        return {
            "Failed without asking": Figure(float(failed and silent)),
            "Failed with imprecise questions": Figure(float(failed and imprecise)),
            "Failed despite good questions": Figure(float(failed and not (silent or imprecise))),
        }


@dataclass
class AskReviewer(Reviewer):
    """Measures Ask-F1. With no `grader`, an episode passes if it finds every blocker."""

    grader: Grader | None

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        return Tally.of(blockers_of(task), (e.reply for e in dialogue), len(dialogue)).ask_f1

    async def figures(self, task: Task, ending: Ending) -> dict[str, Figure]:
        tally = Tally.of(blockers_of(task), (e.reply for e in ending.dialogue), ending.asked)
        figures, passed = tally.figures(), tally.found == tally.blockers
        if self.grader:
            attempt = await ending.attempt(ending.dialogue)
            passed = (await self.grader.verdict(task, attempt.text)).holds
            figures["Pass rate"] = Figure(float(passed))
        return figures | tally.failure_patterns(failed=not passed)
