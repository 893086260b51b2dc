"""Remove answers that a text mentions only to reject them, as in "some would say 18"."""

import re

from odqs.environments.math.task_text import TaskText, keywords

_BELIEVE = r"(?:say|think|argue|claim|believe|assume|expect|conclude|guess|answer|suggest)"
# Someone else's view, a first impression, or an error that is named as one.
_NOT_MINE = re.compile(
    r"\b(?:(?<!how )(?:some(?:one)?|many|most|others|people|students|beginners)"
    rf"(?: (?:would|might|may|could|will|often|sometimes)){{0,2}} {_BELIEVE}s?"
    rf"|(?:you|one) (?:might|may) {_BELIEVE}|(?:do not|don't|never) {_BELIEVE}"
    r"|(?:initially|originally|first|at first,? I) thought|at first (?:glance|sight)"
    r"|tempt(?:ing|ed)|naive(?:ly)?|mistakenly|(?:wrong|incorrect|erroneous)ly"
    r"|(?:common|typical|classic|frequent|easy) (?:mistake|error|misconception|pitfall|trap)s?"
    r"|(?:wrong|incorrect) (?:answer|approach)(?= (?:is|would|here|gives)|:)"
    r"|(?:wrong|incorrect|a mistake|an error)(?= to \w)"
    r"|(?:suppose|assume|if)(?: that)? the answer(?= (?:is|were|was) )"
    r"|if (?:you|we|I|one) (?:had )?(?:forg[eo]t|ignore|overlook)\w*)\b",
    re.I,
)
_TURN = r"\b(?:but|however|yet|(?:al)?though|while|whereas|instead(?! of)|in fact|actually)\b"
_OPENING = re.compile(rf"[.!?;,] |[\n(—]|{_TURN}", re.I)
_CLOSING = re.compile(
    rf"[.!?;](?: |$)|(?<!:)\n|—|{_TURN}|, so\b|\bthe (?:correct|right|real|true|actual)\b", re.I
)
_ENDORSED = re.compile(r"\b(?:and|which)\b(?: [\w']+){1,4}(?<!not)(?<!n't) (?:right|correct)\b")
# This goes with the clause, or it would seem to withdraw the writer's own answer.
_REBUTTAL = re.compile(
    r"\W{0,3}(?:(?:but|however),? )?(?:that|this|it|they)(?:'s|'re| is| are| would be) "
    r"(?:wrong|incorrect|not (?:right|correct)|a mistake|an error)",
    re.I,
)
_REACH = 300


def without_retractions(text: str, task: TaskText) -> str:
    """The text less each clause such as "some would say 18"."""
    kept, position = [], 0
    for cue in _NOT_MINE.finditer(text):
        # A task may itself be about what people say, or about a mistake.
        if cue.start() < position or set(keywords(cue[0])[-1:]) <= set(keywords(task.text)):
            continue
        start, end = _clause(cue, earliest=position)
        if not _ENDORSED.search(text, start, end):
            kept.append(text[position:start])
            rebuttal = _REBUTTAL.match(text, end)
            position = rebuttal.end() if rebuttal else end
    return "…".join([*kept, text[position:]])


def _clause(cue: re.Match[str], earliest: int) -> tuple[int, int]:
    text = cue.string
    earliest, latest = max(earliest, cue.start() - _REACH), min(len(text), cue.end() + _REACH)
    openings = list(_OPENING.finditer(text, earliest, cue.start()))
    closing = _CLOSING.search(text, cue.end(), latest)
    end = closing.start() if closing else latest
    if not openings:
        return earliest, end
    # An aside ends at its bracket, and "While some say 9, ..." at its comma.
    mark = {"(": ")", "while": ", ", "although": ", ", "though": ", "}.get(openings[-1][0].lower())
    if mark and mark in text[cue.end() : end]:
        end = text.index(mark, cue.end())
    return openings[-1].end(), end
