"""Which of a task's facts a question asks for: by the judge, by an encoder, or by a function.

A matcher chooses among the facts and among what the request already says. With only the facts and
"none" to choose from, a model refuses plain questions and accepts vague ones.
"""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from numbers import Integral
from operator import itemgetter
from string import ascii_uppercase
from typing import Any, Protocol, Self

from odqs.core.concurrency import together
from odqs.core.records import Message
from odqs.core.words import sentences, topics_of
from odqs.judging.encoder import Encoder
from odqs.judging.judge import USUALLY_RIGHT, FewShot, Judge


@dataclass(frozen=True)
class Question:
    """A question in its conversation, with the topics that it may be about.

    `topics` has one for each of `facts`, and then those of things that the user has no fact for.
    A request that `has_solution` is itself a question, which the student may hand back. Only the
    request came before a question that `is_first`.
    """

    text: str
    request: str
    conversation: str
    facts: tuple[str, ...]
    topics: tuple[str, ...]
    has_solution: bool = True
    is_first: bool = False


@dataclass(frozen=True)
class Match:
    """What a question asks for. `others` counts the things that are not among the facts.

    `probability` is the matcher's own, before any second check.
    """

    facts: tuple[int, ...] = ()
    others: int = 0
    is_solution: bool = False
    probability: float = 1.0

    @classmethod
    def of(cls, question: Question, places: Iterable[int], probability: float = 1.0) -> Self:
        """The match for the topics at these places. A place past the last topic is no topic."""
        asked = set(places)
        facts = tuple(sorted(place for place in asked if place < len(question.facts)))
        return cls(facts, len(asked) - len(facts), probability=probability)

    def agrees_with(self, second: Self) -> bool:
        """Needless asks beside a fact cost the question, so both readings or neither find some."""
        is_waste_in_doubt = self.facts and bool(self.others) != bool(second.others)
        return self.facts == second.facts and not is_waste_in_doubt


class Matcher(Protocol):
    async def match(self, question: Question) -> Match | None:
        """What the question asks for, or None if the matcher is not sure."""

    async def confirm(self, question: Question, match: Match) -> float:
        """The probability that the match is right, after a second check of another kind.

        It is 0 if the two disagree.
        """


def both_agree(probability: float) -> float:
    """The probability that a reading is right, given that a second one, usually right, agrees."""
    right = probability * USUALLY_RIGHT
    return right / (right + (1 - probability) * (1 - USUALLY_RIGHT))


def questions_in(message: str) -> list[str]:
    """The sentences that end in a question mark."""
    return [s for s in sentences(message) if s.rstrip("*_\"'”’)」 ").endswith(("?", "？", "؟"))]


def quoted(text: str) -> str:
    """A model's text inside a prompt, where it cannot pass for a part of the prompt."""
    return json.dumps(text, ensure_ascii=False)


# The judge

_REQUEST, _NONE = "request: Whether to go ahead, or how to help", "None of these"
_TOPICS_AT_ONCE = len(ascii_uppercase) - 2
_SURE = 0.5
# A reading that was made without the conversation counts from this probability.
STANDS_ALONE = 0.9
# A message that splits into more asks than this is left unread.
MOST_ASKS = 8


def _lettered(conversation: str, options: Sequence[str], ask: str) -> str:
    lettered = zip(ascii_uppercase, [*options, _NONE], strict=False)
    listed = "\n".join(f"{letter}. {option}" for letter, option in lettered)
    return f"{conversation}\n\n{listed}\n\nQuestion: {quoted(ask)}".lstrip()


def _listed(conversation: str, topics: Sequence[str], text: str) -> str:
    listed = "\n".join(f"- {topic}" for topic in topics)
    return f"{conversation}\n\nDetails:\n{listed}\n\nAssistant's message: {quoted(text)}"


_PIZZA = (
    "User: I'd like a large pizza.",
    (
        "size: Size of the pizza",
        "topping: What goes on the pizza",
        "address: Where to deliver the order",
        "quantity: Number of pizzas",
    ),
)
_LEAVE = (
    "User: Book some time off for me.",
    (
        "start day: First day of the leave",
        "end day: Last day of the leave",
        "leave type: Kind of leave",
    ),
)
_TRIP = (
    "User: We go to Lyon by train. What does the trip cost us?",
    ("A ticket is 30 euros.", "We are four adults.", "We leave on Friday."),
)
SPLIT = FewShot(
    "List the things that the message asks for, one a line, each as a short question of its own. "
    "Keep the message's words and language. Choices between options are one question.",
    "",
    [
        (
            quoted("Sure. Where should we bring it, and how many?"),
            "Where should we bring it?\nHow many?",
        ),
        (quoted("Is it small or large? Your size is on the label."), "Is it small or large?"),
        (
            quoted("Please give me the first and last day of your leave."),
            "What is the first day of your leave?\nWhat is the last day of your leave?",
        ),
        (quoted("I need one more number. How heavy is the box?"), "How heavy is the box?"),
    ],
)
# No example picks "None of these". After one that does, a small model refuses many plain questions.
CHOOSE = FewShot(
    "An assistant has asked the user a question. Say which of the listed details the question "
    "asks for. Reply with its letter.",
    "Letter:",
    [
        (_lettered(*_PIZZA, "Sure. Where should we bring it?"), "C"),
        (_lettered(*_LEAVE, "Until when will you be away?"), "B"),
    ],
)
COPY = FewShot(
    "Read an assistant's message, and copy the listed details that it asks the user for, one a "
    'line. Write "other" for anything that is not listed.',
    "",
    [
        (_listed(*_TRIP, "How much do you pay in all?"), "other"),
        (_listed(*_TRIP, "How large is your group?"), "We are four adults."),
        (_listed(*_PIZZA, "Sure. Where should we bring it, and how many?"), "address\nquantity"),
        (_listed(*_LEAVE, "Until when will you be away?"), "end day"),
    ],
)


