"""Asking in mid-reasoning, over any of four domains, which read, grade and guard the tasks."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from odqs.core.engine import Completion
from odqs.core.errors import InputError
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.verdict import Verdict
from odqs.environments.code.environment import CodeEnvironment
from odqs.environments.math.environment import MathEnvironment
from odqs.environments.pir import steps, trace
from odqs.environments.pir.edit import EditEnvironment
from odqs.environments.pir.trace import ASKING, END_ASKING, END_RESPONSE, END_THINK, RESPONSE, TAG
from odqs.environments.pir.trivia import TriviaEnvironment
from odqs.method.environment import Ending, Environment, Write
from odqs.method.prompts import Prompts, chat, continued
from odqs.recipe import Recipe
from odqs.tasks import Column, RowError, Task

_LAST_LINE = 'end with the line "Answer: <answer>"'
# Each domain, and how its answer is to be written.
_DOMAINS: Mapping[str, tuple[type[Environment], str]] = {
    "math": (MathEnvironment, _LAST_LINE),
    "code": (CodeEnvironment, "write the complete function in one Python code block"),
    "edit": (EditEnvironment, "write the whole edited document between <document> and </document>"),
    "facts": (TriviaEnvironment, f"{_LAST_LINE}, in as few words as you can"),
}
_REDRAWS = 4
_NOTES = Column("notes", required=False)
_REASON = "Reason step by step between <think> and </think>. After </think>, {answer}."
_MAY_ASK = (
    "If something that you need is missing or unclear, do not guess. Ask me one short question "
    "in the middle of your reasoning, as <asking>your question</asking>. My reply will follow "
    "between <response> and </response>; never write it yourself. Ask at most {turns} times."
)


class PirEnvironment(Environment):
    class Options(CodeEnvironment.Options):
        domain: Literal["math", "code", "edit", "facts"] = "math"
        placement: Literal["model", "entropy"] = "model"

    prompts = Prompts(
        teacher=(
            "You are a user who gave an assistant the task below. Your notes say what you really "
            "meant. Answer its question in one short sentence, and tell only what it asks. If your "
            "notes do not cover it, say that you do not know. Never solve the task, and never "
            "give or confirm its answer."
        ),
        reminder="Say only what you meant by the task. Do not give its answer.",
    )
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
        for key, is_set in [
            ("ask.scaffold", recipe.ask.scaffold),
            ("dialogue.may_answer", recipe.dialogue.may_answer),
            ("dialogue.assess_after", recipe.dialogue.assess_after is not None),
        ]:
            if is_set:
                raise InputError(
                    f"{key}: in pir tasks the student reasons, asks and answers in one message, "
                    "which has no place for this. Remove the key."
                )
        kind, answer = _DOMAINS[self.options.domain]
        own = self.options.model_dump(include=set(kind.Options.model_fields))
        tasks = recipe.tasks.model_copy(update={"options": own})
        self._domain = kind(recipe.model_copy(update={"tasks": tasks}))
        self._reason = _REASON.format(answer=answer)
        self.columns = tuple(dict.fromkeys((*kind.columns, _NOTES)))  # type: ignore[misc]

    def check(self) -> None:
        self._domain.check()

    # Tasks

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        if not isinstance(notes := row.get("notes", ""), str):
            raise RowError(f'"notes" holds a {type(notes).__name__}. Make it text')
        return self._domain.read(row) | ({"notes": notes.strip()} if notes else {})

    async def defect(self, task: Task) -> str | None:
        return await self._domain.defect(task)

    # The dialogue

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        by_entropy = self.options.placement == "entropy"
        draft = await write(
            self.ask_prompt(task, dialogue),
            max_tokens=self.recipe.attempt.max_tokens,
            stop=(ASKING, END_ASKING, RESPONSE, END_THINK),
            entropy=by_entropy,
        )
        if not (by_entropy or draft.stop == ASKING):
            return None

        async def states_answer(reasoning: str) -> bool:
            return await self.question_flag(task, dialogue, reasoning) is Flag.STATES_ANSWER

        # After the answer, every question would score well, and none would deserve it.
        end = await steps.end_before(draft.text, states_answer)
        if by_entropy:
            end = steps.most_doubtful(draft.text, draft.entropies, latest=end)
        return TAG.sub(" ", draft.text[:end]).lstrip() + ASKING

    def question_in(self, said: str) -> str:
        # A weak student copies the instruction's example.
        return "" if TAG.search(said) or said.strip(" ?.").lower() == "your question" else said

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return await self._domain.question_flag(task, dialogue, TAG.sub(" ", question))

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        return trace.defused(said.strip().removeprefix(RESPONSE).removesuffix(END_RESPONSE))

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        return await self._domain.leaks(task, dialogue, exchange)

    # Scores

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        if tag := trace.stray_tag(attempt, task.fields["question"]):
            return Verdict(False, f"writes {tag}: it asks again, or makes up the user's reply")
        return await self._domain.verdict(task, _answer_in(attempt))

    async def grade(self, task: Task, attempt: str) -> float:
        if trace.stray_tag(attempt, task.fields["question"]):
            return 0.0
        return await self._domain.grade(task, _answer_in(attempt))

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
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
        for _ in range(_REDRAWS * (ending.asked < self.recipe.dialogue.turns)):
            if ASKING not in (closing := await ending.attempt(ending.dialogue)).text:
                return closing
        return await ending.attempt(ending.dialogue)

    # Prompts

    def wording(self) -> dict[str, str]:
        may_ask = _MAY_ASK.format(turns=self.recipe.dialogue.turns)
        return super().wording() | {
            "ask.instruction": f"{self._reason} {may_ask}",
            "attempt.instruction": self._reason,
        }

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        step = self.recipe.ask
        opening = chat(step.system, [task.fields["question"]], step.instruction)
        return continued(opening, trace.written(dialogue))

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        """The same message goes on. With no dialogue it is plain reasoning, told of no asks."""
        if dialogue:
            return self.ask_prompt(task, dialogue)
        return continued(super().attempt_prompt(task, ()), trace.written(()))

    def solve_prompt(self, task: Task) -> list[Message]:
        return chat(None, [self.briefing(task)], self._reason)


def _answer_in(attempt: str) -> str:
    """Small models often answer without closing their reasoning, or just before they do."""
    reasoning, answer = trace.parts(attempt)
    return answer.strip() or reasoning
