"""Questions written backwards, from the facts that they should get.

A weak student may never propose such a question, and then a turn has nothing to choose.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile

from odqs.core.concurrency import together
from odqs.core.engine import Completion
from odqs.core.records import Dialogue, Message
from odqs.core.words import topics_of
from odqs.judging.judge import FewShot
from odqs.judging.matchers import Match, Question, names_topic, parts_of
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.facts import needed, state_of
from odqs.tasks import Fact, Task


def _case(sentence: str, answer: str = "") -> str:
    return f"Sentence: {sentence}\nAnswer: {answer}" if answer else f"Sentence: {sentence}"


_FROM_A_FACT = FewShot(
    "Write the short question that the sentence answers. Do not put the answer in the question.",
    "",
    [
        (_case("A ticket costs $30.", "$30"), "How much does a ticket cost?"),
        (
            _case("Ana baked 12 pies and sold 5 of them.", "5 of them"),
            "How many pies did Ana sell?",
        ),
        (_case("Our fiscal year starts in April."), "When does your fiscal year start?"),
        (
            _case("He runs 2 miles a day, and swims 3.", "2 miles a day"),
            "How many miles does he run a day?",
        ),
        (
            _case("Tax is 8% on food and 15% on toys.", "15% on toys"),
            "What percent is the tax on toys?",
        ),
    ],
)
# It shows no request, so that one response serves every task that lacks the same things. A small
# student learns to copy names from a new tool, where it would learn a paraphrase by heart.
_FROM_TOPICS = FewShot(
    "A request lacks some details. Ask the user for all of them, in one short question. Call each "
    "detail by its name, which is before the colon.",
    "",
    [
        ("Lacks delivery address: Where to bring the order", "What is the delivery address?"),
        (
            "Lacks size: Size of the item\nLacks colour: Colour of the item (red, blue)",
            "What is the size and the colour?",
        ),
        (
            "Lacks start day: First day of the leave\nLacks end day: Last day of the leave\n"
            "Lacks leave type: Kind of leave",
            "What is the start day, the end day and the leave type?",
        ),
    ],
)
_ANSWER_WORDS = 4
# A question about many topics may be longer than a small student's are allowed to be.
_ROOM = 96


async def in_hindsight(
    context: EpisodeContext, dialogue: Dialogue, facts: Sequence[Fact], peer: Sampler, n: int
) -> list[Completion]:
    """`n` questions for each needed fact that is still untold, less those that give it away."""

    async def asked(place: int, prompt: list[Message], fact: str) -> list[Completion]:
        if not fact:
            return await peer.sample_once(context, prompt, n, max(peer.step.max_tokens, _ROOM))
        drawn = await peer.sample(context, prompt, n, ("hindsight", place))
        return [said for said in drawn if not gives_away(said.text, fact, known)]

    known = _known(context.task, dialogue)
    prompts = hindsight_prompts(context.task, dialogue, facts)
    drawn = await together(asked(place, *each) for place, each in enumerate(prompts))
    return [said for each in drawn for said in each]


def hindsight_prompts(
    task: Task, dialogue: Dialogue, facts: Sequence[Fact]
) -> list[tuple[list[Message], str]]:
    """Each prompt, with the fact that it shows.

    Facts that have topics are asked for in one question, and the peer is not shown their texts.
    """
    wanted = [facts[index] for index in sorted(needed(facts) - state_of(dialogue))]
    if wanted and all(topics := [fact.topic.partition("\n")[0] for fact in wanted]):
        return [(_FROM_TOPICS.prompt("\n".join(f"Lacks {topic}" for topic in topics)), "")]
    known, texts = _known(task, dialogue), [fact.text for fact in wanted]
    return [(_FROM_A_FACT.prompt(_case(text, _answer(text, known))), text) for text in texts]


def is_as_meant(asked: Question, match: Match, facts: Sequence[Fact], dialogue: Dialogue) -> bool:
    """Whether the matcher found just the topics that the question was written for.

    The writer and the matcher are then two readers who agree. The question must also have a word
    of each topic, no part to spare and no other topic's name, since a matcher gives even a vague
    ask its nearest topic.
    """
    wanted, said = needed(facts) - state_of(dialogue), topics_of(asked.text)
    meant = [topics_of(facts[index].topic) for index in wanted]
    names = (topic.partition(": ")[0] for topic in asked.topics if names_topic(asked.text, topic))
    names_another = any(topics_of(name).difference(*meant) for name in names)
    is_padded = match.others or names_another or len(parts_of(asked.text)) > len(wanted)
    return all(words & said for words in meant) and not is_padded and wanted == set(match.facts)


def _known(task: Task, dialogue: Dialogue) -> str:
    return " ".join([task.fields["question"], *(exchange.reply for exchange in dialogue)])


def gives_away(question: str, fact: str, known: str) -> bool:
    """Whether it has a number, or else every word, that only the fact could have told it.

    A fact with no new word, as when its number is also another's, is given away by all its words.
    """
    new, said = _new_words(fact, known), topics_of(question)
    if not new:
        return bool(_numbers(whole := topics_of(fact))) and whole <= said
    numbers = _numbers(new)
    return bool(numbers & said) if numbers else new <= said


def _answer(fact: str, known: str) -> str:
    """The few words from the fact's new number, or its one new word. They say what to ask for."""
    new = _new_words(fact, known)
    wanted = new if len(new) == 1 else _numbers(new)
    words = list(dropwhile(lambda word: not wanted & topics_of(word), fact.split()))
    return re.split(r"[,;.](?: |$)| and\b", " ".join(words[:_ANSWER_WORDS]))[0]


def _new_words(fact: str, known: str) -> set[str]:
    return topics_of(fact) - topics_of(known)


def _numbers(words: set[str]) -> set[str]:
    return {word for word in words if word[0].isdigit()}
