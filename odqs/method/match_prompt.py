"""The prompt that matches a question to a fact, and how its verdict is read.

The model copies the fact out. A small one that is asked for the fact's number often names another.
"""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches

from odqs.core.records import Message
from odqs.core.words import topics_of
from odqs.method.facts import Fact
from odqs.method.prompts import chat

LEAD, NONE = "Fact:", "None"
_MAX_REQUEST_CHARACTERS, _MAX_CHOICE_CHARACTERS = 1_500, 200

_RULES = (
    "A user made a request, and knows some facts. An assistant asks the user a question. Copy the "
    f'one fact that answers the question, word for word. Write "{NONE}" if no fact answers it, if '
    "it is vague, if it asks for several things, or if it asks for the solution of the request."
)
_TRIP = ("We are four adults.", "We leave on Friday.", "A ticket is 30 euros.")
_EXPORT = ("The output is a CSV file.", "Empty rows are skipped.")
_REQUESTS: dict[Sequence[str], str] = {
    _TRIP: "Work out what the train trip costs us.",
    _EXPORT: "Write a function that exports the report.",
}
# Without these, a small model finds a fact for every vague question.
_EXAMPLES = (
    (_TRIP, "What is the fare for one person?", _TRIP[2]),
    (_TRIP, "How much does the trip cost in all?", NONE),
    (_EXPORT, "Do you want a PDF or a spreadsheet?", _EXPORT[0]),
    (_TRIP, "Which station do you leave from?", NONE),
    (_EXPORT, "Should I keep lines that have no data?", _EXPORT[1]),
)


def match_prompt(
    request: str, facts: Sequence[Fact], question: str, guidance: str | None = None
) -> list[Message]:
    """What varies most comes last, so that a task's questions share the rest as a cached prefix."""
    said = []
    for known, asked, verdict in _EXAMPLES:
        said += [_case(_REQUESTS[known], known, asked), f"{LEAD} {verdict}"]
    said[0] = "\n\n".join(filter(None, (_RULES, guidance, said[0])))
    shown = [
        "\n".join([choice, *fact.topic.splitlines()[1:]])
        for choice, fact in zip(choices_of(facts), facts, strict=False)
    ]
    return chat(None, [*said, _case(request[:_MAX_REQUEST_CHARACTERS], shown, question)])


def choices_of(facts: Sequence[Fact]) -> tuple[str, ...]:
    """A distinct line for each fact, and then "None". An API's schema may hold no double quote."""
    choices = [NONE]
    for number, fact in enumerate(facts, 1):
        words = (fact.topic.partition("\n")[0] or fact.text).replace('"', "'").split()
        line = " ".join(words)[:_MAX_CHOICE_CHARACTERS].rstrip()
        choices.append(f"{line} ({number})" if line in choices else line)
    return (*choices[1:], NONE)


def read_choice(said: str, choices: Sequence[str]) -> int | None:
    """The index of the choice that the text copies, numbers or rewords, if it does."""
    verdict = re.split(r"(?im)^\W*(?:fact|verdict)[\s*]*:", said)[-1].strip().partition("\n")[0]
    if verdict in choices:
        return choices.index(verdict)
    verdict, folded = verdict.strip(" -*\"'`").casefold(), [c.casefold() for c in choices]
    if close := get_close_matches(verdict, folded, n=1, cutoff=0.85):
        return folded.index(close[0])
    if re.match(r"none\b", verdict):
        return len(choices) - 1
    if number := re.fullmatch(r"(\d+)\.?", verdict):
        return int(number[1]) - 1 if 0 < int(number[1]) < len(choices) else None
    return _reworded(verdict, folded[:-1])


def _reworded(verdict: str, facts: Sequence[str]) -> int | None:
    """The one fact that has most of the verdict's words."""
    words = topics_of(verdict)
    fitting = [i for i, fact in enumerate(facts) if 2 * len(words & topics_of(fact)) > len(words)]
    return fitting[0] if len(fitting) == 1 else None


def _case(request: str, facts: Sequence[str], question: str) -> str:
    listed = "\n".join(f"- {fact}" for fact in facts)
    quoted = json.dumps(question, ensure_ascii=False)
    return f"Request: {request}\n\nFacts:\n{listed}\n\nQuestion: {quoted}"
