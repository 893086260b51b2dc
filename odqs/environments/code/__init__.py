"""Code tasks: a Python function or program to write, graded by hidden tests in the sandbox."""

import ast
import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from odqs.core.log import log
from odqs.core.markdown import code_spans, fences
from odqs.core.messages import chat
from odqs.core.records import Dialogue, Message
from odqs.core.task import Verdict
from odqs.core.tools import Tool, ToolState
from odqs.environments.code.cases import LAYOUTS
from odqs.environments.code.checks import mend_checks
from odqs.environments.code.extraction import Program, programs_in
from odqs.environments.code.harness import SUPPLIED, idle_job, imports_for, job_of, reads_stdin
from odqs.environments.code.rows import COLUMNS, call_of, read_problem, shows_no_test
from odqs.environments.code.syntax import (
    Function,
    block_of,
    lines_of,
    method_in,
    names_bound,
    statements,
)
from odqs.environments.code.workspace import FILES, read_files, submitted_file, workspace_tools
from odqs.environments.grading import AnswerForm
from odqs.environments.sandboxed import MAX_PROGRAMS, Fields, NoProgram, SandboxEnvironment
from odqs.method.environment import Prompts
from odqs.recipe import Step
from odqs.sandbox import Job
from odqs.tasks import NOTES, Column, Layout, Task, text_in

# A shorter piece of the reference, such as `n + 1`, comes up in honest hints too.
_SHORTEST_LEAK = 16


def fitted(instruction: str, task: Task) -> str:
    """An instruction that asks for a function, reworded if the task is to write a program."""
    if not reads_stdin(task.fields):
        return instruction
    return instruction.replace("the complete function", "the complete program")


