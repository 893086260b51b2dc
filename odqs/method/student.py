"""The student proposes candidates. Those not worth a reply are flagged before they cost one.

Where replies are facts, a question's match already shows whether it can win. So a turn's questions
are drawn a few at a time, until it has a winner and a loser.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Engine
from odqs.core.markdown import split_reasoning
from odqs.core.messages import continued
from odqs.core.records import (
    ANSWER_NOW,
    GO_ON,
    Answer,
    Ask,
    Candidate,
    Dialogue,
    Flag,
    Message,
    ToolCall,
    ToolSchema,
    Turn,
    Work,
    work_after,
)
from odqs.core.tool_calls import split_calls
from odqs.core.tools import ASK, SUBMIT
from odqs.core.words import gist
from odqs.method.acting import Actor, asking, submitting, text_given
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.environment import Environment
from odqs.method.facts import needed, state_of, with_facts
from odqs.method.hindsight import in_hindsight
from odqs.method.reader import Reader, is_plain_answer
from odqs.method.scorer import Attempter
from odqs.recipe.keys import RECALL
from odqs.scoring.posterior import SETTLED
from odqs.tasks import Task

_Origin = Literal["student", "peer"]
# Where sampling ends: after a paragraph of questions or, if one is enough, after the first.
# A mark with no space after it may be inside a call's argument.
_AFTER_QUESTIONS, _AFTER_A_QUESTION = ("?\n\n",), ("?\n", "? ")
# A pair's confidence is the product of its two sides' certainties.
_SURE_SIDE = SETTLED**0.5


class Student:
    """Stronger models may help: a `peer` adds candidates, and a `solver` makes the attempts."""

    # The candidate that asks nothing.
    at_once = Candidate(Answer(ANSWER_NOW))

    def __init__(
        self,
        environment: Environment,
        reader: Reader,
        engine: Engine,
        peer: Engine | None = None,
        solver: Engine | None = None,
    ) -> None:
        self._recipe, self._environment, self._reader = environment.recipe, environment, reader
        self._questions = Sampler(engine, "ask", self._recipe.ask)
        self._peer = Sampler(peer, "peer", self._recipe.ask) if peer else None
        self._attempter = Attempter(environment, solver or engine)

    def tools(self, task: Task) -> tuple[ToolSchema, ...]:
        return self._environment.tool_schemas(task)

    def guesses_freely(self, task: Task) -> bool:
        """Whether it chooses between a question and a call with no instruction, as when deployed.

        Then only a guess that it chose to make is a rejected side. A forced one in every turn
        would outnumber its needless questions, and DPO would teach it to ask when in any doubt.
        """
        return bool(self._environment.tool_schemas(task)) and not self._recipe.ask.instruction

    async def work(
        self, context: EpisodeContext, turns: Sequence[Turn]
    ) -> tuple[Work | None, Completion | None]:
        """What an agent does after these turns until it branches, and its first candidate."""
        return None, None

    async def ask(
        self, context: EpisodeContext, dialogue: Dialogue, first: Completion | None = None
    ) -> tuple[tuple[Message, ...], list[Candidate]]:
        """The prompt, and all that was sampled from it for at most `ask.candidates` good ones.

        `first` is a sample that is already drawn.
        """

        async def write(messages: list[Message], **options: Any) -> Completion:
            return (await self._questions.sample(context, messages, 1, ("lead-in",), **options))[0]

        ask, rules, task = self._recipe.ask, self._recipe.dialogue, context.task
        lead_in = await self._environment.lead_in(task, dialogue, write)
        prompt = continued(self._prompt(context, dialogue), lead_in or "")
        if lead_in is None:
            return tuple(prompt), [self.at_once]
        # With one candidate and no peer the choice is the student's, as an evaluation needs.
        offered = rules.may_answer and (ask.candidates > 1 or self._peer)
        found = [replace(self.at_once, origin="rule")] if offered else []

        async def add(said: Sequence[Completion], origin: _Origin) -> None:
            for candidate in await together(self._read(task, dialogue, s, lead_in) for s in said):
                flagged = await self._flagged(task, dialogue, candidate, found)
                found.append(replace(flagged, origin=origin))

        async def draw(sampler: Sampler, origin: _Origin, most: int) -> None:
            for batch in range(1 + ask.resamples):
                n = most - sum(rules.admits(c.flags) for c in found if c.origin == origin)
                if not n or (lacking := await self._lacking(task, dialogue, found, origin)) == 0:
                    return
                # The last batch is the turn's last chance, so it takes all the room that is left.
                if lacking and batch < ask.resamples:
                    n = min(n, lacking)
                said = [first] if first and (origin, batch) == ("student", 0) else []
                if n := n - len(said):
                    said += await self._sample(context, dialogue, sampler, prompt, n, batch)
                await add(said, origin)

        # The student goes first, so that a question which both ask can still be a rejected side.
        await draw(self._questions, "student", ask.candidates)
        facts = self._environment.known_facts(task) if ask.hindsight else None
        if self._peer and facts is None:
            await draw(self._peer, "peer", ask.peer_candidates)
        elif self._peer and facts and await self._lacking(task, dialogue, found, "peer"):
            written = await in_hindsight(context, dialogue, facts, self._peer, ask.peer_candidates)
            await add(written, "peer")
        if task.logged_reply and context.turn == 0:
            found.append(await self._logged(task, dialogue, prompt, found))
        return tuple(prompt), found

    async def attempt(
        self, context: EpisodeContext, dialogue: Dialogue, n: int = 1, draw: int = 0
    ) -> list[Completion]:
        """Attempts that no score rests on."""
        prompt = self._environment.attempt_prompt(context.task, dialogue)
        return await self._attempter.draw(context, prompt, n, ("unscored", len(dialogue), draw))

    def attempt_in(self, context: EpisodeContext, candidate: Candidate) -> Completion | None:
        """The attempt that a candidate's own message is, if it is one."""
        action = candidate.action
        if isinstance(action, Answer) and candidate.placeholder:
            return Completion(action.attempt, candidate.reasoning, calls=action.calls_with_text)
        return None

    def answer_in(
        self, context: EpisodeContext, attempt: Completion, *, won: bool
    ) -> Answer | ToolCall:
        """The message that stands for an attempt in a training row."""
        return Answer.of_attempt(attempt.text, attempt.calls)

    def _prompt(self, context: EpisodeContext, dialogue: Dialogue) -> list[Message]:
        return self._environment.ask_prompt(context.task, dialogue)

    def _untold(self, task: Task, dialogue: Dialogue) -> frozenset[int] | None:
        """The needed facts that are still to be asked for, or None if they must not steer sampling.

        An evaluation has one candidate and no peer, and measures the student as it is.
        """
        facts = self._environment.known_facts(task)
        has_choice = self._recipe.ask.candidates > 1 or self._peer
        return needed(facts) - state_of(dialogue) if facts is not None and has_choice else None

    async def _lacking(
        self, task: Task, dialogue: Dialogue, found: Sequence[Candidate], origin: _Origin
    ) -> int | None:
        """How many messages to draw next for a winner and a loser, or None if only scores can tell.

        The winner asks for the untold facts and nothing else. If there are none, answering wins.
        Both sides must pass the second check of their reading. The peer is never the loser.
        """
        if (untold := self._untold(task, dialogue)) is None:
            return None
        guesser = "student" if self.guesses_freely(task) else "rule"
        guesses = (c for c in found if c.answers and c.origin == guesser)
        # A guess of the student's own counts only if its words were whole, and so were kept.
        has_guess = any(guesser == "rule" or guess.placeholder for guess in guesses)
        has_winner, has_loser = not untold, origin == "peer" or bool(untold and has_guess)
        for candidate in found:
            if candidate.flags or candidate.answers:
                continue
            match = await self._reader.match(task, dialogue, candidate.question)
            if not match or match.is_solution:
                continue
            enough = 1 if self._environment.one_topic_a_question else len(untold)
            asked = len(match.facts) + match.others
            wins = 0 < len(untold.intersection(match.facts)) == asked == enough
            is_lacking = not (has_winner if wins else has_loser)
            if is_lacking and await self._reader.certainty(task, dialogue, candidate) >= _SURE_SIDE:
                has_winner, has_loser = has_winner or wins, has_loser or not wins
        return 2 if not has_winner else 0 if has_loser else 1

    async def _sample(
        self,
        context: EpisodeContext,
        dialogue: Dialogue,
        sampler: Sampler,
        prompt: Sequence[Message],
        n: int,
        batch: int,
    ) -> list[Completion]:
        """Messages that end with their question, where what follows could only be padding."""
        ask, stop, task = self._recipe.ask, self._environment.ask_stop, context.task
        sample = partial(sampler.sample, context, prompt, tools=self.tools(task))
        role = self._recipe.roles["peer" if sampler is self._peer else "student"]
        untold = self._untold(task, dialogue)
        # A server may leave the question mark out, and not say that it stopped there.
        if stop or untold is None or ask.thinking or ask.scaffold or role.engine == "openai":
            return await sample(n, (batch,), stop=stop)
        ends = _AFTER_QUESTIONS if len(untold) > 1 else _AFTER_A_QUESTION
        drawn = await sample(n, (batch,), stop=ends)
        said = [
            replace(s, text=f"{s.text}?") if s.stop else s for s in drawn if s.text or not s.stop
        ]
        # Some models reason unasked, and were stopped by a question to themselves.
        return said + (await sample(n - len(said), (batch, "whole")) if len(said) < n else [])

    async def _read(
        self, task: Task, dialogue: Dialogue, drawn: Completion, lead_in: str
    ) -> Candidate:
        """A message as the action that it is."""
        environment, said = self._environment, drawn.text.strip()
        may_answer, answer = self._recipe.dialogue.may_answer, self._as_answer(task, drawn)
        question = environment.question_in(said).strip()
        if answer.calls or (may_answer and is_plain_answer(said)):
            asks: bool | None = False
        elif gist(said) and (
            environment.questions_only or environment.known_facts(task) is not None
        ):
            asks = await self._reader.asks(task, dialogue, question or said)
        else:
            asks = True

        if asks is False and may_answer:
            # Its own words are kept, since they may serve as a side of a pair.
            is_cut = drawn.cut_off or drawn.stop.startswith("?")
            is_whole = not (is_cut or ANSWER_NOW.rstrip(".") in said or answer.is_broken)
            action = answer if is_whole else Answer(ANSWER_NOW)
            return Candidate(action, drawn.reasoning, placeholder=is_whole)
        if drawn.cut_off:
            return Candidate(Ask(said, lead_in=lead_in), drawn.reasoning, flags=(Flag.CUT_OFF,))
        whole = said + "".join(environment.ask_stop[:1])
        flags = {True: (), False: (Flag.STATEMENT,), None: (Flag.UNREAD,)}[asks]
        ask = Ask(question, "" if whole == question else whole, lead_in)
        return Candidate(ask, drawn.reasoning, flags=flags)

    def _as_answer(self, task: Task, drawn: Completion) -> Answer:
        """The message as an answer. Markup of a call that a server left in the text is a call."""
        text, calls = split_calls(drawn.text, tools := self.tools(task))
        if text.strip() and not tools:  # With nothing to call, its words only quote the markup.
            text, calls = drawn.text, ()
        return Answer(text.strip(), drawn.calls or calls)

    async def _logged(
        self, task: Task, dialogue: Dialogue, prompt: Sequence[Message], others: Sequence[Candidate]
    ) -> Candidate:
        """The logged reply, as the question or the answer that it is."""
        environment = self._environment
        reasoning, said = (part.strip() for part in split_reasoning(task.logged_reply))
        answer = self._as_answer(task, Completion(said))
        unscorable = Candidate(Answer(said), reasoning, "logged", (Flag.UNSCORABLE,))
        # No whole reply can continue a message that the student has begun, or stand for a step.
        if prompt[-1]["role"] == "assistant" or environment.ask_stop or self._recipe.dialogue.tools:
            return unscorable
        asks = not answer.calls and (not said or await self._reader.asks(task, dialogue, said))
        if asks is not False:
            question = Candidate(Ask(said), reasoning, "logged", () if asks else (Flag.UNREAD,))
            return await self._flagged(task, dialogue, question, others)
        score = self._recipe.score
        is_comparable = not score.is_the_kinds_own or score.measure == RECALL
        if not (environment.graded and is_comparable) or answer.is_broken:
            return unscorable
        return Candidate(answer if self.tools(task) else Answer(said), reasoning, "logged")

    async def _flagged(
        self, task: Task, dialogue: Dialogue, candidate: Candidate, others: Sequence[Candidate]
    ) -> Candidate:
        flag = await self._flag(task, dialogue, candidate, others)
        return replace(candidate, flags=(flag,) if flag else ())

    async def _flag(
        self, task: Task, dialogue: Dialogue, candidate: Candidate, others: Sequence[Candidate]
    ) -> Flag | None:
        if broken := {Flag.CUT_OFF, Flag.BAD_CALL}.intersection(candidate.flags):
            return broken.pop()
        if not (said := gist(candidate.question)):
            return Flag.EMPTY
        if any(said == gist(exchange.question) for exchange in dialogue):
            return Flag.REPEAT
        if any(said == gist(c.question) for c in others if Flag.CUT_OFF not in c.flags):
            return Flag.DUPLICATE
        if candidate.answers:
            return None
        flag = await self._environment.question_flag(task, dialogue, candidate.question)
        if candidate.completion != candidate.question and not flag:
            # Nobody reads what surrounds the question, but a student would be trained on it.
            around = await self._environment.question_flag(task, dialogue, candidate.completion)
            flag = around if around is Flag.STATES_ANSWER else None
        # A statement that holds the answer is flagged for that, which keeps it out of a release.
        return flag or next(iter(candidate.flags), None)


