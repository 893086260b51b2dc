"""Words that make a number only a part of the answer: "9 factorial", "half of 9"."""

import re

from odqs.environments.math.quantities import Mention
from odqs.environments.math.task_text import TaskText

_PARTS = "third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|hundredth|thousandth"
# Only where they open the answer: "3 is the square root of 9" may well answer with 9.
_BEFORE = re.compile(
    r"(?:^|[:⟦\n] ?|\banswer is )((?:the |a )?(?:twice|(?:half|quarter|square|cube|reciprocal"
    rf"|factorial|(?:square |cube )?root|{_PARTS}) of|half|root) )$",
    re.I,
)
_AFTER = re.compile(
    r" (?:factorial\b|(?:raised )?to the (?:power (?:of )?\w+|\w+ power\b"
    r"|\d+(?:st|nd|rd|th)?(?! ?\w))|(?:choose|mod|modulo|point|root) \d+"
    r"|(?:plus|minus|times|divided by) (?-i:[b-z])\b(?![-'.]\w))",
    re.I,
)
_SCALE = re.compile(rf" ((?:{_PARTS})s|halves|lakh|crore|trillion)s?\b", re.I)
# With a noun after it, as in "9 out of 10 pupils", the first number is a count.
_SHARE = re.compile(r" (?:out of|in) (\d{1,3})(?![.,:]?\d| ?\w)")


def phrase_around(number: Mention, task: TaskText) -> str:
    """The longer phrase that the number belongs to, or "" if it has its own value."""
    if before := _BEFORE.search(number.before[-40:]):
        return before[1] + number.written
    if after := _AFTER.match(number.after):
        return number.written + after[0]
    # A task may ask how many tenths, or for a score out of 10.
    if (scale := _SCALE.match(number.after)) and scale[1].lower() not in task.text.lower():
        return number.written + scale[0]
    if (share := _SHARE.match(number.after)) and int(share[1]) not in task.values:
        return number.written + share[0]
    return ""
