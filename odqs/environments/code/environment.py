"""Code tasks: a Python function or program to write, graded by hidden tests in the sandbox."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from odqs.core.records import Message
from odqs.environments.code.layouts import shows_no_test
from odqs.environments.code.parts import (
    CODE_READER,
    CodePrompter,
    Limits,
    TestsGrader,
    fitted,
    read_code,
)
from odqs.environments.code.sets import LAYOUTS
from odqs.environments.code.workspace import FILES, Workspace
from odqs.method.environment import Environment
from odqs.method.prompts import Prompts, chat
from odqs.recipe import Recipe
from odqs.recipe.keys import LIKELIHOOD, PASS_AT_K
from odqs.tasks import Task, text_in


class CodeEnvironment(Environment):
    Options = Limits
    columns = CODE_READER.columns
    layouts = LAYOUTS
    prompts = Prompts(
        ask="Do not write code yet. Ask me one short question that would help you write it.",
        ask_or_answer=(
            "If something that you need is missing, ask me one short question about it. "
            "If nothing is missing, write the complete function in one Python code block."
        ),
        direct="Now write the complete function in one Python code block, and nothing else.",
        reasoned="Now think it through, then write the complete function in one Python code block.",
        teacher=(
            "You are a programming tutor. Answer the student's question in a few sentences. "
            "Never write code, and never give or confirm a full solution."
        ),
        reminder="Reply in words only. Write no code at all.",
    )
    measures = (PASS_AT_K, LIKELIHOOD)
    questions_only = True
    defaults: ClassVar[Mapping[str, Any]] = {"attempt.max_tokens": 1024}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        parts, grader = self._parts, TestsGrader(self.options)
        parts.reader, parts.grader, parts.prompter = CODE_READER, grader, CodePrompter(recipe)
        parts.workbench = Workspace(grader.sandbox)
        self._read_with_tools(FILES)

    def solve_prompt(self, task: Task) -> list[Message]:
        return chat(None, [self.briefing(task)], fitted(self.prompts.reasoned, task))

    def read_with_facts(self, row: Mapping[str, Any]) -> dict[str, str]:
        """A signature stands in place of the example test, whose result would tell the facts."""
        fields = read_code(row, discreet=True)
        if shows_no_test(fields):
            return fields
        name, question = fields["entry_point"], text_in(row, "question")
        own = re.search(rf"def\s+{name}\s*\(([^()]*)\)", fields["reference"])
        parameters = (
            re.findall(r"(?:^|,)\s*(\*{0,2}\w+)", re.sub(r"\[.*?\]", "", own[1])) if own else None
        )
        named = name if parameters is None else f"{name}({', '.join(parameters)})"
        return fields | {
            "question": question if f"{name}(" in question else f"{question}\n\nName it `{named}`."
        }
