"""The kind `pir`: any domain, with a student that reasons, asks and answers in one message.

Two of the domains are PIR's own: editing a document, and factual questions with a short answer.
"""

import asyncio
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, ClassVar, Literal

from odqs.core.engine import Completion
from odqs.core.markdown import fences, final_answer, marked_answers
from odqs.core.messages import continued
from odqs.core.records import Dialogue, Exchange, Figure, Flag, Message
from odqs.core.short_answer import ShortAnswer
from odqs.core.task import Verdict
from odqs.environments.code import CodeEnvironment
from odqs.environments.grading import SHORT_TEXT, mean_grade
from odqs.environments.math import MathEnvironment
from odqs.environments.pir import trace
from odqs.environments.pir.trace import ASKING, END_ASKING, END_RESPONSE, END_THINK, RESPONSE, TAG
from odqs.environments.sandboxed import Limits
from odqs.judging.judge import Judge
from odqs.method.environment import USER_PROMPTS, Ending, Environment, Write
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K, Section
from odqs.tasks import Column, Layout, RowError, Task, list_in, text_in

_TOKEN = re.compile(r"\w+|[^\w\s]")
# A text that comes this near to the reference gives it away.
_LEAKS_FROM = 0.9

# Signs that change what is meant stay: -40, 3.5, C++.
_WORD = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[^\W\d_]+[+#]*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ACCENTS = dict.fromkeys(range(0x300, 0x370))

_LAST_LINE = 'end with the line "Answer: <answer>"'
_REDRAWS = 4


class EditEnvironment(Environment):
    """A task is a document, a request, and the document as it should become."""

    columns = (
        Column("question", ("request", "instruction", "prompt")),
        Column("document", ("original", "source", "text")),
        Column("reference", ("edited", "target", "answer")),
        Column("notes", required=False),
    )

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        fields = {column: text_in(row, column).replace("\r\n", "\n") for column in row}
        if _TOKEN.findall(fields["document"]) == _TOKEN.findall(fields["reference"]):
            raise RowError(
                '"reference" has the same words as "document", so there is no edit to grade. '
                "Correct it or remove the row"
            )
        shown = f"{fields['question']}\n\n<document>\n{fields['document']}\n</document>"
        return fields | {"question": shown}

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        grade = await asyncio.to_thread(_progress, task.fields, attempt)
        return Verdict.of_grade(grade, f"goes {grade:.0%} of the way to the reference")

    def solution(self, task: Task) -> str | None:
        return task.fields["reference"]

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        text = exchange.reply
        # Where the edit only cuts, the original holds the reference, and may still be quoted.
        said = _spaced(text).replace(_spaced(task.fields["document"]), " ")
        if (
            _spaced(task.fields["reference"]) in said
            or await asyncio.to_thread(_progress, task.fields, text) >= _LEAKS_FROM
        ):
            return Verdict(True, "holds the edited document")
        return Verdict(None, "does not plainly hold the edited document")


def _progress(fields: Mapping[str, str], attempt: str) -> float:
    """Similarity to the reference, from 0 for the unedited document to 1.

    Most words need no change, so plain similarity would call a student that does nothing right.
    """
    edited = attempt.rpartition("<document>")[2].partition("</document>")[0]
    if edited.strip().startswith("```") and len(blocks := fences(edited)) == 1:
        edited = blocks[0].code
    before, after = (
        _similarity(text, fields["reference"]) for text in (fields["document"], edited)
    )
    return max(0.0, (after - before) / (1 - before))


def _similarity(text: str, reference: str) -> float:
    words = _TOKEN.findall(text), _TOKEN.findall(reference)
    return SequenceMatcher(None, *words, autojunk=False).ratio()


def _spaced(text: str) -> str:
    return f" {' '.join(_TOKEN.findall(text))} "


class TriviaEnvironment(Environment):
    """A task is a question, its short answer, and the other names that the answer goes by."""

    columns = (
        Column("question", ("prompt",)),
        Column("answer", ("answers",)),
        Column("aliases", required=False),
        Column("notes", required=False),
    )

    def read(self, row: Mapping[str, Any]) -> dict[str, str]:
        answer, *aliases = *_names(row, "answer"), *_names(row, "aliases")
        fields = {column: text_in(row, column) for column in ("question", "notes") if column in row}
        return fields | {"answer": answer, "aliases": "\n".join(aliases)}

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        async def compared(stated: str) -> Verdict:
            if _normalised(stated) in _accepted(task):
                return Verdict(True, f"{stated[:60]!r} is the answer")
            return Verdict(False, f"{stated[:60]!r} is neither the answer nor an alias")

        verdict = await compared(final_answer(attempt) or attempt)
        if verdict or not any(name in _words(attempt) for name in _accepted(task)):
            return verdict
        if not self._judge:
            return Verdict(None, "it names the answer, but not as its one marked answer")
        return await SHORT_TEXT.graded_copy(self._judge, attempt, compared)

    def solution(self, task: Task) -> str | None:
        return task.fields["answer"]

    async def leaks(self, task: Task, dialogue: Dialogue, exchange: Exchange) -> Verdict:
        text = exchange.reply
        said, given = _words(text), _words(task.fields["question"])
        # A name that the task itself offers may be mentioned, but not given as the answer.
        named = any(name in said and name not in given for name in _accepted(task))
        stated = [text, *(mark.answer for mark in marked_answers(text))]
        if named or _accepted(task) & set(map(_normalised, stated)):
            return Verdict(True, "names the answer")
        return Verdict(None, "does not plainly name the answer")


def _names(row: Mapping[str, Any], column: str) -> list[str]:
    """A list, which may be saved as text, or text with | between its names."""
    names = list_in(cell := row.get(column, []), column)
    if isinstance(cell, str) and names == [cell]:
        names = cell.split("|")
    if not all(isinstance(name, str | int | float) for name in names):
        raise RowError(f'"{column}" must be text or a list of texts')
    kept = [" ".join(str(name).split()) for name in names if _words(str(name)).strip()]
    if column == "answer" and not kept:
        raise RowError('"answer" has no letter or digit to match. Correct it or remove the row')
    return kept


def _accepted(task: Task) -> set[str]:
    return set(map(_normalised, [task.fields["answer"], *task.fields["aliases"].splitlines()]))


def _normalised(name: str) -> str:
    first, *rest = (words := _words(name)).split() or [""]
    return words.removeprefix(f" {first}") if rest and first in ("a", "an", "the") else words


def _words(text: str) -> str:
    """The normalised words, with a space at each end so that `in` finds only whole words."""
    plain = unicodedata.normalize("NFKD", text.replace("−", "-").casefold()).translate(_ACCENTS)
    return f" {' '.join(_WORD.findall(_THOUSANDS.sub('', plain)))} "


class _Options(Limits):
    domain: Literal["math", "code", "edit", "facts"] = "math"
    placement: Literal["model", "entropy"] = "model"


class _AskingInReasoning(Environment):
    """What `pir` changes in a domain, which still reads, grades and guards the tasks.

    It comes first among a class's bases.
    """

    # How the student is told to write its answer.
    answer_form: ClassVar[str]

    Options: ClassVar[type[Section]] = _Options
    prompts = USER_PROMPTS
    user = "facts"
    questions_only = True
    measures: ClassVar[tuple[str, ...]] = (PASS_AT_K,)
    lead = ""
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
    refuses = dict.fromkeys(
        ("ask.scaffold", "dialogue.may_answer", "dialogue.assess_after"),
        "in pir tasks the student reasons, asks and answers in one message",
    )

    def __init__(self, recipe: Recipe, judge: Judge | None = None) -> None:
        super().__init__(recipe, judge)
        ask = trace.instruction(self.answer_form, recipe.dialogue.turns)
        attempt = trace.instruction(self.answer_form)
        self.prompts = replace(USER_PROMPTS, ask=ask, direct=attempt, reasoned=attempt)

    def ask_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        return continued(super().ask_prompt(task, ()), trace.written(dialogue))

    def attempt_prompt(self, task: Task, dialogue: Dialogue) -> list[Message]:
        """The same message goes on. With no dialogue it is plain reasoning, told of no asks."""
        if dialogue:
            return self.ask_prompt(task, dialogue)
        return continued(super().attempt_prompt(task, ()), trace.written(()))

    async def lead_in(self, task: Task, dialogue: Dialogue, write: Write) -> str | None:
        """With `placement: entropy`, the ask goes where the student is least sure."""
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
        end = await trace.end_before(draft.text, states_answer)
        if by_entropy:
            end = trace.most_doubtful(draft.text, draft.entropies, latest=end)
        return TAG.sub(" ", draft.text[:end]).lstrip() + ASKING

    def question_in(self, said: str) -> str:
        # A weak student copies the instruction's example.
        return "" if TAG.search(said) or said.strip(" ?.").lower() == "your question" else said

    async def question_flag(self, task: Task, dialogue: Dialogue, question: str) -> Flag | None:
        return await super().question_flag(task, dialogue, TAG.sub(" ", question))

    async def reply(self, task: Task, dialogue: Dialogue, question: str, said: str) -> str:
        return trace.escaped(said.strip().removeprefix(RESPONSE).removesuffix(END_RESPONSE))

    async def verdict(self, task: Task, attempt: str) -> Verdict:
        if tag := trace.stray_tag(attempt, task.fields["question"]):
            return Verdict(False, f"writes {tag}: it asks again, or makes up the user's reply")
        return await super().verdict(task, trace.conclusion(attempt))

    def short_answer(self, task: Task) -> ShortAnswer | None:
        """Reasoning comes before the answer, so token probabilities cannot score it."""
        return None

    async def review(self, task: Task, ending: Ending) -> dict[str, Figure]:
        """PIR's figures: accuracy and length, with asks and without."""
        alone = await ending.attempt(())
        closing = await self._closing(ending) if ending.dialogue else alone
        # Exchanges keep no counts, so their text is taken at the closing's tokens a character.
        rate = (closing.tokens + alone.tokens) / (len(closing.text + alone.text) or 1)
        earlier = sum(len(e.lead_in + e.question + END_ASKING) for e in ending.dialogue)
        return {
            "Accuracy": mean_grade(await self.grade(task, closing.text)),
            "Accuracy with no asks": mean_grade(await self.grade(task, alone.text)),
            "Tokens": Figure(closing.tokens + round(rate * earlier), amount=True),
            "Tokens with no asks": Figure(alone.tokens, amount=True),
            "Asks": Figure(ending.asked, amount=True),
        }

    async def _closing(self, ending: Ending) -> Completion:
        """A student with asks to spare has chosen to stop, so a draw that asks is redrawn."""
        for _ in range(_REDRAWS if ending.asked < self.recipe.dialogue.turns else 0):
            if ASKING not in (closing := await ending.attempt(ending.dialogue)).text:
                return closing
        return await ending.attempt(ending.dialogue)


def _without_facts(domain: type[Environment]) -> tuple[Layout, ...]:
    return tuple(layout for layout in domain.layouts if not layout.facts)


class PirMath(_AskingInReasoning, MathEnvironment):
    answer_form = _LAST_LINE
    layouts = _without_facts(MathEnvironment)


class PirCode(_AskingInReasoning, CodeEnvironment):
    answer_form = "write the complete function in one Python code block"
    layouts = _without_facts(CodeEnvironment)


class PirEdit(_AskingInReasoning, EditEnvironment):
    answer_form = "write the whole edited document between <document> and </document>"


class PirFacts(_AskingInReasoning, TriviaEnvironment):
    answer_form = f"{_LAST_LINE}, in as few words as you can"
