"""A model that works on a task as an agent: it calls one tool a step, and reads the result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from odqs.core.concurrency import together
from odqs.core.engine import Completion
from odqs.core.errors import ContextOverflow
from odqs.core.messages import with_steps
from odqs.core.records import UNNAMED, AgentStep, Message, ToolCall, ToolSchema, Work
from odqs.core.tool_calls import split_calls
from odqs.core.tools import ASK, SUBMIT, BadCall, Toolbox, arguments_for, ask_human, submit
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.recipe import Recipe
from odqs.tasks import Task

_STOPS = (ASK, SUBMIT)


def asking(question: str) -> ToolCall:
    return ToolCall(ASK, json.dumps({"question": question}))


def submitting(answer: str) -> ToolCall:
    return ToolCall(SUBMIT, json.dumps({"answer": answer}))


def text_given(call: ToolCall) -> str:
    """The question or the answer in a sound call of `ask_human` or `submit`."""
    (text,) = arguments_for(ask_human if call.name == ASK else submit, call.arguments).values()
    return str(text).strip()


def call_in(said: Completion, tools: Sequence[ToolSchema] = ()) -> ToolCall:
    """A message's first call. Plain text is a submission, unless a reader says that it asks."""
    text, left_in_text = split_calls(said.text, tools)
    text = text.strip()
    if calls := said.calls or left_in_text:
        return replace(calls[0], preamble=text)
    return ToolCall(UNNAMED, "{}", text) if said.cut_off or not text else submitting(text)


def is_spent(work: Work, recipe: Recipe) -> bool:
    """Whether no steps are left. An attempt has only those that its episode has not taken."""
    return len(work.without_questions().steps) >= recipe.dialogue.steps


@dataclass(frozen=True)
class Actor:
    """A sampler with the task's tools. One that makes attempts has nobody to ask."""

    environment: Environment
    sampler: Sampler
    may_ask: bool

    def schemas(self, task: Task) -> tuple[ToolSchema, ...]:
        return tuple(self._toolbox(task, Work()).schemas(may_ask=self.may_ask))

    def read(self, task: Task, said: Completion) -> tuple[ToolCall, str | None]:
        """A message's call, with its error if it names no tool or has wrong arguments."""
        call, own = call_in(said, self.schemas(task)), self._toolbox(task, Work()).tools
        tools = own | {SUBMIT: submit} | ({ASK: ask_human} if self.may_ask else {})
        try:
            if call.name not in tools:
                raise BadCall(f"that is no well-formed call of any of {', '.join(tools)}.")
            arguments_for(tools[call.name], call.arguments)
        except BadCall as error:
            too_long = BadCall("your message was too long, and was cut off. Make one short call.")
            return call, (too_long if said.cut_off else error).result
        return call, None

    async def work(
        self,
        context: EpisodeContext,
        opening: Sequence[Message],
        place: tuple[object, ...],
        first: Completion | None = None,
    ) -> tuple[Work, Completion]:
        """Go on from the context's work, until it asks or submits or has no steps left.

        Returns the further steps, with a workspace of their own, and the message that comes next.
        """
        toolbox, done = self._toolbox(context.task, context.work), Work((), context.work.workspace)
        while True:
            so_far = context.work.then(done)
            chat, at = self.chat(opening, so_far), (*place, len(done.steps))
            (said,) = [first] if first else await self.sample(context, chat, 1, at)
            call, fault = self.read(context.task, said)
            if is_spent(so_far, self.environment.recipe) or (call.name in _STOPS and not fault):
                return done, said
            result = fault or await toolbox.run(call.name, call.arguments)
            done = Work((*done.steps, AgentStep(call, result)), toolbox.state)
            first = None

    def chat(self, opening: Sequence[Message], work: Work) -> list[Message]:
        chat = with_steps(opening, work.steps)
        if is_spent(work, self.environment.recipe):
            left = " or ".join(_STOPS) if self.may_ask else SUBMIT
            chat[-1]["content"] += f"\n\nNo steps are left. Call {left} now."
        return chat

    async def attempts(
        self, context: EpisodeContext, opening: Sequence[Message], n: int, place: tuple[object, ...]
    ) -> list[Completion]:
        """Attempts that go on from the work so far, less its questions.

        The text of each is what it submitted, and its calls are those that got no error. One that
        runs out of steps or of context has no text, and is cut off.
        """
        task, begun = context.task, context.work.without_questions()
        context = replace(context, work=begun)

        async def finish(index: int, first: Completion) -> Completion:
            try:
                work, said = await self.work(context, opening, (*place, index), first)
            except ContextOverflow:
                return Completion("", cut_off=True)
            call, fault = self.read(task, said)
            if fault or call.name != SUBMIT:
                return Completion("", cut_off=True)
            text = self.environment.submitted(task, text_given(call), work.workspace)
            sound = (step.call for step in work.steps if not step.failed)
            return Completion(text, said.reasoning, calls=(*sound, call))

        # At temperature 0 every attempt takes the same steps.
        drawn = n if self.sampler.step.temperature else 1
        firsts = await self.sample(context, self.chat(opening, begun), drawn, place)
        finished = await together(finish(index, first) for index, first in enumerate(firsts))
        return finished * (n // drawn)

    async def sample(
        self, context: EpisodeContext, chat: Sequence[Message], n: int, place: tuple[object, ...]
    ) -> list[Completion]:
        tools = self.schemas(context.task)
        return await self.sampler.sample(context, chat, n, place, tools=tools, lead="")

    def _toolbox(self, task: Task, work: Work) -> Toolbox:
        toolbox = Toolbox(partial(self.environment.tools, task))
        toolbox.state.update(work.workspace)
        return toolbox


def wording_with_tools(environment: Environment) -> dict[str, str]:
    """The recipe's instructions under `dialogue.tools`, where it does not set them."""
    how = "Work by calling tools, one call at a time. First look at what is really there."
    end = f"call {SUBMIT} with {environment.prompts.submission}."
    return {
        "ask.instruction": (
            f"{how} Do not guess: if you then find that something is missing, ambiguous or "
            f"contradictory, call {ASK} with one specific question. When all is clear, {end}"
        ),
        "attempt.instruction": f"{how} Then {end}",
    }
