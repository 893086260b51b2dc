"""The rewards, in the form that TRL's GRPOTrainer calls.

None of them reads a reply from a completion, where the policy could have written it. Replies come
from an agent's episode or the rollout's `exchanges` column, or are looked up here.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Engine
from odqs.core.errors import InputError
from odqs.core.records import Dialogue, Exchange
from odqs.environments.blockers.registry import blockers_of
from odqs.environments.blockers.tally import Tally
from odqs.environments.pir.trace import answer_in, is_well_formed, questions_in
from odqs.method.acting import call_in, text_given
from odqs.method.environment import Environment
from odqs.method.facts import state_of
from odqs.method.tools import ASK, SUBMIT
from odqs.rl.agent import AgentEpisode
from odqs.rl.batches import run_batch
from odqs.rl.columns import task_from
from odqs.rl.respondent import Respondent
from odqs.tasks import Task

# As TRL gives it: text, or messages.
Written: TypeAlias = str | Sequence[Mapping[str, Any]]


class _Played(NamedTuple):
    """A completion of either form. `text` is None for an agent's.

    `dialogue` has the replies that it really got, and is None where nobody replied.
    """

    task: Task
    text: str | None
    dialogue: Dialogue | None
    asked: int
    attempt: str


_PIR_ASKS = 5
_NEW_BLOCKER, _WASTED_QUESTION = 0.3, -0.1


class Rewards:
    """A recipe's rewards. One is None where a fault, not the policy, prevented the scoring."""

    def __init__(self, environment: Environment, engines: Mapping[str, Engine]) -> None:
        self.environment, self.respondent = environment, Respondent(environment, engines)

    def pir(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """0 if wrong, else 0.5, and up to 0.5 more for few and helpful questions."""
        return self._each(self._pir, completions, columns)

    def ask_f1(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """Twice the blockers or facts found, over questions plus all that there are."""
        return self._each(self._ask_f1, completions, columns)

    def shaped(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """HiL-Bench's: 0.3 a new blocker, -0.1 any other question, plus recall."""
        return self._each(self._shaped, completions, columns)

    def outcome(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """The answer's grade, from 0 to 1."""
        return self._each(self._outcome, completions, columns)

    def measure(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """The kind's own `score.measure` of the dialogue, such as a game's information."""
        return self._each(self._measure, completions, columns)

    async def _outcome(self, played: _Played) -> float:
        return await self.environment.grade(played.task, played.attempt) if played.attempt else 0.0

    async def _measure(self, played: _Played) -> float:
        if not self.environment.recipe.score.is_the_kinds_own:
            raise InputError("score.measure: this one scores attempts. Use the outcome reward.")
        return await self.environment.measure(played.task, played.dialogue or ())

    async def _pir(self, played: _Played) -> float | None:
        task, text, dialogue, *_ = played
        if text is None:
            raise InputError("The pir reward is for the one-message form. Use outcome.")
        if await self.environment.defect(task):
            return None
        if await self.environment.grade(task, played.attempt) < 1:
            return 0.0
        if not (dialogue and is_well_formed(text, len(dialogue))):
            return 0.5
        helped = await together(
            self.respondent.helps(task, dialogue[:i], exchange)
            for i, exchange in enumerate(dialogue)
        )
        brevity = max(0, _PIR_ASKS - len(dialogue)) / (_PIR_ASKS - 1)
        return 0.5 + 0.5 * fmean(helped) * brevity

    async def _ask_f1(self, played: _Played) -> float | None:
        return tally.ask_f1 if (tally := await self._tally(played)) else None

    async def _shaped(self, played: _Played) -> float | None:
        if not (tally := await self._tally(played)):
            return None
        recall = tally.found / tally.blockers if tally.blockers else 0.0
        return _NEW_BLOCKER * tally.found + _WASTED_QUESTION * (tally.asked - tally.found) + recall

    async def _tally(self, played: _Played) -> Tally | None:
        """None for an agent's task whose replies do not come from facts."""
        task, text, dialogue, asked, _ = played
        if "blockers" in task.fields:
            replies = [exchange.reply for exchange in dialogue or ()]
            if dialogue is None:
                questions = questions_in(text or "")
                replies = await together(self.respondent.reply(task, (), q) for q in questions)
            return Tally.of(blockers_of(task), replies, asked)
        if text is not None:
            raise InputError(
                f"Task {task.id} has no blockers, which the ask_f1 and shaped rewards count. "
                "Use a recipe of the kind blockers, or the pir reward."
            )
        if (facts := self.environment.known_facts(task)) is None:
            return None
        if not self.environment.needs_asking(task):
            return Tally(0, asked, 0)
        return Tally(len(state_of(dialogue or ())), asked, len(facts))

    def _each(
        self,
        reward: Callable[[_Played], Awaitable[float | None]],
        completions: Sequence[Written],
        columns: Mapping[str, Any],
    ) -> list[float | None]:
        if "task" not in columns:
            raise InputError(
                'The rewards need the "task" column. Train on what `odqs prompts` writes, and '
                "leave remove_unused_columns off."
            )

        async def one(index: int, task: Task) -> float | None:
            if "environments" in columns:
                episode = columns["environments"][index].episode
                return await reward(self._acted(episode, completions[index]))
            text, dialogue = _text_of(completions[index]), None
            if "exchanges" in columns:
                if (exchanges := columns["exchanges"][index]) is None:  # a fault cut it short
                    return None
                dialogue = tuple(Exchange(*pair) for pair in exchanges)
            asked = max(len(questions_in(text)), len(dialogue or ()))
            return await reward(_Played(task, text, dialogue, asked, answer_in(text)))

        ids = columns.get("task_id") or [None] * len(completions)
        tasks = map(task_from, columns["task"], ids)
        return run_batch((task, partial(one, index, task)) for index, task in enumerate(tasks))

    def _acted(self, episode: AgentEpisode, completion: Written) -> _Played:
        """As in a run, a last message that calls nothing is the question or answer that it is."""
        if episode.fault:
            raise episode.fault
        task, answer, asked = episode.task, episode.answer, episode.asked
        last = {} if isinstance(completion, str) else completion[-1]
        if answer is None and last.get("role") == "assistant" and not last.get("tool_calls"):
            call = call_in(Completion(last.get("content") or ""), may_ask=True)
            answer = text_given(call) if call.name == SUBMIT else None
            asked += call.name == ASK
        attempt = answer and self.environment.submitted(task, answer, episode.toolbox.state)
        return _Played(task, None, episode.dialogue, asked, attempt or "")


def _text_of(completion: Written) -> str:
    """What the assistant wrote. TRL may have parsed its reasoning into a key of its own."""
    if isinstance(completion, str):
        return completion
    parts = []
    for message in completion:
        if message["role"] == "assistant":
            thought = message.get("reasoning_content") or message.get("thinking")
            parts += [f"<think>{thought}</think>" if thought else "", message.get("content") or ""]
    return "".join(parts)
