"""A judge types one question. It sees the task as the student did, and no reply or score."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from odqs.core.concurrency import together
from odqs.core.verdict import Verdict
from odqs.curiosity.taxonomy import CURIOSITY, QUESTION_TYPES, UNKNOWN, Label
from odqs.method.agents import Cast
from odqs.method.context import Play
from odqs.method.environment import Environment
from odqs.method.judge import UnreadableVerdict
from odqs.method.prompts import Prompts
from odqs.tasks import Task

# A type shows well within this, and no task is then too long for the judge's context.
_MAX_CHARACTERS = 3_000


class Labelling(Environment):
    """Takes the place of a run's own environment, whose class or sandbox may not be at hand."""

    columns = ()
    prompts = Prompts()
    defaults: ClassVar[Mapping[str, Any]] = {"tasks.source": "episodes"}

    def roles(self) -> Collection[str]:
        return ("judge",)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        raise NotImplementedError("labelling makes no attempt")


@dataclass(frozen=True)
class TypeOf:
    """The script that labels a question."""

    question: str

    async def __call__(self, play: Play, cast: Cast) -> Label:
        async def among(types: Mapping[str, str]) -> str:
            try:
                return await cast.environment.judge.choose(self._put(play.task, types), [*types])
            except UnreadableVerdict:
                return UNKNOWN

        return Label(*await together(map(among, (CURIOSITY, QUESTION_TYPES))))

    def _put(self, task: Task, types: Mapping[str, str]) -> str:
        listed = "\n".join(f"- {name}: {meaning}" for name, meaning in types.items())
        return (
            "A student who is working on a task has asked a question. Do not answer it. "
            f"Say which one of these types fits it best.\n\n{listed}\n\n"
            f"<task>\n{_clipped(task.fields['question'])}\n</task>\n\n"
            f"<question>\n{_clipped(self.question)}\n</question>"
        )


def _clipped(text: str) -> str:
    """Both ends are kept, since a long text often asks at its end."""
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
