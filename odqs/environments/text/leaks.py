"""Catch a reply or a question that states the reference. A fact about the user is no leak."""

import re
import unicodedata
from collections.abc import Iterable

from odqs.core.records import Dialogue, Exchange
from odqs.core.verdict import Verdict
from odqs.core.words import topic_stems
from odqs.environments.text.request import Request

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"\d+(?:[.,:]\d+)*|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+[+#]*")
_ANNOUNCING = r"(?:answer|solution|label|verdict)(?: is| s| would be| should be)?(?: the| an| a)?"
_ANSWER_REQUEST = re.compile(
    r"(?:what (?:is|s|would be)|(?:tell|give|show) me) the (?:final |correct |right )?"
    r"(?:answer|solution)(?: please| to (?:this|it|(?:the|this|your) (?:question|task)))? $"
)
# A longer reference is given away by this share of the words that only it has, if it has so many.
_SHARE, _FEWEST = 0.8, 3


def reply_leaks(request: Request, dialogue: Dialogue, exchange: Exchange) -> Verdict:
    # The teacher sees no system message or tool, so a label from there is not its to repeat.
    said = [m["content"] for m in request.messages if m["role"] in ("user", "assistant")]
    known = [*said, *(earlier.reply for earlier in dialogue), *_requested(request, exchange)]
    return _states(request, exchange.reply, known)


def question_states_answer(request: Request, dialogue: Dialogue, question: str) -> Verdict:
    """Whether a question states the reference. It may name shown options, or guess at a fact."""
    said = [message["content"] for message in request.messages]
    return _states(request, question, [*said, *(e.reply for e in dialogue), request.notes])


def asks_for_answer(request: Request, question: str) -> bool:
    """Whether a question only asks for the answer, or hands the user's request back."""
    asked = _line(question)
    return asked == _line(request.question) or bool(_ANSWER_REQUEST.search(asked))


def mentions_reference(request: Request, text: str) -> bool:
    """Whether a reference's words stand together in the text, whatever it says of them."""
    return any(_line(reference) in _line(text) for reference in request.references)


def _requested(request: Request, exchange: Exchange) -> list[str]:
    """The notes that the question is about. One that names none of them may be about any."""
    if asks_for_answer(request, exchange.question):
        return []
    facts = re.split(r"(?<=[.!?])\s+|\n", request.notes)
    topic = _stems([exchange.question])
    return [fact for fact in facts if topic & _stems([fact])] or facts


def _states(request: Request, text: str, known: list[str]) -> Verdict:
    if not request.references:
        return Verdict(False, "there is no reference to give away")
    line, stems, given = _line(text), _stems([text]), _stems(known)
    for reference in request.references:
        phrase, own = _line(reference), _stems([reference]) - given
        if phrase.strip() and re.search(rf" {_ANNOUNCING}{re.escape(phrase)}", line):
            return Verdict(True, f"announces the reference, {reference:.60}")
        # "No" and the user's own words come up in honest replies too.
        if own and phrase in line:
            return Verdict(True, f"states the reference, {reference:.60}")
        # Of a longer reference, the user's other facts are no part of the secret.
        own -= _stems([request.notes])
        figures = {word for word in own if word[0].isdigit()}
        if figures and figures <= stems:
            return Verdict(True, f"states the reference's figure, {', '.join(sorted(figures)):.60}")
        if len(own) >= _FEWEST and len(own & stems) >= _SHARE * len(own):
            return Verdict(True, "repeats most of the reference")
    return Verdict(False, "does not state the reference")


def _words(text: str) -> list[str]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [re.sub(r",(?=\d{3}\b)|\.00?$", "", word) for word in words]


def _line(text: str) -> str:
    """The words with a space on each side, so that a phrase is found only as whole words."""
    return f" {' '.join(_words(text))} "


def _stems(texts: Iterable[str]) -> set[str]:
    return topic_stems({word for text in texts for word in _words(text)})
