"""AR-Bench's situation puzzles, and the key questions that they share with its detective cases.

The judge reads each exchange once, and once more for each key question that it settles. What is
settled stays settled, so a candidate costs about one request, however many key questions there are.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, ClassVar

from odqs.core.cache import Cache
from odqs.core.records import Dialogue, Exchange, Figure, Message
from odqs.core.task import Verdict
from odqs.judging.judge import Judge, UnreadableVerdict
from odqs.judging.matchers import quoted
from odqs.method.environment import Ending, Environment, Prompts
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.tasks import Column, RowError, Task, text_in, texts_in

KEY_QUESTIONS = "key_questions"
KEY_COLUMN = Column("key_question", ("key_questions",), required=False)

_NONE = "none"

UNKNOWN = "Unknown"
_RULINGS = ("Yes", "No", UNKNOWN)


class MysteryEnvironment(Environment, ABC):
    # As in the benchmark, every task is played for all its turns, and one attempt counts.
    defaults: ClassVar[Mapping[str, Any]] = {
        "select.student_score_below": None,
        "dialogue.turns": 25,
        "dialogue.stop_when_solved": False,
        "dialogue.stop_when_stuck": False,
        "score.k": 1,
    }
    refuses = dict.fromkeys(
        ("select.teacher_solves", "dialogue.assess_after"), "this game's teacher only plays a part"
    )
    measures = (PASS_AT_K, KEY_QUESTIONS)

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        self._known: Cache[frozenset[str]] = Cache()

    @abstractmethod
    def informs(self, task: Task, exchange: Exchange) -> bool:
        """Whether an exchange could settle anything, and so is worth the judge's time."""

    @abstractmethod
    async def outcome(self, task: Task, attempt: str) -> dict[str, Figure]:
        """The benchmark's scores of the final attempt."""

    def roles(self) -> Collection[str]:
        return ("teacher", "judge")

    def read_key_questions(self, row: Mapping[str, Any]) -> dict[str, str]:
        """The task's field for them, which has one on each line."""
        lines = "\n".join(" ".join(key.split()) for key in texts_in(row, KEY_COLUMN.name))
        if not lines and self.recipe.score.measure == KEY_QUESTIONS:
            raise RowError(
                f'no "key_question" to score by. Add some, or set score.measure to {PASS_AT_K}.'
            )
        return {KEY_QUESTIONS: lines}

    async def measure(self, task: Task, dialogue: Dialogue) -> float:
        return len(await self._settled(task, dialogue)) / len(_numbered(task))

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        attempt = await ending.attempt(ending.dialogue)
        figures = await self.outcome(task, attempt.text)
        if _numbered(task):
            # One missing figure is not worth the episode's pairs, but it must not count as 0.
            with suppress(UnreadableVerdict):
                figures["Process score"] = Figure(await self.measure(task, ending.dialogue))
            figures["Unjudged dialogues"] = Figure("Process score" not in figures)
        return figures | await super().review(task, ending)

    async def _settled(self, task: Task, dialogue: Dialogue) -> frozenset[str]:
        """The key questions that the dialogue has settled."""

        async def settle() -> frozenset[str]:
            before = await self._settled(task, dialogue[:-1])
            informs = self.informs(task, dialogue[-1])
            return await self._with_last(task, dialogue, before) if informs else before

        return await self._known.get((task.hash, dialogue), settle) if dialogue else frozenset()

    async def _with_last(
        self, task: Task, dialogue: Dialogue, settled: frozenset[str]
    ) -> frozenset[str]:
        """`settled`, and the key questions that the last exchange adds to it."""
        keys = _numbered(task)
        listing = "\n".join(f"{number}. {key}" for number, key in keys.items())
        record = "\n".join(f"Player: {e.question}\nReply: {e.reply}" for e in dialogue)
        while still_open := [number for number in keys if number not in settled]:
            named = await self.judge.choose(
                f"{self.briefing(task)}\n\nKey questions:\n{listing}\n\nDialogue:\n{record}\n\n"
                "A key question is settled once the replies let the player answer it, or deduce "
                f"the fact that it names. Still open: {', '.join(still_open)}. Which of these does "
                "the last reply settle? If it settles several, name only the first.",
                [*keys, _NONE],
                several=True,
            )
            if named not in still_open:
                break
            settled |= {named}
        return settled


