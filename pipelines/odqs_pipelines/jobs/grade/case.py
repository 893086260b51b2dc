"""One row of `odqs grade`."""

from collections.abc import Mapping
from dataclasses import dataclass

from odqs.core.records import Exchange
from odqs.core.thinking import split_reasoning
from odqs.core.verdict import Verdict
from odqs.method.agents import Agents
from odqs.method.context import CURRENT_CONTEXT, EpisodeContext
from odqs.tasks import Task

# What is found out about each text that a row may hold.
FINDINGS = {"response": "correct", "teacher_reply": "leaks"}


@dataclass(frozen=True, eq=False)
class Case:
    """`texts` are keyed by column. `labels` are the findings that the row expects."""

    task: Task
    texts: Mapping[str, str]
    labels: Mapping[str, bool]

    async def verdicts(self, agents: Agents) -> dict[str, Verdict]:
        CURRENT_CONTEXT.set(EpisodeContext(self.task, agents.recipe.seed))
        environment, verdicts = agents.environment, {}
        if "response" in self.texts:
            verdicts["correct"] = await environment.verdict(self.task, self.texts["response"])
        if "teacher_reply" in self.texts:
            _, reply = split_reasoning(self.texts["teacher_reply"])
            asked = self.texts.get("student_question", "")
            verdicts["leaks"] = await environment.leaks(self.task, (), Exchange(asked, reply))
        return verdicts