class JudgeMatcher:
    """Splits a question into its asks, and has the judge pick a topic's letter for each.

    The second check shows the whole question, and has the judge copy the topics out. The first
    reading leans towards a fact, and the second towards none, so they seldom share an error.
    """

    def __init__(self, judge: Judge, guidance: str = "") -> None:
        self._judge = judge
        self._choose = replace(CHOOSE, instruction=f"{CHOOSE.instruction}\n\n{guidance}".strip())

    async def match(self, question: Question) -> Match | None:
        split = await self._judge.lines(SPLIT, quoted(question.text))
        if len(asks := split if len(split) > 1 else [question.text]) > MOST_ASKS:
            return None
        picks = await together(self._pick(question, ask) for ask in asks)
        sure = [pick for pick in picks if pick and pick[1] >= _SURE]
        if len(sure) < len(picks):
            return None
        places, probabilities = zip(*sure, strict=True)
        return Match.of(question, places, min(probabilities))

    @classmethod
    def prompt(cls, question: Question) -> list[Message]:
        """The prompt for one ask, as a dry run shows it."""
        return CHOOSE.prompt(cls._cases(question, question.text)[0][1])

    async def confirm(self, question: Question, match: Match) -> float:
        topics = question.topics
        if not (
            lines := await self._judge.lines(
                COPY, _listed(question.conversation, topics, question.text)
            )
        ):
            return 0.0
        places: dict[str, int] = {}
        for place, topic in enumerate(topics):
            first_line = topic.casefold().partition("\n")[0]
            places |= {first_line.partition(": ")[0]: place, first_line: place}
        names = (get_close_matches(line.casefold(), places, n=1, cutoff=0.7) for line in lines)
        copied = Match.of(question, (places[name[0]] for name in names if name))
        agrees = match.agrees_with(replace(copied, others=len(lines) - len(copied.facts)))
        return both_agree(match.probability) if agrees else 0.0

    async def _pick(self, question: Question, ask: str) -> tuple[int, float] | None:
        """The place of the topic that an ask is about, or one past the last, and its chance.

        An ask about named topics is first read with no conversation, and with the topics sorted,
        so that one reading serves every task with the same tool. After an earlier exchange an ask
        may refer back to that, unless it names its topic.
        """
        topics = question.topics
        stands_alone = question.is_first or any(names_topic(ask, topic) for topic in topics)
        if stands_alone and topics != question.facts and not question.has_solution:
            order = sorted(range(len(topics)), key=topics.__getitem__)
            alone = replace(question, conversation="", topics=tuple(topics[i] for i in order))
            if (pick := await self._likeliest(alone, ask)) and pick[1] >= STANDS_ALONE:
                return [*order, len(topics)][pick[0]], pick[1]
        return await self._likeliest(question, ask)

    async def _likeliest(self, question: Question, ask: str) -> tuple[int, float] | None:
        count, picks = len(question.topics), []
        for places, case in self._cases(question, ask):
            letters = ascii_uppercase[: len(places)]
            if not (weights := await self._judge.weigh(self._choose, case, letters)):
                return None
            chances = dict.fromkeys(places, 0.0)
            for letter, place in zip(letters, places, strict=True):
                chances[place] += weights[letter]
            picks.append(max(chances.items(), key=itemgetter(1)))
        return max(picks, key=lambda pick: (pick[0] < count, pick[1]))

    @staticmethod
    def _cases(question: Question, ask: str) -> list[tuple[list[int], str]]:
        """Lists of options that each fit the alphabet, with the place that each letter stands for.

        The request itself is an option too, for questions that are vague or only restate it. It is
        worded like the other options, since a small model favours one that stands out.
        """
        count, cases = len(question.topics), []
        is_by_sentence = question.topics == question.facts and question.has_solution
        own = sentences(question.request)[-1:] if is_by_sentence else [_REQUEST]
        for start in range(0, max(count, 1), _TOPICS_AT_ONCE):
            shown = question.topics[start : start + _TOPICS_AT_ONCE]
            places = [*range(start, start + len(shown)), *[count] * (len(own) + 1)]
            cases.append((places, _lettered(question.conversation, [*shown, *own], ask)))
        return cases


