"""How a kind's requests are made incomplete, and what can be checked before any attempt.

A check here reads only formats: numbers, question marks and labelled lines. What the words mean is
left to this package's trials, in which a model reads them. The rewriters for math and code can also
work by rules, with no model.
"""

import ast
import json
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from odqs.core.records import Message
from odqs.core.seeds import stable_hash
from odqs.core.words import sentence_spans
from odqs.environments.premise.removal import is_worked, mentions, removed, without_statement
from odqs.judging.judge import FewShot
from odqs.method.environment import Environment
from odqs.tasks import Task, holds_messages

_INSTRUCTION = """\
Make a request incomplete, by moving details out of it. Write three kinds of line.

Fact: one detail that the request cannot be answered without, as a sentence in the user's voice.
Request: the whole request without those details. Change nothing else, and keep the question. \
A reader must be able to see what is missing: take out an amount, and keep the thing that it is of.
Extra: something else that the user might know. It has no number, and changes nothing."""
_LABELLED_LINE = re.compile(r"(?im)^(?:[^\w\n]|\d)*(fact|request|extra)s?[ \d*]*:[ *]*")
_WORD = re.compile(r"\w+")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_MOST_FACTS = 3
_BACKGROUND_CHARACTERS = 4_000
_DOCSTRING = re.compile(
    r"""(?<![ \t])(?P<indent>[ \t]*)[rR]?(?P<quotes>\"{3}|'{3})(?P<text>.*?)(?P=quotes)""", re.S
)
# A number or a quoted text that is no part of a name, a call or a list.
_LITERAL = re.compile(
    r"""(?<![\w.'"(\[,-])(?:\d+(?:\.\d+)?(?![\w%'"]|[.,-]\w)|(['"])[^'"\n]{1,30}\1(?!\w))"""
)


class Dropped(Exception):
    """A task gives no row. The message is the reason, by which `odqs prepare` counts it."""


class Source(NamedTuple):
    """A complete task, and its row by column."""

    task: Task
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Draft:
    """`moved` facts came out of the request. `extra` ones are true, and never were in it."""

    request: str
    moved: tuple[str, ...]
    extra: tuple[str, ...] = ()

    @property
    def facts(self) -> list[str]:
        """All the facts, in an order that does not tell which are needed."""
        return sorted({*self.moved, *self.extra}, key=lambda fact: stable_hash("fact", fact))

    def complete(self, original: str) -> str:
        """The task's complete form: the original, if the request only leaves words of it out.

        New words, such as "some", would mark the vague tasks. So then the complete form keeps
        them too, and has the details put back before its closing question.
        """
        if set(_WORD.findall(self.request.casefold())) <= set(_WORD.findall(original.casefold())):
            return original
        start, _ = sentence_spans(self.request)[-1]
        if start and self.request.endswith(_QUESTION_MARKS):
            return " ".join([self.request[:start].rstrip(), *self.moved, self.request[start:]])
        return " ".join([self.request, *self.moved])