class ToolStudent(Student):
    """The student under `dialogue.tools`. It works until it asks or submits, and branches there."""

    at_once = Candidate(Answer(GO_ON), placeholder=True)

    @property
    def _actor(self) -> Actor:
        return Actor(self._environment, self._questions, may_ask=True)

    def tools(self, task: Task) -> tuple[ToolSchema, ...]:
        return self._actor.schemas(task)

    async def work(self, context: EpisodeContext, turns: Sequence[Turn]) -> tuple[Work, Completion]:
        context = replace(context, work=work_after(turns))
        call = next_step(turns[-1]) if turns else None
        first = Completion(call.preamble, calls=(call,)) if call else None
        opening = self._environment.ask_prompt(context.task, ())
        return await self._actor.work(context, opening, ("step",), first)

    async def attempt(
        self, context: EpisodeContext, dialogue: Dialogue, n: int = 1, draw: int = 0
    ) -> list[Completion]:
        """An agent's attempt is given the facts with its task, and sees no question."""
        in_order = sorted(dialogue, key=lambda exchange: exchange.facts[:1])
        told = dict.fromkeys(e.reply for e in in_order if e.facts)
        prompt = self._environment.attempt_prompt(with_facts(context.task, told), ())
        return await self._attempter.draw(context, prompt, n, ("unscored", len(dialogue), draw))

    def attempt_in(self, context: EpisodeContext, candidate: Candidate) -> Completion | None:
        if not (candidate.answers and (call := candidate.call) and call.name == SUBMIT):
            return None
        return Completion(self._submitted(context, call), candidate.reasoning, calls=(call,))

    def answer_in(self, context: EpisodeContext, attempt: Completion, *, won: bool) -> ToolCall:
        """An agent's side is one call: the first of a right attempt, or a wrong one's submission.

        A wrong attempt's first step is no fault, since the student could still ask after it.
        """
        if won:
            return attempt.calls[0]
        # It stays as it was written, unless it names a file that only the attempt wrote.
        is_whole = self._submitted(context, attempt.calls[-1]) == attempt.text
        return attempt.calls[-1] if is_whole else submitting(attempt.text.strip())

    def _submitted(self, context: EpisodeContext, call: ToolCall) -> str:
        return self._environment.submitted(context.task, text_given(call), context.work.workspace)

    def _prompt(self, context: EpisodeContext, dialogue: Dialogue) -> list[Message]:
        return self._actor.chat(self._environment.ask_prompt(context.task, ()), context.work)

    async def _sample(
        self,
        context: EpisodeContext,
        dialogue: Dialogue,
        sampler: Sampler,
        prompt: Sequence[Message],
        n: int,
        batch: int,
    ) -> list[Completion]:
        return await replace(self._actor, sampler=sampler).sample(context, prompt, n, (batch,))

    async def _read(
        self, task: Task, dialogue: Dialogue, drawn: Completion, lead_in: str
    ) -> Candidate:
        """Plain text stands for the question or the submission that it is."""
        (call, fault), flags = self._actor.read(task, drawn), tuple[Flag, ...]()
        if fault:
            return Candidate(call, drawn.reasoning, flags=(Flag.BAD_CALL,))
        if call == submitting(said := drawn.text.strip()) and not drawn.calls:
            asks = await self._reader.asks(task, dialogue, said)
            call, flags = call if asks is False else asking(said), () if asks else (Flag.UNREAD,)
        if call.name == ASK:
            return Candidate(Ask(text_given(call), call=call), drawn.reasoning, flags=flags)
        return Candidate(call, drawn.reasoning, placeholder=True)


def next_step(turn: Turn) -> ToolCall | None:
    """The call with which an agent goes on, if the candidate that it follows asks nothing."""
    if not (turn.taken and turn.taken.answers):
        return None
    calls = [turn.taken.call] if turn.taken.call else [c.call for c in turn.candidates if c.answers]
    return next((call for call in calls if call and call.name != SUBMIT), None)
