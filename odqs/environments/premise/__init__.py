"""Math tasks in two forms, complete and with a premise missing, to teach when to ask."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from odqs.core.cache import Cache
from odqs.environments.math import MathEnvironment
from odqs.environments.math.grader import grade
from odqs.environments.math.rows import (
    ASKBENCH_IN_BOTH_FORMS,
    QUESTBENCH,
    SHARDS,
    WITHOUT_FACTS,
    left_out,
)
from odqs.environments.premise.removal import Gap, is_worked, removed
from odqs.judging.judge import Judge, UnreadableVerdict
from odqs.method.environment import USER_PROMPTS
from odqs.recipe import Recipe
from odqs.recipe.keys import Section
from odqs.tasks import Column, RowError, Task, list_in, truth_of

# A fact that the obvious assumption supplies, such as the days in a week, is not needed.
_SOLVE = (
    "Solve this task step by step. If something is not stated, make the most natural assumption. "
    'End with the line "Answer: <answer>".'
)


class PremiseEnvironment(MathEnvironment):
    class Options(Section):
        verify: bool = True

    columns = (
        *MathEnvironment.columns,
        Column("incomplete", ("insufficient_question", "incomplete_question"), required=False),
        Column("solution", required=False),
        Column("complete", required=False),
    )
    # MiP's rows have these columns already.
    layouts = (ASKBENCH_IN_BOTH_FORMS, QUESTBENCH, SHARDS, *WITHOUT_FACTS)
    # A tutor's hints would make a question pay on a complete task too.
    prompts = replace(
        MathEnvironment.prompts, teacher=USER_PROMPTS.teacher, reminder=USER_PROMPTS.reminder
    )
    user = "facts"
    # Holding back is chosen only where the student then answers well, which takes reasoning.
    defaults: ClassVar[Mapping[str, Any]] = {
        "dialogue.may_answer": True,
        "dialogue.turns": 3,
        "attempt.style": "reasoned",
        "judging.max_tokens": 1024,
    }

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        self._checks: Cache[str | None] = Cache()

    def roles(self) -> Collection[str]:
        return ("teacher", "judge") if self.options.verify else ("teacher",)

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        # OlympiadBench lists its solutions.
        if solutions := list_in(row.get("solution", []), "solution"):
            row = {**row, "solution": str(solutions[0])}
        if truth_of(row.get("complete")) and "notes" in row:
            raise RowError("a complete row with facts has no premise. Use tasks.kind: math")
        cells = super().read(row)
        question, answer, notes = cells["question"], cells["answer"], cells.get("notes")
        if incomplete := cells.get("incomplete"):
            premise = notes or left_out(question, incomplete)
            gap = Gap(incomplete, premise) if premise else None
        elif notes:  # The row is the incomplete form already.
            question, gap = f"{notes} {question}", Gap(question, notes)
        else:
            solution = cells.get("solution") or str(row["answer"]).strip()
            gap = removed(question, answer, solution if is_worked(solution, answer) else "")
        return {"question": question, "answer": answer} | (gap._asdict() if gap else {})

    def forms(self, fields: dict[str, str]) -> Mapping[str, dict[str, str]]:
        if "premise" not in fields:
            return {"": fields}
        # Each form holds both texts, so that `defect` keeps both or neither.
        both = {"complete": fields["question"], "incomplete": fields["incomplete"]}
        shared = both | {"answer": fields["answer"]}
        return {
            "complete": shared | {"question": both["complete"]},
            "incomplete": shared | {"question": both["incomplete"], "notes": fields["premise"]},
        }

    async def defect(self, task: Task) -> str | None:
        if "incomplete" not in task.fields:
            return "no_premise"
        if not self.options.verify:
            return None
        key = (task.fields["complete"], task.fields["incomplete"], task.fields["answer"])
        return await self._checks.get(key, lambda: self._objection(*key))

    async def _objection(self, complete: str, incomplete: str, answer: str) -> str | None:
        if not await self._judge_solves(complete, answer):
            return "judge_fails"
        return "fact_not_needed" if await self._judge_solves(incomplete, answer) else None

    async def _judge_solves(self, question: str, answer: str) -> bool:
        if not (solution := await self.judge.write(f"{question}\n\n{_SOLVE}")):
            raise UnreadableVerdict("the judge finished no solution. Raise judging.max_tokens")
        verdict = await grade(solution, answer, question, self.judge)
        if verdict.holds is None:
            raise UnreadableVerdict(f"the judge's own solution is unread: {verdict.reason}")
        return verdict.holds
