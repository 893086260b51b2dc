"""What can be seen to be wrong with a draft from its words, before any attempt is paid for."""

import re
from dataclasses import replace

from odqs.core.words import topics_of
from odqs.environments.math.quantities import mentions
from odqs.preparing.draft import Draft


def sorted_out(draft: Draft, original: str) -> Draft | str:
    """The draft with each fact in its right list, or the reason to drop it.

    A model often calls a fact moved and leaves it in, or calls a detail extra and takes it out.
    """
    facts = (*draft.moved, *draft.extra)
    if any("?" in fact for fact in facts) or original.endswith("?") > ("?" in draft.request):
        return "no_question"
    numbers, words = _numbers(original), _words(original)
    if _numbers(" ".join([draft.request, *draft.moved])) - numbers - {1}:
        return "invents"
    lost_numbers, lost_words = numbers - _numbers(draft.request), words - _words(draft.request)

    def is_moved(fact: str) -> bool:
        # A fact about a number tells nothing new if the number stayed, whatever its words.
        if stated := _numbers(fact) & numbers:
            return bool(stated & lost_numbers)
        return bool(_words(fact) & lost_words)

    if not (moved := tuple(filter(is_moved, facts))):
        return "gives_away"
    if lost_numbers - _numbers(" ".join(moved)) - {1} or len(moved) > 3:
        return "loses_detail"
    # An extra number is made up, and may contradict the task or change its answer.
    extra = tuple(fact for fact in draft.extra if fact not in moved and not _numbers(fact))
    return replace(draft, moved=moved, extra=extra)


def _numbers(text: str) -> set[object]:
    return {mention.quantity.value for mention in mentions(text)}


def _words(text: str) -> set[str]:
    """Quoted text counts whole, since a constant such as '#' has no letter."""
    return topics_of(text) | set(re.findall(r"""(?<!\w)['"][^'"\n]+['"]""", text))
