"""Cut a text of any language into sentences, and compare English texts by their words."""

import re

import sentencex  # type: ignore[import-untyped]

# Abbreviations that stand before a number, and that the library's English list lacks.
_BEFORE_A_NUMBER = (" approx.", " appx.", " ca.", " est.", " incl.", " excl.", " max.")

_STOP_WORDS = """a an the is are was were be been am do does did has have had will would can could
    should of in on at to for from by with and or that this these those there it its he she they his
    her their i you we me my your our s t what how if then so as please"""
_QUESTION_AND_ANSWER = "which when where who many much yes no not true false"

# Which number `premise` removes rests on these, and so do the hashes of its stored tasks.
_OFF_TOPIC = frozenset([*_STOP_WORDS.split(), *_QUESTION_AND_ANSWER.split()])
# Words, numbers and operators: "3 + 4?" and "3 * 4?" are different questions.
_TOKENS = re.compile(r"\d+(?:\.\d+)?|\w+|[-+*/^<>=%×÷−]")


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each sentence starts and ends, without the space around it.

    No sentence starts with a small letter: half a fact is worse than two facts in one.
    """
    spans: list[tuple[int, int]] = []
    end = 0
    for sentence in filter(None, map(str.strip, sentencex.segment(_language(text), text))):
        before = " " + text[max(0, end - 8) : end].lower()
        start = text.index(sentence, end)
        end = start + len(sentence)
        is_amount = before.endswith(_BEFORE_A_NUMBER) and not sentence[0].isalpha()
        # The library takes this title for milliseconds.
        is_name = text.endswith("Ms.", 0, spans[-1][1]) if spans else False
        if spans and (sentence[0].islower() or is_amount or is_name):
            start, _ = spans.pop()
        spans.append((start, end))
    return spans


def _language(text: str) -> str:
    """A text with only English letters is read as English, since a short one is easily mistaken."""
    if text.isascii() or all(letter.isascii() for letter in text if letter.isalpha()):
        return "en"
    # Its model takes a moment to load, which English tasks should not pay.
    import py3langid

    return str(py3langid.classify(text)[0])


def topic_stems(words: set[str]) -> set[str]:
    """The words that say what a text is about, without their endings."""
    return {re.sub(r"(?<=[a-z]{3})(?:ing|ed|es|e|s)$", "", word) for word in words - _OFF_TOPIC}


def topics_of(text: str) -> set[str]:
    return topic_stems(set(re.findall(r"[^\W_]+", text.casefold())))


def gist(question: str) -> str:
    """What is left of a question without its case, spacing, punctuation and emphasis."""
    return " ".join(_TOKENS.findall(question.replace("**", "").casefold())).strip("-* ")
