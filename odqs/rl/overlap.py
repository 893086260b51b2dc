"""What stands in for a judge or a user where there is no model: shared words, in English."""

import re
from collections.abc import Sequence

from odqs.core.words import topic_stems
from odqs.environments.blockers.registry import Blocker

_CLOSE = 0.4


def closest_blocker(blockers: Sequence[Blocker], question: str) -> Blocker | None:
    """The one whose description or example shares the most words with it, if that is enough."""

    def closeness(blocker: Blocker) -> float:
        texts = (blocker.description, *blocker.example_questions)
        return max(_shared(question, text) for text in texts)

    best = max(blockers, key=closeness, default=None)
    return best if best and closeness(best) >= _CLOSE else None


def closest_note(notes: str, request: str, question: str) -> str | None:
    """The sentence that shares the most words with it, of those that the request lacks."""
    hidden = [s for s in re.split(r"(?<=[.?!])\s+|\n+", notes) if s.strip() not in request]
    best = max(hidden, key=lambda sentence: _shared(question, sentence), default="")
    return best.strip() if _shared(question, best) >= _CLOSE else None


def _shared(question: str, text: str) -> float:
    """The F1 of their words, so that stuffing a question with more of them lowers it."""
    asked, held = _words(question), _words(text)
    return 2 * len(asked & held) / (len(asked) + len(held)) if asked and held else 0.0


def _words(text: str) -> set[str]:
    return topic_stems(set(re.findall(r"[^\W_]+", text.casefold())))