class Rewriter:
    """Moves details out of a request that is plain text, or the last message of a chat."""

    # Complete requests with their drafts, which the teacher is shown.
    examples: ClassVar[Mapping[str, Draft]] = {
        "I have the Basic plan. Can I add a second user?": Draft(
            "Can I add a second user?", ("I have the Basic plan.",), ("I pay by card.",)
        ),
        "My kettle came 3 weeks ago and I have used it twice. Can I send it back?": Draft(
            "I have one of your kettles. Can I send it back?",
            ("It came 3 weeks ago.", "I have used it twice."),
            ("It is made of steel.",),
        ),
    }

    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    def request(self, source: Source) -> str:
        """What the user wrote, without a schema, a signature or earlier messages."""
        if _is_chat(source.cells):
            return source.task.fields["question"]
        return str(source.cells["question"]).strip()

    def with_request(self, source: Source, request: str) -> dict[str, Any]:
        """The cells that change when the request is replaced."""
        task, cells = source
        if not _is_chat(cells):
            return {"question": request}
        history, steps = (json.loads(task.fields.get(name, "[]")) for name in ("history", "steps"))
        system = [{"role": "system", "content": task.system}] if task.system else []
        messages = [*system, *history, {"role": "user", "content": request}, *steps]
        # The messages hold the system message, and the request may have stood in two columns.
        emptied = {name: "" for name in ("question", "messages", "system") if name in cells}
        return emptied | {"messages" if "messages" in cells else "question": messages}

    def cells(self, source: Source, draft: Draft, needed: Collection[str]) -> dict[str, Any]:
        """All the cells that a draft changes or adds, by column."""
        indices = [index for index, fact in enumerate(draft.facts) if fact in needed]
        return self.with_request(source, draft.request) | {"facts": draft.facts, "needed": indices}

    async def by_rule(self, source: Source, details: int) -> Draft:
        """A draft that needs no model and no trial, with up to `details` facts."""
        raise NotImplementedError

    def prompt(self, source: Source, details: int) -> list[Message]:
        """The teacher's prompt for a draft. It holds what the assistant knows, such as a schema."""
        examples = []
        for complete, draft in self.examples.items():
            lines = [*(f"Fact: {fact}" for fact in draft.moved), f"Request: {draft.request}"]
            lines += (f"Extra: {fact}" for fact in draft.extra)
            examples.append((_order(complete, len(draft.moved)), "\n".join(lines)))
        order = _order(self.request(source), details)
        earlier = self.environment.attempt_prompt(source.task, ())[:-1]
        if known := "\n".join(message["content"] for message in earlier)[:_BACKGROUND_CHARACTERS]:
            order = f"Background, which is no part of the request:\n{known}\n\n{order}"
        return FewShot(_INSTRUCTION, "", examples).prompt(order)

    def checked(self, draft: Draft, original: str) -> Draft:
        """The teacher's draft, with each fact that holds a number in its right list.

        A model often calls a fact moved and leaves it in, or calls a detail extra and takes it out.
        """
        lost_question = original.endswith(_QUESTION_MARKS) and not _asks(draft.request)
        if lost_question or any(map(_asks, draft.facts)):
            raise Dropped("no_question")
        numbers = numbers_in(original)
        # "One" is also an article, so it may come and go.
        if numbers_in(" ".join([draft.request, *draft.moved])) - numbers - {1}:
            raise Dropped("invents")
        lost = numbers - numbers_in(draft.request)
        missing, moved = set(lost), []
        for fact in dict.fromkeys([*draft.moved, *draft.extra]):
            if stated := numbers_in(fact) - ({1} - lost):
                # Of two facts that restore the same number, neither would be needed.
                restores = bool(stated & missing) and (fact in draft.moved or stated <= numbers)
            else:
                restores = fact in draft.moved and fact not in draft.request
            if restores:
                moved.append(fact)
                missing -= stated
        if not moved or draft.request == original:
            raise Dropped("gives_away")
        if missing - {1} or len(moved) > _MOST_FACTS:
            raise Dropped("loses_detail")
        # An extra number is made up, and may contradict the task or change its answer.
        extra = (fact for fact in draft.extra if not (fact in moved or numbers_in(fact)))
        return replace(draft, moved=tuple(moved), extra=tuple(extra))


def read_draft(text: str) -> Draft:
    """The teacher's draft, which must have one request and one to three facts."""
    parts = _LABELLED_LINE.split(text)[1:]
    found: dict[str, list[str]] = {"fact": [], "request": [], "extra": []}
    for label, said in zip(map(str.lower, parts[::2]), map(str.strip, parts[1::2]), strict=True):
        # Only a request may have paragraphs. What follows a fact is the model's commentary.
        entry = said if label == "request" else said.partition("\n")[0].strip()
        if entry and entry not in found[label]:
            found[label].append(entry)
    if len(found["request"]) != 1 or not 1 <= len(found["fact"]) <= _MOST_FACTS:
        raise Dropped("unreadable")
    return Draft(found["request"][0], tuple(found["fact"]), tuple(found["extra"][:_MOST_FACTS]))


def _order(request: str, details: int) -> str:
    return f"{request}\n\nMove {('one detail', 'two details', 'three details')[details - 1]}."


def _is_chat(cells: Mapping[str, Any]) -> bool:
    return "messages" in cells or holds_messages(cells.get("question"))


def _asks(text: str) -> bool:
    return any(mark in text for mark in _QUESTION_MARKS)


def numbers_in(text: str) -> set[object]:
    return {mention.value for mention in mentions(text)}


class MathRewriter(Rewriter):
    examples: ClassVar[Mapping[str, Draft]] = {
        "A van carries 12 boxes. Each box weighs 8 kg, and the driver weighs 70 kg. "
        "How heavy is the load with the driver?": Draft(
            "A van carries 12 boxes, and the driver weighs 70 kg. "
            "How heavy is the load with the driver?",
            ("Each box weighs 8 kg.",),
            ("The van is white.",),
        ),
        "Lea had $50. She bought 3 books at $9 each and a $4 pen. How much is left?": Draft(
            "Lea had $50. She bought books at $9 each and a pen. How much is left?",
            ("Lea bought 3 books.", "The pen cost $4."),
            ("The books are novels.",),
        ),
    }

    async def by_rule(self, source: Source, details: int) -> Draft:
        """Leave out a statement, or else numbers, that the worked solution calculates with."""
        request = self.request(source)
        answer, solution = source.task.fields["answer"], str(source.cells["answer"])
        if "=" not in solution and not is_worked(solution, answer):
            raise Dropped("no_solution")
        if gap := without_statement(request, answer, solution):
            return Draft(gap.incomplete, (gap.premise,))
        if self.environment.recipe.prepare.statements_only:
            raise Dropped("no_statement")
        vague, moved = request, list[str]()
        while len(moved) < details and (gap := removed(vague, answer, solution, unmarked=True)):
            if gap.premise not in request:  # The sentence has lost a number already.
                break
            vague = gap.incomplete
            moved.append(gap.premise)
        return Draft(vague, tuple(sorted(moved, key=request.index)))


