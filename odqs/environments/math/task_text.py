"""What a task gives and what it asks for, as numbers and words."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

from odqs.core.words import STOP_WORDS
from odqs.environments.math.notation import flatten, sentences
from odqs.environments.math.number_words import SCALES
from odqs.environments.math.quantities import Mention, Quantity, mentions

_IN_ANY_TASK = """being him them many much now number amount value dollar dollars money find compute
    calculate determine evaluate"""
_FILLER_WORDS = STOP_WORDS.union(_IN_ANY_TASK.split())
_SYNONYMS = {"remain": "left", "remainder": "left", "every": "each", "per": "each"}
_SYNONYMS |= {"altogether": "total", "combin": "total", "overall": "total", "all": "total"}
_SYNONYMS |= {"apiec": "each", "receiv": "get"}
_SYNONYMS |= {"pric": "cost", "paid": "pay", "spent": "spend", "mad": "mak", "got": "get"}
# What is said around a bare answer, and tells nothing of what it counts.
_CHATTER = """yes no ok okay well just only exactly simply about think say d ll guess believe maybe
    probably actually also too again course happens turns comes out hint right correct"""
# A loss of 6 is 6 to a task that asks for the loss, and -6 to one that asks for the change.
_DOWNWARD_BEFORE = re.compile(r"\b(?:loss|decrease|drop|deficit|debt) of $", re.I)
_DOWNWARD_AFTER = re.compile(r"(?: \w+)? (?:below (?:sea level|ground|freezing)|under par)", re.I)

# Numbers that a task gives without writing them.
_IMPLIED = {
    r"half|halve|twice|double|pair|couple": (2,),
    r"triple|thrice|third": (3,),
    r"quarter|fourth|quadruple": (4,),
    r"dozen": (12,),
    r"week": (7,),
    r"year|annual": (12, 52, 365),
    r"hour|minute": (60,),
    r"percent|%|cents": (100,),
    r"inch": (12,),
}
ASKING = re.compile(
    r"\b(?:how|what|which|who|where|find|compute|calculate|determine|evaluate|solve|simplify)\b",
    re.I,
)


@dataclass(frozen=True)
class TaskText:
    """A task's flat text (see `notation`), with its given numbers and its question."""

    text: str

    @cached_property
    def givens(self) -> list[Mention]:
        return [given for sentence in sentences(self.text) for given in mentions(sentence)]

    @cached_property
    def values(self) -> frozenset[Fraction]:
        return frozenset(given.quantity.value for given in self.givens)

    @cached_property
    def final_question(self) -> str:
        """The sentence that says what to find."""
        parts = sentences(self.text) or [""]
        asking = [part for part in parts if part.endswith("?")]
        return (asking or [part for part in parts if ASKING.search(part)] or parts)[-1]

    @cached_property
    def wanted(self) -> str:
        """The final question, less any condition that leads into it."""
        return split_lead_in(self.final_question)[1]

    def reads_as(self, number: Mention, answer: Quantity) -> bool:
        """Whether `number` is `answer`. To a task that counts in millions, 18 million is 18."""
        if number.quantity.equals(answer):
            return True
        if number.quantity.value == -answer.value:
            if "below" in number.written:
                return "below" in self.final_question
            is_down = _DOWNWARD_BEFORE.search(number.before) or _DOWNWARD_AFTER.match(number.after)
            return answer.value < 0 and bool(is_down)
        in_scale = number.scale and re.search(rf"\b(?:many|in) {number.scale}", self.final_question)
        return bool(in_scale) and number.quantity.value == answer.value * SCALES[number.scale]

    def is_coefficient(self, number: Mention) -> bool:
        """Whether a variable of the task is joined to the number: 9L, of a rod of length L."""
        if not (joined := re.match(r"([b-zB-HJ-Z])\b", number.after)):
            return False
        variable = rf"(?<![\w/'.°\\])(?<![\d°] )(?<!\bin )(?<!many ){joined[1]}(?![\w/']|\.\w)"
        is_unit = any(given.unit == joined[1].lower() for given in self.givens)
        return not is_unit and bool(re.search(variable, self.text))

    def implies(self, quantity: Quantity) -> bool:
        return any(
            quantity.value in values and re.search(words, self.text, re.I)
            for words, values in _IMPLIED.items()
        )


@lru_cache(maxsize=1024)
def read_task(question: str) -> TaskText:
    return TaskText(flatten(question))


def split_lead_in(sentence: str) -> tuple[str, str]:
    """Split a question from its condition: "If it rains, how far does he walk?" before "how"."""
    starts = [asking.start() for asking in ASKING.finditer(sentence)]
    clauses = [start for start in starts if start == 0 or sentence[start - 2] in ",:;"]
    start = (clauses or starts or [0])[0]
    return sentence[:start], sentence[start:]


def keywords(text: str) -> list[str]:
    """The words that carry meaning, in order, without their endings."""
    words = re.findall(r"[a-z]+|\d+", text.lower())
    return [stem(word) for word in words if word not in _FILLER_WORDS]


def content_words(text: str) -> set[str]:
    return set(keywords(text)) - set(keywords(_CHATTER))


def stem(word: str) -> str:
    root = re.sub(r"(?<=\w\w\w)(?:ing|e?d|e?s|e)$", "", re.sub("ies$", "y", word))
    return _SYNONYMS.get(root, root)
