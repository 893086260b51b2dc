"""The student's one message: `<think>… <asking>…</asking><response>…</response> …</think>…`.

Runs and online RL both write it here, so SFT and GRPO teach one format. No reply adds a tag.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

from odqs.core.engine import Entropy
from odqs.core.markdown import split_reasoning
from odqs.core.records import Dialogue
from odqs.core.words import sentence_spans

THINK, END_THINK = "<think>", "</think>"
ASKING, END_ASKING = "<asking>", "</asking>"
RESPONSE, END_RESPONSE = "<response>", "</response>"

TAG = re.compile(r"</?(?:think|asking|response)>", re.IGNORECASE)
_DIALOGUE_TAG = re.compile(r"</?(?:asking|response)>", re.IGNORECASE)
_ASK = re.compile(r"<asking>((?:(?!<asking>).)*?)</asking>", re.S)
_ASIDE = re.compile(r"<(asking|response)>.*?(?:</\1>|\Z)", re.S)
# The mean of fewer tokens says how a heading or a bullet was worded, not that the model guessed.
_FEWEST_TOKENS = 3


def instruction(answer: str, asks: int = 0) -> str:
    """How to write the message. `answer` says how to write the answer."""
    may_ask = (
        " If something that you need is missing or unclear, do not guess. Ask me one short question"
        " in the middle of your reasoning, as <asking>your question</asking>. My reply will follow"
        f" between <response> and </response>; never write it yourself. Ask at most {asks} times."
    )
    reason = f"Reason step by step between <think> and </think>. After </think>, {answer}."
    return reason + may_ask if asks else reason


def written(dialogue: Dialogue) -> str:
    """The message up to the end of the last reply."""
    asks = (f"{e.lead_in or ASKING}{e.question}{END_ASKING}{response(e.reply)}" for e in dialogue)
    return f"{THINK}\n{''.join(asks)}"


def response(reply: str) -> str:
    return f"{RESPONSE}{escaped(reply)}{END_RESPONSE}\n"


def escaped(text: str) -> str:
    """The text with its own tags made plain text."""
    return TAG.sub(lambda tag: f"< {tag[0][1:]}", text)


def parts(attempt: str) -> tuple[str, str]:
    """The reasoning and the answer. The answer is empty if the reasoning is never closed."""
    reasoning, _, answer = attempt.replace(THINK, "").partition(END_THINK)
    return reasoning, answer.replace(END_THINK, "")


def conclusion(attempt: str) -> str:
    """The answer, or else the reasoning: small models often answer without closing it."""
    reasoning, answer = parts(attempt)
    return answer.strip() or reasoning


def stray_tag(attempt: str, task: str) -> str | None:
    """A tag of the dialogue in an attempt. A task about such tags may have them in its answer."""
    reasoning, answer = parts(attempt)
    foreign = (tag for tag in _DIALOGUE_TAG.findall(answer) if tag.strip("</>") + ">" not in task)
    return next(iter([*_DIALOGUE_TAG.findall(reasoning), *foreign]), None)


def questions_in(text: str) -> list[str]:
    return [question.strip() for question in _ASK.findall(text)]


def answer_in(text: str) -> str:
    """What is left without reasoning, questions and replies, any of which may hold a lucky word."""
    _, answer = split_reasoning(text)
    return _ASIDE.sub("", answer.rpartition(END_RESPONSE)[2]).strip()


def is_well_formed(text: str, replies: int) -> bool:
    """Whether it asks only while it thinks, and has no response but the `replies` that it got."""
    tags = TAG.findall(text)
    expected = [ASKING, END_ASKING, RESPONSE, END_RESPONSE] * replies + [END_THINK]
    # Some chat templates write the opening tag themselves.
    return tags in (expected, [THINK, *expected])


def step_starts(reasoning: str) -> list[int]:
    """Where the steps start, which are sentences and lines. An ask goes between two of them."""
    starts, offset = {0}, 0
    for line in reasoning.splitlines(keepends=True):
        for start, _ in sentence_spans(line):
            # A list's number, as in "2. Add them", is no step of its own.
            if not line[:start].strip(" .").isdigit():
                starts.add(offset + start)
        offset += len(line)
    return sorted(starts)


def most_doubtful(reasoning: str, entropies: Sequence[Entropy], *, latest: int) -> int:
    """Where the step of highest mean entropy starts, among those that start by `latest`."""
    begins = step_starts(reasoning)
    steps: dict[int, list[float]] = defaultdict(list)
    for at, nats in entropies:
        # A token's leading space still lies in the step before it.
        at += reasoning[at : at + 1] == " "
        steps[begins[bisect_right(begins, at) - 1]].append(nats)
    allowed = [at for at, step in steps.items() if at <= latest and len(step) >= _FEWEST_TOKENS]
    return max(allowed, key=lambda at: fmean(steps[at]), default=0)


async def end_before(reasoning: str, leaks: Callable[[str], Awaitable[bool]]) -> int:
    """The end of the longest run of whole steps, from the first, of which `leaks` is false."""
    if not await leaks(reasoning):
        return len(reasoning)
    ends = step_starts(reasoning)
    clean, leaking = 0, len(ends)
    # By halves, since each check may run the text's code in the sandbox.
    while leaking - clean > 1:
        middle = (clean + leaking) // 2
        if await leaks(reasoning[: ends[middle]]):
            leaking = middle
        else:
            clean = middle
    return ends[clean]
