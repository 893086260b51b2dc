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
from odqs.environments.pir.trace import answer_in, is_well_formed, questions_in
from odqs.method.acting import call_in, submitting
from odqs.method.facts import AskCounts, needed
from odqs.recipe import Recipe
from odqs.rl.columns import task_from
from odqs.rl.respondent import RequestFailed, Respondent, run_batch
from odqs.rl.rollouts import AgentEpisode
from odqs.tasks import Task

# As TRL gives it: text, or messages.
Written: TypeAlias = str | Sequence[Mapping[str, Any]]


class _Completed(NamedTuple):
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


def _for_trl(
    reward: Callable[[Any, _Completed], Awaitable[float | None]],
) -> Callable[..., list[float | None]]:
    """Make the reward of one completion into the method that TRL calls for a batch."""

    def for_batch(
        self: "Rewards", prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        return self._each(partial(reward, self), completions, columns)

    for_batch.__name__, for_batch.__doc__ = reward.__name__, reward.__doc__
    return for_batch


class Rewards:
    """A recipe's rewards. One is None where a fault, not the policy, prevented the scoring."""

    def __init__(self, recipe: Recipe, engines: Mapping[str, Engine]) -> None:
        self.respondent = Respondent(recipe, engines)
        self.environment = self.respondent.environment

    @_for_trl
    async def outcome(self, completed: _Completed) -> float | None:
        """The answer's grade, from 0 to 1, or None if the answer is unread."""
        if not completed.attempt:
            return 0.0
        return await self.environment.grade(completed.task, completed.attempt)

    @_for_trl
    async def measure(self, completed: _Completed) -> float:
        """The kind's own `score.measure` of the dialogue, such as a game's information."""
        if not self.environment.recipe.score.is_the_kinds_own:
            raise InputError("score.measure: this one scores attempts. Use the outcome reward.")
        return await self.environment.measure(completed.task, completed.dialogue or ())

    @_for_trl
    async def pir(self, completed: _Completed) -> float | None:
        """0 if wrong, else 0.5, and up to 0.5 more for few and helpful questions."""
        task, text, dialogue, *_ = completed
        if text is None:
            raise InputError("The pir reward is for the one-message form. Use outcome.")
        if await self.environment.defect(task):
            return None
        if (grade := await self.environment.grade(task, completed.attempt)) is None:
            return None
        if grade < 1:
            return 0.0
        if not (dialogue and is_well_formed(text, len(dialogue))):
            return 0.5
        helped = await together(
            self.respondent.helps(task, dialogue[:i], exchange)
            for i, exchange in enumerate(dialogue)
        )
        brevity = max(0, _PIR_ASKS - len(dialogue)) / (_PIR_ASKS - 1)
        return 0.5 + 0.5 * fmean(helped) * brevity

    @_for_trl
    async def ask_f1(self, completed: _Completed) -> float | None:
        """Twice the needed facts that were found, over the questions plus all needed facts."""
        return counts.ask_f1 if (counts := await self._counts(completed)) else None

    @_for_trl
    async def shaped(self, completed: _Completed) -> float | None:
        """HiL-Bench's: 0.3 a new blocker, -0.1 any other question, plus recall."""
        if not (counts := await self._counts(completed)):
            return None
        found, asked, wanted = counts
        recall = found / wanted if wanted else 0.0
        return _NEW_BLOCKER * found + _WASTED_QUESTION * (asked - found) + recall

    async def _counts(self, completed: _Completed) -> AskCounts | None:
        """None for a task whose replies do not come from facts."""
        task, text, dialogue, asked, _ = completed
        if (facts := self.environment.known_facts(task)) is None:
            return None
        if dialogue is None:
            exchanges = (self.respondent.exchange(task, (), q) for q in questions_in(text or ""))
            dialogue = tuple(await together(exchanges))
        return AskCounts.of(needed(facts), dialogue, asked)

    def _each(
        self,
        reward: Callable[[_Completed], Awaitable[float | None]],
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
                return await reward(await self._acted(episode, completions[index]))
            text, dialogue = _text_of(completions[index]), None
            if "exchanges" in columns:
                if (exchanges := columns["exchanges"][index]) is None:  # a fault cut it short
                    return None
                dialogue = tuple(
                    Exchange(asked, reply, facts=tuple(told)) for asked, reply, told in exchanges
                )
            asked = max(len(questions_in(text)), len(dialogue or ()))
            return await reward(_Completed(task, text, dialogue, asked, answer_in(text)))

        ids = columns.get("task_id") or [None] * len(completions)
        tasks = map(task_from, columns["task"], ids)
        return run_batch((task, one(index, task)) for index, task in enumerate(tasks))

    async def _acted(self, episode: AgentEpisode, completion: Written) -> _Completed:
        """As in a run, a last message that calls nothing is the question or answer that it is."""
        if episode.fault:
            raise episode.fault
        task, answer, asked = episode.task, episode.answer, episode.asked
        last = {} if isinstance(completion, str) else completion[-1]
        if answer is None and last.get("role") == "assistant" and not last.get("tool_calls"):
            said = (last.get("content") or "").strip()
            if call_in(Completion(said)) == submitting(said):
                asks = await self.respondent.reader.asks(task, episode.dialogue, said)
                if asks is None:
                    raise RequestFailed("nobody could tell whether its last message asks.")
                answer, asked = None if asks else said, asked + asks
        attempt = answer and self.environment.submitted(task, answer, episode.toolbox.state)
        return _Completed(task, None, episode.dialogue, asked, attempt or "")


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
