"""The student's one message: `<think>… <asking>…</asking><response>…</response> …</think>…`.

Every tag before `</think>` is written here. No model's text adds one.
"""

import re

from odqs.core.records import Dialogue

THINK, END_THINK = "<think>", "</think>"
ASKING, END_ASKING = "<asking>", "</asking>"
RESPONSE, END_RESPONSE = "<response>", "</response>"

TAG = re.compile(r"</?(?:think|asking|response)>", re.IGNORECASE)
_DIALOGUE_TAG = re.compile(r"</?(?:asking|response)>", re.IGNORECASE)


def written(dialogue: Dialogue) -> str:
    """The message up to the end of the last reply."""
    asks = (
        f"{e.lead_in or ASKING}{e.question}{END_ASKING}{RESPONSE}{defused(e.reply)}{END_RESPONSE}\n"
        for e in dialogue
    )
    return f"{THINK}\n{''.join(asks)}"


def defused(text: str) -> str:
    return TAG.sub(lambda tag: f"< {tag[0][1:]}", text)


def parts(attempt: str) -> tuple[str, str]:
    """The reasoning and the answer. The answer is empty if the reasoning is never closed."""
    reasoning, _, answer = attempt.replace(THINK, "").partition(END_THINK)
    return reasoning, answer.replace(END_THINK, "")


def stray_tag(attempt: str, task: str) -> str | None:
    """A tag of the dialogue in an attempt. A task about such tags may have them in its answer."""
    reasoning, answer = parts(attempt)
    foreign = (tag for tag in _DIALOGUE_TAG.findall(answer) if tag.strip("</>") + ">" not in task)
    return next(iter([*_DIALOGUE_TAG.findall(reasoning), *foreign]), None)