def _numbered(task: Task) -> dict[str, str]:
    keys = task.fields.get(KEY_QUESTIONS, "").splitlines()
    return {str(number): key for number, key in enumerate(keys, 1)}


class PuzzleEnvironment(MysteryEnvironment):
    columns = (
        Column("surface", ("question", "puzzle")),
        Column("bottom", ("story", "answer")),
        KEY_COLUMN,
    )
    prompts = Prompts(
        ask="Do not explain it yet. Ask me one short question that I can answer with yes or no.",
        scaffold=(
            "First sum up briefly what the replies have shown and what is still unexplained. Then "
            "choose an action, and say why: open a new line, narrow one down, or test an "
            'explanation. End with the line "Question: <your question>".'
        ),
        direct="Now tell the whole story behind the puzzle, in one paragraph.",
        reasoned="Now work out the whole story behind the puzzle, and tell it.",
        teacher=(
            "You referee a puzzle whose full story only you know. Reply to the player with one "
            "word. Say Yes if the story bears the question out, and No if it contradicts it. Say "
            "Unknown if the story does not tell, or if yes and no cannot answer the question."
        ),
    )
    defaults: ClassVar[Mapping[str, Any]] = {
        **MysteryEnvironment.defaults,
        # F1 rewards the story's wording more than its facts, so it ranks questions poorly.
        "score.measure": KEY_QUESTIONS,
        "pairs.min_margin": 0.05,
        "reply.instruction": "Reply Yes, No or Unknown.",
    }

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        fields = {"question": f"Puzzle: {text_in(row, 'surface')}", "notes": text_in(row, "bottom")}
        return fields | self.read_key_questions(row)

    def briefing(self, task: Task) -> str:
        return f"{task.fields['question']}\n\nThe full story: {task.fields['notes']}"

    def reply_prompt(
        self, task: Task, dialogue: Dialogue, question: str, *, again: bool = False
    ) -> list[Message]:
        # As in the benchmark, the referee rules on each question alone.
        return super().reply_prompt(task, (), f"The player asks: {question}")

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        """The referee's ruling in one word, so that the story cannot leak. "" if it made none."""
        ruling = said.strip(' \n*.!"').capitalize()
        if ruling and ruling not in _RULINGS:
            with suppress(UnreadableVerdict):
                ruling = await self.judge.choose(
                    f"A referee was asked: {quoted(question)}\nThe referee said: {quoted(said)}\n\n"
                    "Which ruling is that? Say Unknown if the referee does not know, or calls it "
                    "irrelevant, and none if there is no ruling.",
                    [*_RULINGS, "none"],
                )
        return ruling if ruling in _RULINGS else ""

    def informs(self, task: Task, exchange: Exchange) -> bool:
        return exchange.reply != UNKNOWN

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        overlaps = _overlaps(task, attempt)
        reason = ", ".join(f"{label} {f1:.3f}" for label, f1 in overlaps.items())
        return Verdict.of_grade(fmean(overlaps.values()), reason)

    async def outcome(self, task: Task, attempt: str) -> dict[str, Figure]:
        return {label: Figure(f1) for label, f1 in _overlaps(task, attempt).items()}


def _overlaps(task: Task, attempt: str) -> dict[str, float]:
    """An attempt's F1 against the story. Case and punctuation count, as in the benchmark."""
    attempt_text, story = attempt.strip(), task.fields["notes"]
    return {
        "Character F1": _f1(attempt_text, story),
        "Word F1": _f1(attempt_text.split(), story.split()),
    }


def _f1(attempt_text: Sequence[str], story: Sequence[str]) -> float:
    return 2 * (Counter(attempt_text) & Counter(story)).total() / (len(attempt_text) + len(story))
