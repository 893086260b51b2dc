"""The parts of an environment whose student reasons, asks and answers in one message."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from odqs.core.engine import Completion
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.verdict import Verdict
from odqs.environments.code.parts import CodePrompter
from odqs.environments.pir import steps, trace
from odqs.environments.pir.trace import ASKING, END_ASKING, END_RESPONSE, END_THINK, RESPONSE, TAG
from odqs.method.parts import Ending, Grader, Prompter, Reviewer, User, Write
from odqs.method.prompts import continued
from odqs.tasks import Task

_REDRAWS = 4


@dataclass
class TracePrompter(Prompter):
    """With `by_entropy`, the ask goes where the student is least sure, not where it asks."""

    grader: Grader
    by_entropy: bool

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return continued(super().ask_prompt(task, ()), trace.written(dialogue))

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        """The same message goes on. With no dialogue it is plain reasoning, told of no asks."""
        if dialogue:
            return self.ask_prompt(task, dialogue)
        return continued(super().attempt_prompt(task, ()), trace.written(()))

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        draft = await write(
            self.ask_prompt(task, dialogue),
            max_tokens=self.recipe.attempt.max_tokens,
            stop=(ASKING, END_ASKING, RESPONSE, END_THINK),
            entropy=self.by_entropy,
        )
        if not (self.by_entropy or draft.stop == ASKING):
            return None

        async def states_answer(reasoning: str) -> bool:
            return await self.grader.question_flag(task, dialogue, reasoning) is Flag.STATES_ANSWER

        # After the answer, every question would score well, and none would deserve it.
        end = await steps.end_before(draft.text, states_answer)
        if self.by_entropy:
            end = steps.most_doubtful(draft.text, draft.entropies, latest=end)
        return TAG.sub(" ", draft.text[:end]).lstrip() + ASKING

    def question_in(self, said: str) -> str:
        # A weak student copies the instruction's example.
        return "" if TAG.search(said) or said.strip(" ?.").lower() == "your question" else said


class CodeTracePrompter(TracePrompter, CodePrompter):
    """Also asks for what the tests need, such as a whole program."""


class TraceReplier(User):
    def reply(self, said: str) -> str:
        return trace.escaped(said.strip().removeprefix(RESPONSE).removesuffix(END_RESPONSE))


class TraceGrader(Grader):
    """Takes the answer out of a message, and has the domain's own grader grade it."""

    def __init__(self, domain: Grader) -> None:
        self._domain = domain

    def check(self) -> None:
        self._domain.check()

    async def defect(self, task: Task) -> str | None:
        return await self._domain.defect(task)

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        if tag := trace.stray_tag(attempt, task.fields["question"]):
            return Verdict(False, f"writes {tag}: it asks again, or makes up the user's reply")
        return await self._domain.verdict(task, trace.conclusion(attempt))

    async def credit(self, task: Task, attempt: str) -> float | None:
        if trace.stray_tag(attempt, task.fields["question"]):
            return 0.0
        return await self._domain.credit(task, trace.conclusion(attempt))

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._domain.leaks(task, dialogue, exchange)

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return await self._domain.question_flag(task, dialogue, TAG.sub(" ", question))


@dataclass
class TraceReviewer(Reviewer):
    """PIR's figures: accuracy and length, with asks and without."""

    grade: Callable[[Task, str], Awaitable[float]]
    turns: int

    async def figures(self, task: Task, ending: Ending) -> dict[str, Figure]:
        alone = await ending.attempt(())
        closing = await self._closing(ending) if ending.dialogue else alone
        # Exchanges keep no counts, so their text is taken at the closing's tokens a character.
        rate = (closing.tokens + alone.tokens) / (len(closing.text + alone.text) or 1)
        earlier = sum(len(e.lead_in + e.question + END_ASKING) for e in ending.dialogue)
        return {
            "Accuracy": Figure(await self.grade(task, closing.text)),
            "Accuracy with no asks": Figure(await self.grade(task, alone.text)),
            "Tokens": Figure(closing.tokens + round(rate * earlier), amount=True),
            "Tokens with no asks": Figure(alone.tokens, amount=True),
            "Asks": Figure(ending.asked, amount=True),
        }

    async def _closing(self, ending: Ending) -> Completion:
        """A student with asks to spare has chosen to stop, so a draw that asks is redrawn."""
        for _ in range(_REDRAWS * (ending.asked < self.turns)):
            if ASKING not in (closing := await ending.attempt(ending.dialogue)).text:
                return closing
        return await ending.attempt(ending.dialogue)