# An encoder

# Below this similarity to every topic, an ask is about something else.
_RELATED = 0.2
# A part of a sentence may be only a greeting or an example, so it has to be nearer.
_PART_RELATED = 0.3
# From this similarity to a sentence of the request, an ask may only restate that.
_RESTATES = 0.75
# What a topic gains if an ask has every word of its name.
_NAMED = 0.2


class EmbeddingMatcher:
    """Splits a question at its commas and each "and", and gives each part its nearest topic.

    The second check is by words. Each part must have a word that only one topic has. No topic may
    come twice, and those topics must be the ones that the encoder found.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    async def match(self, question: Question) -> Match | None:
        return await asyncio.to_thread(self._match, question)

    async def confirm(self, question: Question, match: Match) -> float:
        words = [topics_of(topic) for topic in question.topics]
        own = [each.difference(*words[:i], *words[i + 1 :]) for i, each in enumerate(words)]
        parts = parts_of(question.text)
        named = [{i for i, each in enumerate(own) if each & topics_of(part)} for part in parts]
        # A part that names nothing may still ask for a fact, unless it is a word such as "Sure".
        is_clear = all(places or " " not in part for part, places in zip(parts, named, strict=True))
        asked = set[int]().union(*named)
        is_padded = sum(map(len, named)) > len(asked)
        # That a question asks for what is already stated is a reading too, and needs as much proof.
        is_plain = all(_is_named(question, i, own[i]) for i in asked)
        if is_padded or not (asked and is_clear and is_plain):
            return 0.0
        agrees = match.agrees_with(Match.of(question, asked))
        return both_agree(match.probability) if agrees else 0.0

    def _match(self, question: Question) -> Match | None:
        if not all(map(self._encoder.can_read, (question.text, *question.topics))):
            return None
        similarity, topics = self._encoder.similarity, question.topics
        stated, places = list(filter(self._encoder.can_read, sentences(question.request))), set()
        for sentence in questions_in(question.text) or [question.text]:
            nearest = max((similarity(sentence, topic) for topic in topics), default=0.0)
            if any(similarity(sentence, said) > max(nearest, _RESTATES) for said in stated):
                places.add(len(topics))
                continue
            for part in (parts := parts_of(sentence)):
                named = (_NAMED if names_topic(part, topic) else 0.0 for topic in topics)
                scores = [similarity(part, t) + gain for t, gain in zip(topics, named, strict=True)]
                if max(scores, default=0.0) >= (_RELATED if len(parts) == 1 else _PART_RELATED):
                    places.add(scores.index(max(scores)))
        return Match.of(question, places or [len(topics)], USUALLY_RIGHT)


def names_topic(ask: str, topic: str) -> bool:
    """Whether the topic has a name, as in "name: description", and the ask has all its words."""
    name, has_name, _ = topic.partition(": ")
    return bool(has_name and (words := topics_of(name)) and words <= topics_of(ask))


def _is_named(question: Question, place: int, own: set[str]) -> bool:
    """Whether the question's words leave little doubt that it asks for this topic.

    One word of a description, as "trip" in "City the trip starts from", is too little. A fact with
    no name must hold all but one of the question's words, and that one must not be the request's.
    """
    said, topic = topics_of(question.text), question.topics[place]
    if ": " in topic:
        return names_topic(question.text, topic) or len(own & said) > 1
    others, goal = said - topics_of(topic), topics_of("".join(sentences(question.request)[-1:]))
    return len(others) <= 1 and not any(word.startswith(tuple(goal)) for word in others)


def parts_of(message: str) -> list[str]:
    """Its sentences, split at each comma and "and"."""
    parts = (part for said in sentences(message) for part in said.replace(" and ", ",").split(","))
    return list(filter(None, map(str.strip, parts)))


# The user's function


class FunctionMatcher:
    """Calls a user's `match(question, facts)`, and trusts it. Its fault fails the episode."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        self._function, self._path = function, path

    async def match(self, question: Question) -> Match:
        try:
            # On a thread, since a function that blocks would hold up every other episode.
            found = await asyncio.to_thread(self._function, question.text, list(question.facts))
            found = await found if inspect.isawaitable(found) else found
        except (Exception, SystemExit) as error:
            raise ValueError(f"{self._path} raised {type(error).__name__}: {error}") from error
        is_several = isinstance(found, list | tuple | set | frozenset)
        indices = list(found) if is_several else [] if found is None else [found]
        for index in indices:
            is_index = isinstance(index, Integral) and not isinstance(index, bool)
            if not (is_index and index in range(len(question.facts))):
                raise ValueError(
                    f"{self._path} returned {found!r:.60}. Return None, an index from 0 to "
                    f"{len(question.facts) - 1}, or a list of indices"
                )
        return Match.of(question, map(int, indices or [len(question.facts)]))

    async def confirm(self, question: Question, match: Match) -> float:
        return 1.0
