"""Asking in mid-reasoning, over any of four domains, which read, grade and guard the tasks."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from odqs.core.records import Message
from odqs.environments.code import sets
from odqs.environments.code.parts import CODE_READER, Limits, TestsGrader, fitted
from odqs.environments.math import layouts
from odqs.environments.math.parts import MATH_READER, MathGrader
from odqs.environments.pir import trace
from odqs.environments.pir.edit import EDIT_READER, EditGrader
from odqs.environments.pir.parts import (
    CodeTracePrompter,
    TraceGrader,
    TracePrompter,
    TraceReplier,
    TraceReviewer,
)
from odqs.environments.pir.trace import ASKING, END_ASKING, END_RESPONSE, END_THINK, RESPONSE
from odqs.environments.pir.trivia import TRIVIA_READER, TriviaGrader
from odqs.method.environment import Environment
from odqs.method.parts import Parts
from odqs.method.prompts import USER_PROMPTS, chat
from odqs.recipe import Recipe
from odqs.tasks import Task

_LAST_LINE = 'end with the line "Answer: <answer>"'
# How each domain's answer is to be written.
_ANSWERS = {
    "math": _LAST_LINE,
    "code": "write the complete function in one Python code block",
    "edit": "write the whole edited document between <document> and </document>",
    "facts": f"{_LAST_LINE}, in as few words as you can",
}
_READERS = {"math": MATH_READER, "code": CODE_READER, "edit": EDIT_READER, "facts": TRIVIA_READER}
_LAYOUTS = {"math": layouts.WITHOUT_FACTS, "code": sets.WITHOUT_FACTS}
_GRADERS = {"math": MathGrader, "edit": EditGrader, "facts": TriviaGrader}


class PirEnvironment(Environment):
    class Options(Limits):
        domain: Literal["math", "code", "edit", "facts"] = "math"
        placement: Literal["model", "entropy"] = "model"

    prompts = USER_PROMPTS
    questions_only = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "ask.max_tokens": 96,
        "reply.max_tokens": 96,
        "attempt.max_tokens": 2048,
        "attempt.style": "reasoned",
        # The followed question is imitated as part of its trace, so it had better be the best.
        "dialogue.explore": 0.0,
        "score.k": 1,
    }
    # A student that forgets the closing tag has still asked, and is given it.
    ask_stop = (END_ASKING, RESPONSE, END_RESPONSE, ASKING, END_THINK, "\n\n")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        because = "in pir tasks the student reasons, asks and answers in one message"
        self._refuse(
            "ask.scaffold", "dialogue.may_answer", "dialogue.assess_after", because=because
        )
        domain, by_entropy = self.options.domain, self.options.placement == "entropy"
        grader = TraceGrader(TestsGrader(self.options) if domain == "code" else _GRADERS[domain]())
        kind = CodeTracePrompter if domain == "code" else TracePrompter
        prompter = kind(recipe, grader, by_entropy)
        reviewer = TraceReviewer(self.grade, recipe.dialogue.turns)
        self._parts = Parts(prompter, TraceReplier(recipe), _READERS[domain], grader, reviewer)
        self.columns = _READERS[domain].columns  # type: ignore[misc]
        self.layouts = _LAYOUTS.get(domain, ())  # type: ignore[misc]

    def wording(self) -> dict[str, str]:
        answer, turns = _ANSWERS[self.options.domain], self.recipe.dialogue.turns
        return super().wording() | {
            "ask.instruction": trace.instruction(answer, turns),
            "attempt.instruction": trace.instruction(answer),
        }

    def solve_prompt(self, task: Task) -> list[Message]:
        instruction = trace.instruction(_ANSWERS[self.options.domain])
        return chat(None, [self.briefing(task)], fitted(instruction, task))
