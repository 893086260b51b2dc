"""What a student's text is, by English rules: a question, a list of questions, or a statement."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from odqs.core.words import topics_of

# Words, numbers and operators: "3 + 4?" and "3 * 4?" are different questions.
_TOKENS = re.compile(r"\d+(?:\.\d+)?|\w+|[-+*/^<>=%×÷−]")
_CODE_OR_LINK = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`|https?://\S*\w", re.S)
_SENTENCE = re.compile(r"(?<=[.!?])[\"'”’)*]*\s+|(?<=[？。！])|\n+")
_QUESTION_MARK = re.compile(r"\?(?![\w=.\[])|[？؟¿]|[か吗呢]。?$")
_WH = r"(?:what|which|when|where|who|whose|why|how)"
_VERB = r"(?:is|are|was|were|do|does|did|can|could|should|would|will|has|have)"
_SUBJECT = r"(?:you|your|i|we|it|he|she|they|there|the|this|that)\b"
# A question that lacks its mark, or a request to be told something.
_OPENS_QUESTION = re.compile(
    rf"^\W*(?:{_WH}(?: \w+){{0,2}} {_VERB}\b(?! (?:is|that|to)\b)|how m(?:any|uch)\b"
    rf"|(?!do\b){_VERB} {_SUBJECT}|do (?:you|i|we|they)\b)[^.!]*$",
    re.I,
)
_REQUEST = re.compile(
    r"\b(?:tell me|let me know|(?:need|like|want) to know|i(?: am|['’]m)? wonder(?:ing)?)\b"
    r"|(?:^\W*|\b(?:please|kindly),? )(?:provide|specify|clarify|confirm|share|describe|explain"
    rf"|define|(?:give|send|show) (?:me|us)|(?:state|give|send|list) (?:your|the|{_WH}))\b"
    r"|\b(?:i|we)(?: will|['’]ll)? need (?:your|more (?:details|information))\b",
    re.I,
)
# These close an answer, and ask for nothing.
_COURTESY = re.compile(
    r"\b(?:anything else (?:i|we|you)|(?:does|did|would|will) (?:that|this|it) (?:help|make sense"
    r"|answer|work|fix|solve|resolve)|let me know (?:if|how it|once|when it (?:\w+s|is done)\b)"
    r"|any (?:other|more|further) questions|(?:can|may) i help)\b",
    re.I,
)
_OFFER = re.compile(
    r"\W*(?:(?:would|do) you (?:like|want) (?:me to|an? (?:\w+ )?(?:example|explanation)|to see)"
    r"|(?:want|need) me to)\b",
    re.I,
)
_ANSWERS = re.compile(
    r"\bI can answer now\b|^\W*(final )?answer\W*:|\bthe answer is\b", re.I | re.M
)
# "When she buys one" only sets the scene, and "could you" only leads up to a question.
_FIRST_CLAUSE = re.compile(
    rf"\b(?!whe(?:n|re) (?!{_VERB}\b)){_WH}\b|\b{_VERB} (?!you\b){_SUBJECT}", re.I
)
_SECOND_CLAUSE = re.compile(
    rf"(?:;|\band\b),? (?:also,? )?{_WH}\b|\band {_VERB} {_SUBJECT}"
    # After a comma alone, "which Tom bought" and "when she bakes" ask nothing.
    rf"|, (?:also,? )?(?:what|how|why|(?:when|where|which \w+) {_VERB} {_SUBJECT})\b",
    re.I,
)
_AGAIN = re.compile(r"\W*(?:or|for example|e\.g|is it|are they)\b", re.I)
# "To find how much she pays," gives the reason for a question, and asks nothing.
_PURPOSE = re.compile(r"^\W*(?:in order )?to \w[^,]*,|\bso(?: that)? (?:I|we) can\b[^?]*", re.I)
_AND = re.compile(r"\b(?:and|as well as|along with)\b", re.I)
# "your city, payment method, order size?"
_LIST = re.compile(r"\w, (?:[\w'’-]+ ){0,2}[\w'’-]+, (?!or\b)(?:[\w'’-]+ ){0,3}[\w'’-]+\?")


def gist(question: str) -> str:
    """What is left of a question without its case, spacing, punctuation and emphasis."""
    return " ".join(_TOKENS.findall(question.replace("**", "").casefold())).strip("-* ")


def is_question(text: str) -> bool:
    """Whether it asks for something. Advice or an answer does not, even with "Does that help?"."""
    return bool(_asking(text))


def ends_in_offer(text: str) -> bool:
    """Whether all that it asks, after saying something else, is "Would you like me to ...?"."""
    asking = _asking(text)
    offers = all(_OFFER.match(sentence) and " or " not in sentence for sentence in asking)
    return bool(asking) and offers and not text.strip().startswith(asking[0])


def opens_as_question(text: str) -> bool:
    """Whether its last sentence, which is unfinished, may be on the way to one."""
    last = _SENTENCE.split(text.strip())[-1]
    return bool(re.match(rf"\W*(?:[^,]*, )?(?:{_WH}|{_VERB} {_SUBJECT})\b", last, re.I))


def says_it_answers(text: str) -> bool:
    """Whether the text gives an answer or says that it can, and asks nothing after that."""
    found = list(_ANSWERS.finditer(text))
    return bool(found) and "?" not in text[found[-1].start() :].partition("\n")[0] + _last(text)


def lists_several(question: str, facts: Sequence[str]) -> bool:
    """Whether it plainly asks for two things: in two questions, or by naming two facts."""
    asking = [_PURPOSE.sub("", sentence) for sentence in _asking(question)]
    # "I need to know how big it is. How big is it?" asks one thing twice.
    marked = [sentence for sentence in asking if _QUESTION_MARK.search(sentence)]
    if _clauses(marked) > 1 or any(_clauses([s]) > 1 or "as well as" in s for s in asking):
        return True
    uses = Counter(word for fact in facts for word in topics_of(fact))
    own = [{word for word in topics_of(fact) if uses[word] == 1} for fact in facts]
    for sentence in asking:
        parts = sentence.split(",") if _LIST.search(sentence) else _AND.split(sentence)
        named = [{i for i, words in enumerate(own) if words & topics_of(part)} for part in parts]
        whole = any(
            all(topics_of(part) & topics_of(f) for part in parts) and _AND.search(f) for f in facts
        )
        if not whole and any(a - b and b - a for a, b in pairwise(named)):
            return True
    return False


def breadth(question: str) -> tuple[int, int]:
    """Orders questions that get the same fact: fewest things named first, then fewest words."""
    joins = re.findall(r"(?i)\b(?:and|also|as well|plus)\b|[;?？]", question.rstrip("?？ "))
    return len(joins) + 2 * len(_LIST.findall(question)), len(question.split())


def _clauses(sentences: Sequence[str]) -> int:
    """How many things they ask. "Is it over a metre?" adds none to "How big is it?"."""
    count = -sum(bool(_AGAIN.match(sentence)) for sentence in sentences[1:])
    for sentence in sentences:
        if first := _FIRST_CLAUSE.search(sentence):
            count += 1 + len(_SECOND_CLAUSE.findall(sentence, first.end()))
    return count


def _last(text: str) -> str:
    return text.rstrip(" *\n")[-1:]


def _asking(text: str) -> list[str]:
    sentences = [s.strip() for s in _SENTENCE.split(_CODE_OR_LINK.sub("code", text)) if s.strip()]
    return [
        sentence
        for place, sentence in enumerate(sentences)
        if not (place and _COURTESY.search(sentence))
        and any(rule.search(sentence) for rule in (_QUESTION_MARK, _OPENS_QUESTION, _REQUEST))
    ]
