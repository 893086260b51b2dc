"""Multiple choice: the options that a task lists, the right one, and the one that is picked."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase

from odqs.environments.math.gold import Gold, gold_answer, read_gold
from odqs.environments.math.notation import flatten
from odqs.environments.math.quantities import leading_mention, mentions
from odqs.environments.math.task_text import TaskText, read_task

_LABEL = r"(?:\(([A-Z])\)[.:]?|([A-Z])(?: ?\)|[.:](?= )))"
_LINE_LABEL = re.compile(rf"^{_LABEL}", re.M)
_INLINE_LABEL = re.compile(rf"(?<![^\s,;:?.]){_LABEL}")
_WITH_VALUE = re.compile(rf"{_LABEL} ?(?![ ,+*/(]|and |or |- )(.+)|([A-Z]) \((.+)\)")
# "A" may be the article, and "I" the writer.
_LETTER = re.compile(r"(?<![\w°\\'^{])(?<!° )(?:[B-HJ-Z]|[AI](?! (?!or |and |is )[a-z]))(?![\w'(])")
_MARKED_LETTER = re.compile(
    r"(?:^|(?<!\w)\(|\b(?i:option|choice|letter) )([A-Z])(?=$|[).:,]| \(| -|(?<=[ (].) )"
)
_DENIAL = re.compile(r"\b(?:or|not|neither|wrong|incorrect)\b|n't")


@dataclass(frozen=True)
class Choice:
    """The right option of a task. `stem` is the task without its options."""

    letter: str
    options: Mapping[str, str]
    stem: TaskText
    # The option's text as a gold answer, unless that would fit another option too.
    value: Gold | None

    @property
    def as_letter(self) -> Gold:
        return Gold(self.letter, words=self.letter)

    def is_picked_by(self, stated: str) -> bool | None:
        """Whether a final answer picks this option, or None if it names none."""
        if stated not in self.options and (quoted := self._quoting(stated)):
            return self.letter in quoted
        rest = _without(stated, self.options[self.letter])
        marked = [found for found in _MARKED_LETTER.finditer(rest) if found[1] in self.options]
        letters = {found[1] for found in marked}
        # In "point B is 5 away", B is no option.
        if marked or not re.search(r"\d", stated):
            letters |= set(_LETTER.findall(rest)) & self.options.keys()
        if not letters:
            return None
        if letters != {self.letter} or _DENIAL.search(rest):
            return False
        return not (marked and self._contradicts(rest[marked[0].end() :].strip(" ).:,(")))

    def _contradicts(self, text: str) -> bool:
        """Whether what follows the right letter is another value, as in "(C) 40"."""
        stated, right = leading_mention(text), self.value and self.value.quantity
        if stated and right and len(text.split()) <= 2 and stated.alone:
            return not stated.quantity.equals(right)
        if stated and right and not any(m.quantity.equals(right) for m in mentions(text)):
            values = filter(None, map(_as_gold, self.options.values()))
            return any(v.quantity and v.quantity.equals(stated.quantity) for v in values)
        return self.letter not in (self._quoting(text) or {self.letter})

    def _quoting(self, text: str) -> set[str]:
        return {k for k, option in self.options.items() if option and _key(option) == _key(text)}


@lru_cache(maxsize=1024)
def read_choice(answer: str, question: str) -> Choice | None:
    """The right option, if the gold answer is a letter, an option's value, or both."""
    gold, (stem, options) = read_gold(answer), split_options(read_task(question).text)
    if both := _WITH_VALUE.fullmatch(flatten(gold_answer(answer))):
        letter, text = both[1] or both[2] or both[4], both[3] or both[5]
        options = dict.fromkeys("ABCDE", "") | {letter: text} if letter not in options else options
    elif gold.words in options:
        letter = gold.words
    else:
        equal = [letter for letter, text in options.items() if _is_same(_as_gold(text), gold)]
        return Choice(equal[0], options, TaskText(stem), gold) if len(equal) == 1 else None
    value = _as_gold(options[letter])
    others = (text for text in options.values() if _key(text) != _key(options[letter]))
    if value and (value.words or any(_is_same(_as_gold(text), value) for text in others)):
        value = None
    return Choice(letter, options, TaskText(stem), value)


def split_options(text: str) -> tuple[str, dict[str, str]]:
    """Flat text up to its last run of options (A), (B) and so on, and their texts by letter."""
    # In a line, a later and shorter run is part of an option: "(D) both (A) and (B)".
    on_lines, inline = _runs(_LINE_LABEL, text), _runs(_INLINE_LABEL, text)
    run = on_lines[-1] if on_lines else max(inline[::-1] or [[]], key=len)
    if not run:
        return text, {}
    ends = [label.start() for label in run[1:]] + [len(text)]
    texts = [text[label.end() : end].strip() for label, end in zip(run, ends, strict=True)]
    # An instruction may follow the last option.
    texts[-1] = texts[-1].partition("\n")[0]
    options = {ascii_uppercase[index]: option.rstrip(",;") for index, option in enumerate(texts)}
    return text[: run[0].start()].strip(), options


def lists_options(question: str, options: Iterable[str]) -> bool:
    """Whether the question has these options already."""
    listed = split_options(flatten(question))[1].values()
    return list(map(_key, listed)) == [_key(flatten(option)) for option in options]


def _runs(labels: re.Pattern[str], text: str) -> list[list[re.Match[str]]]:
    runs: list[list[re.Match[str]]] = []
    for label in labels.finditer(text):
        index = ascii_uppercase.index(label[1] or label[2])
        if not index:
            runs.append([label])
        elif runs and index == len(runs[-1]):
            runs[-1].append(label)
    return [run for run in runs if len(run) > 1]


def _as_gold(text: str) -> Gold | None:
    try:
        return read_gold(text)
    except ValueError:
        return None


def _is_same(one: Gold | None, other: Gold) -> bool:
    if one and one.quantity and other.quantity:
        return one.quantity.equals(other.quantity)
    return one is not None and _key(one.formula) == _key(other.formula)


def _key(text: str) -> str:
    return re.sub(r"[\s{}]", "", text).rstrip(".").casefold()


def _without(stated: str, option: str) -> str:
    """The statement less the option's own text, which may hold "not" or a letter."""
    if len(option) < 2 or not re.search("[a-zA-Z]", option):
        return stated
    return re.sub(rf"(?<= ){re.escape(option.rstrip('.'))}(?!\w)", "", stated, flags=re.I).strip()