class CodeEnvironment(SandboxEnvironment):
    """Hidden tests grade an attempt, and code that passes them is a leak."""

    columns: ClassVar[tuple[Column, ...]] = (*COLUMNS, NOTES, FILES)
    layouts: ClassVar[tuple[Layout, ...]] = LAYOUTS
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
        submission="the complete code, or the name of the file that holds it",
    )
    defaults: ClassVar[Mapping[str, Any]] = {"attempt.max_tokens": 1024}
    copy_form = AnswerForm(
        "Write only its Python code, line for line, in one code block.", is_code=True
    )
    trivial_job = Job(("def one(): return 1",), ("one",), "assert one() == 1")
    _told_of_mending = False

    def student_prompt(self, task: Task, dialogue: Dialogue, step: Step) -> list[Message]:
        """Asks for what the tests need: a whole program, or names that the question leaves out."""
        if step.instruction:
            step = step.model_copy(update={"instruction": fitted(step.instruction, task)})
        used = f"{task.fields.get('names', '')} {task.fields.get('imported', '')}".split()
        names = [name for name in used if name not in SUPPLIED]
        fields = {**task.fields, "question": _naming_all(task.fields["question"], names)}
        return super().student_prompt(replace(task, fields=fields), dialogue, step)

    def tools(self, task: Task, state: ToolState) -> Sequence[Tool]:
        return workspace_tools(self.sandbox, task, state)

    def submitted(self, task: Task, answer: str, state: ToolState) -> str:
        return submitted_file(task, answer, state)

    def solve_prompt(self, task: Task) -> list[Message]:
        return chat(None, [self.briefing(task)], fitted(self.prompts.reasoned, task))

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        return self._fields(row, discreet=False)

    def read_task(self, row: Mapping[str, Any], task: Task) -> Task:
        """With facts, a signature stands in place of the example test, which would tell them."""
        if task.facts is None:
            return super().read_task(row, task)
        fields = self._fields(row, discreet=True)
        if not shows_no_test(fields):
            question = text_in(row, "question")
            request = f"{question}\n\nName it `{call_of(fields)}`."
            fields["question"] = question if f"{fields['entry_point']}(" in question else request
        return replace(task, fields=fields)

    def _fields(self, row: Mapping[str, Any], *, discreet: bool) -> dict[str, str]:
        """A task's files are read only for an agent, since nobody else can see them."""
        notes = {"notes": text_in(row, "notes")} if "notes" in row else {}
        files = read_files(row) if self.recipe.dialogue.tools else {}
        fields = read_problem(row, discreet=discreet)
        if not self._told_of_mending and mend_checks(statements(fields["tests"])):
            self._told_of_mending = True
            log.warning(
                "Some tests have checks that cannot fail as written, such as a comparison with no "
                "assert. They are run as asserts. The first is in the task %.60r.",
                fields["question"],
            )
        return fields | notes | files

    async def defect(self, task: Task) -> str | None:
        reference = task.fields["reference"]
        if reference.strip() and not await self.passes(task.fields, reference):
            return "reference_fails"
        return "empty_program_passes" if await self._idle_passes(task.fields) else None

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        verdict = await self.passes(task.fields, attempt, self._judge)
        if verdict and await self._idle_passes(task.fields):
            raise ValueError("The tests cannot grade anything: a program that does nothing passes.")
        return verdict

    def reference(self, task: Task) -> str | None:
        code, stub = "\n".join(lines_of(task.fields["reference"])).rstrip(), task.fields["stub"]
        if "```" in code or not code:
            return code or None
        is_body = stub and task.fields["entry_point"] not in names_bound(statements(code))
        whole = f"{stub.rstrip()}\n{code}" if is_body else code.lstrip("\n")
        return f"```python\n{whole}\n```"

    def programs(self, fields: Fields, response: str) -> list[Program]:
        return programs_in(response, fields)

    def marked_programs(self, fields: Fields, text: str) -> list[Program]:
        """The programs in a text's fences and code spans. A function may have any name."""
        marked = [fence.code for fence in fences(text)] + code_spans(text)
        pieces, name = [text, *marked], fields.get("method", fields["entry_point"])
        for code in marked if not reads_stdin(fields) else ():
            block = block_of(code)
            names = [node.name for node in block.statements if isinstance(node, Function)]
            pieces += [
                block.source.replace(f"{other}(", f"{name}(") for other in names[-MAX_PROGRAMS:]
            ]
        programs: list[Program] = []
        for piece in pieces:
            with contextlib.suppress(NoProgram, RecursionError):
                programs += programs_in(piece, fields)
        # A solution that lacks an import still leaks.
        return list(dict.fromkeys((imports_for(program), *program) for program in programs))

    def quotes_reference(self, fields: Fields, text: str) -> bool:
        """Whether the text has the reference's body, or all that a one-line body returns."""

        def squeezed(code: str) -> str:
            return "".join(code.replace('"', "'").split())

        reference = block_of(fields["reference"])
        nodes = reference.statements
        function = method_in(nodes, fields.get("method", fields["entry_point"]))[1]
        body = function.body[ast.get_docstring(function) is not None :] if function else nodes
        # The source as it was written, since unparsing adds brackets.
        source = reference.source.split("\n")
        lines = source[body[0].lineno - 1 : body[-1].end_lineno] if body else []
        code = squeezed("".join(lines)).removeprefix("return")
        is_telling = len(code) >= _SHORTEST_LEAK and code not in squeezed(fields["question"])
        return is_telling and code in squeezed(text)

    async def run(self, fields: Fields, program: Program) -> Verdict:
        return await self.sandbox.run(await asyncio.to_thread(job_of, fields, program))

    async def _idle_passes(self, fields: Fields) -> Verdict:
        """Whether a program that does nothing passes, so that the tests show nothing."""
        return await self.sandbox.run(await asyncio.to_thread(idle_job, fields))


def _naming_all(question: str, names: list[str]) -> str:
    """The question, with a request for each of these names that it does not mention."""
    words = set(re.findall(r"\w+", question))
    missing = ", ".join(f"`{name}`" for name in names if name not in words)
    return f"{question}\n\nAlso define {missing}." if missing else question
