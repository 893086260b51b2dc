"""The three rewards, in the form that TRL's GRPOTrainer calls.

None of them reads a reply from a completion, where the policy could have written it. Replies come
from the rollout's `exchanges` column, or are looked up here.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, TypeAlias

from odqs.core.concurrency import together
from odqs.core.errors import InputError
from odqs.core.records import Dialogue, Exchange
from odqs.environments import find_environment
from odqs.environments.blockers.registry import blockers_of
from odqs.environments.blockers.tally import Tally
from odqs.environments.pir.trace import answer_in, is_well_formed, questions_in
from odqs.recipe import Recipe
from odqs.rl.batches import run_batch
from odqs.rl.columns import task_from
from odqs.rl.respondent import Chat, Respondent
from odqs.tasks import Task

# As TRL gives it: text, or messages.
Written: TypeAlias = str | Sequence[Mapping[str, Any]]
# One completion's reward, from its text and the replies that it really got. With no rollout of
# ours, the dialogue is None.
_Reward: TypeAlias = Callable[[Task, str, Dialogue | None], Awaitable[float | None]]

_PIR_ASKS = 5
_NEW_BLOCKER, _WASTED_QUESTION = 0.3, -0.1


class Rewards:
    """A recipe's rewards. One is None where a fault, not the policy, prevented the scoring."""

    def __init__(
        self, recipe: Recipe, *, judge: Chat | None = None, user: Chat | None = None
    ) -> None:
        self.environment = find_environment(recipe.tasks.kind)(recipe)
        self.respondent = Respondent(self.environment, judge, user)

    def pir(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """0 if wrong, else 0.5, and up to 0.5 more for few and helpful questions."""
        return _each(self._pir, completions, columns)

    def ask_f1(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """Twice the blockers found, over questions plus blockers."""
        return _each(self._ask_f1, completions, columns)

    def shaped(
        self, prompts: Sequence[Any], completions: Sequence[Written], **columns: Any
    ) -> list[float | None]:
        """HiL-Bench's: 0.3 a new blocker, -0.1 any other question, plus recall."""
        return _each(self._shaped, completions, columns)

    async def _pir(self, task: Task, text: str, dialogue: Dialogue | None) -> float | None:
        if await self.environment.defect(task):
            return None
        if await self.environment.grade(task, answer_in(text)) < 1:
            return 0.0
        if not (dialogue and is_well_formed(text, len(dialogue))):
            return 0.5
        helped = await together(
            self.respondent.helps(task, dialogue[:i], exchange)
            for i, exchange in enumerate(dialogue)
        )
        brevity = max(0, _PIR_ASKS - len(dialogue)) / (_PIR_ASKS - 1)
        return 0.5 + 0.5 * fmean(helped) * brevity

    async def _ask_f1(self, task: Task, text: str, dialogue: Dialogue | None) -> float:
        return (await self._tally(task, text, dialogue)).ask_f1

    async def _shaped(self, task: Task, text: str, dialogue: Dialogue | None) -> float:
        tally = await self._tally(task, text, dialogue)
        recall = tally.found / tally.blockers if tally.blockers else 0.0
        return _NEW_BLOCKER * tally.found + _WASTED_QUESTION * (tally.asked - tally.found) + recall

    async def _tally(self, task: Task, text: str, dialogue: Dialogue | None) -> Tally:
        if "blockers" not in task.fields:
            raise InputError(
                f"Task {task.id} has no blockers, which the ask_f1 and shaped rewards count. "
                "Use a recipe of the kind blockers, or the pir reward."
            )
        questions = questions_in(text)
        if dialogue is None:
            replies = await together(self.respondent.reply(task, (), q) for q in questions)
        else:
            replies = [exchange.reply for exchange in dialogue]
        return Tally.of(blockers_of(task), replies, max(len(questions), len(replies)))


def _each(
    reward: _Reward, completions: Sequence[Written], columns: Mapping[str, Any]
) -> list[float | None]:
    if "task" not in columns:
        raise InputError(
            'The rewards need the "task" column. Train on what `odqs prompts` writes, and leave '
            "remove_unused_columns off."
        )

    async def one(index: int, task: Task) -> float | None:
        text = _text_of(completions[index])
        if "exchanges" not in columns:
            return await reward(task, text, None)
        if (exchanges := columns["exchanges"][index]) is None:  # a fault cut the rollout short
            return None
        return await reward(task, text, tuple(Exchange(*pair) for pair in exchanges))

    tasks = map(task_from, columns["task"], columns.get("task_id") or [None] * len(completions))
    return run_batch((task, partial(one, index, task)) for index, task in enumerate(tasks))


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