class CodeRewriter(Rewriter):
    """Where a task is a function's signature, its request is the docstring."""

    examples: ClassVar[Mapping[str, Draft]] = {
        "Write a function to sort a list of words by their length, longest first.": Draft(
            "Write a function to sort a list of words.",
            ("The words should be sorted by their length, longest first.",),
            ("It is for a spelling quiz.",),
        ),
        "Write a function to replace each vowel in a string with an asterisk.": Draft(
            "Write a function to replace characters in a string.",
            ("The characters to replace are the vowels.", "The replacement is an asterisk."),
            ("It is for a word game.",),
        ),
    }

    def request(self, source: Source) -> str:
        if not (docstring := _docstring(source)):
            return super().request(source)
        return textwrap.dedent(docstring["indent"] + docstring["text"].lstrip()).strip()

    def with_request(self, source: Source, request: str) -> dict[str, Any]:
        if not (docstring := _docstring(source)):
            return super().with_request(source, request)
        indent, code, (start, end) = docstring["indent"], docstring.string, docstring.span("text")
        text = textwrap.indent(request.replace(docstring["quotes"], ""), indent).lstrip()
        return {"question": f"{code[:start]}{text}\n{indent}{code[end:]}"}

    async def by_rule(self, source: Source, details: int) -> Draft:
        """Hide constants whose change in the reference makes its tests fail."""
        task, vague, moved = source.task, self.request(source), list[str]()
        for written, value in _constants(vague):
            changed = _with_another(task.fields["stub"], task.fields["reference"], value)
            if not changed or await self.environment.verdict(task, changed):
                continue
            name = next(letter for letter in "NKMPQRST" if not _as_token(letter).search(vague))
            vague = _as_token(written).sub(name, vague, count=1)
            moved.append(f"{name} is {written}.")
            if len(moved) == details:
                break
        return Draft(vague, tuple(moved))


class SqlRewriter(Rewriter):
    examples: ClassVar[Mapping[str, Draft]] = {
        "List the names of the authors who have written more than 3 books.": Draft(
            "List the names of the prolific authors.",
            ("An author counts if they have written more than 3 books.",),
            ("The list is for our newsletter.",),
        ),
        "How many loans were made at the Leeds branch in 2023?": Draft(
            "How many loans were made at my branch that year?",
            ("My branch is the one in Leeds.", "I mean the year 2023."),
            ("I need the figure by Friday.",),
        ),
    }


REWRITERS = {"math": MathRewriter, "code": CodeRewriter, "sql": SqlRewriter, "text": Rewriter}


def rewriter_of(environment: Environment) -> Rewriter:
    """A user's own kind is rewritten as `text` is."""
    return REWRITERS.get(environment.recipe.tasks.kind, Rewriter)(environment)


def _docstring(source: Source) -> re.Match[str] | None:
    """The docstring of the function to write, if the task is its signature."""
    if not (stub := source.task.fields.get("stub")):
        return None
    code = str(source.cells["question"]).replace("\r\n", "\n")
    return _DOCSTRING.search(code, max(0, code.rfind(stub.partition("\n")[0])))


def _as_token(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")


def _constants(request: str) -> Iterator[tuple[str, object]]:
    """The constants that the request states once, so that nothing left in it gives them away."""
    for found in _LITERAL.finditer(request):
        bare = found[0].strip("'\"")
        if len(_as_token(bare).findall(request)) == 1:
            yield found[0], bare if found[1] else float(bare)


def _with_another(stub: str, reference: str, value: object) -> str | None:
    """The reference with another constant in place of this one, or None if it lacks this one."""
    for source in (reference, f"{stub}\n{reference}"):
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):
            continue
        constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
        same = [c for c in constants if c.value == value and not isinstance(c.value, bool)]
        for constant in same:
            old = constant.value
            constant.value = f"{old}~" if isinstance(old, str) else old + 1  # type: ignore[operator]
        return ast.unparse(tree) if same else None
    return None
