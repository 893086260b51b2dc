"""Decide whether a number that equals the answer states it, or only repeats a task's number."""

import re

from odqs.environments.math.conclusion import reads_as_result
from odqs.environments.math.quantities import Mention, leading_mention
from odqs.environments.math.task_text import TaskText, content_words, keywords, stem

_NAMED_RESULT = re.compile(
    r"(?:⟦ ?|#### ?|\b(?:answer|result|solution|quotient|product|sum|difference)\b"
    r"(?: (?:is|be|would|will|should|must|also|just|simply|equal|to|of)){0,4} ?[:=]? ?"
    r"|\b(?:(?:you|we|I|to)(?:'ll|'d| will| should| would)? (?:get|obtain|reach)"
    r"|(?:it|that|this|which|\d+) (?:equals|gives)|gives (?:you|us)|yields?|leaves|leaving"
    r"|(?:comes|works)(?: out)? (?:to|at)|results? in|arrive at|(?:find|see)(?: that)? it is"
    r"|(?:ahead|behind|differs?|leads?) by|end up with|left with) |\d ?(?:→|->|=>) ?)$",
    re.I,
)
_NAMED_AFTERWARDS = re.compile(r"(?: \w+)? (?:is )?(?:the|your) (?:\w+ )?(?:answer|result)\b", re.I)
_OPERATOR = r"(?:[+*/^]| -|\d-|\bx|\\times|\\cdot|\\div|\b(?:by|plus|minus|times|split|among))"
# "49 seats / 7 rows = " or "49 divided by 7 is ", but not "rows = ".
_CALCULATED = re.compile(
    rf"(?:\}} ?|{_OPERATOR}[^=\d]{{0,3}}\d(?:[^=,;:]|,\d)*+)= ?(?:<<)?$"
    rf"|{_OPERATOR} ?[\d.,]+%?(?: \w+)? (?:is|makes|equals|is equal to) $"
)
_SETTING_UP = re.compile(r"\b(?:let|set|where|with|use|using|here|given|substitute|plug)\b", re.I)
_WORKED_ON = re.compile(r"\b(?:by|add|adding|subtract|subtracting|times|plus|minus|from) $", re.I)
_JOINED = re.compile(
    r"(?: [a-z]+)? ?(?:(?P<plus>\+|plus)|[*x]|\\times|\\cdot|times|multiplied by|\w+s of) ?"
)
_VARIABLE = re.compile(r"(?<![\w'+*/-])(?<![-+*/] )([a-zA-Z]) ?(?:=|is) ?$")
_CLAUSE_BREAK = re.compile(r"[,;:](?!\d)|\b(?:and|but|so|while|then)\b")
_ABOUT_METHOD = re.compile(
    r"(?: (?:more|main|simple|key|separate|different|given|possible))?[ -]"
    r"(step|way|thing|number|quantit|value|operation|approach|method|hint|idea|fact|equation"
    r"|question|calculation|piece|part|side|variable|decimal)",
    re.I,
)


def is_figure_of_speech(number: Mention, task: TaskText) -> bool:
    """Whether it counts nothing in the task, as in "no one", "the two numbers" or "3 steps"."""
    if number.pronoun:
        return True
    method = _ABOUT_METHOD.match(number.after)
    if method and number.quantity.value <= 5 and method[1].lower() not in task.wanted.lower():
        return not is_named_result(number)
    if not number.spelled or number.quantity.value not in (1, 2):
        return False
    if re.search(r"\b(?:the|these|those) $", number.before, re.I):
        return True
    is_bare = number.text.strip(" .!?") == number.written
    if number.quantity.value == 2 or is_named_result(number) or is_bare:
        return False
    unit = keywords(number.unit)
    if unit in (["left"], [_counted(task)]):
        return False
    is_stressed = reads_as_result(number) or re.search(r"(?:only|just) $", number.before, re.I)
    return not (is_stressed and set(unit) <= set(keywords(task.text)))


def is_named_result(number: Mention) -> bool:
    return bool(
        _NAMED_RESULT.search(number.before)
        or _CALCULATED.search(number.before)
        or _NAMED_AFTERWARDS.match(number.after)
    )


def is_stated_as_result(number: Mention, givens: list[Mention], task: TaskText, asked: str) -> bool:
    """Whether a number that the task also gives, at `givens`, is stated as the result."""
    if any(_quotes(number, given) for given in givens):
        return False
    if _works_backwards(number, task):
        return True
    if number.operand:
        return False
    if is_named_result(number):
        return True
    if _WORKED_ON.search(number.before):
        return False
    if content_words(number.text) <= set(keywords(number.written)) and "=" not in number.text:
        # "It's 6." says nothing of what it counts, so the question that it answers must.
        topic = set(keywords(asked))
        distinctive = topic - ({_counted(task)} - {w for g in givens for w in keywords(g.unit)})
        is_about_given = any(distinctive & _clause_words(given) for given in givens)
        return not is_about_given or _echoes_question(topic, givens, task)
    if variable := _VARIABLE.search(number.before):
        named = [match[1] for given in givens if (match := _VARIABLE.search(given.before))]
        return variable[1] not in named and not _SETTING_UP.search(number.before)
    unit = keywords(number.unit)
    if unit and unit != [_counted(task)] and any(unit == keywords(given.unit) for given in givens):
        return False
    words, wanted = _clause_words(number), set(keywords(task.wanted))
    wanted -= set(keywords(number.written))
    if not givens:
        return unit == [_counted(task)] and len(words & wanted) > len(words - wanted)
    if unit == [_counted(task)] and all(keywords(g.unit) not in ([], unit) for g in givens):
        return bool(words & wanted) and len(words - wanted) < 3
    return _echoes_question(words - set(keywords(number.written)), givens, task)


def _echoes_question(words: set[str], givens: list[Mention], task: TaskText) -> bool:
    """Whether the words are nearer the final question than any clause that gives the number."""
    wanted = set(keywords(task.wanted))
    return all(
        len(words & (wanted - given)) > len(words & (given - wanted))
        for given in map(_clause_words, givens)
    )


def _works_backwards(number: Mention, task: TaskText) -> bool:
    """Whether a sum rebuilds a given from the answer: "6 x 6" where the task gives 36 and 6."""
    joined = _JOINED.match(number.after)
    other = leading_mention(number.after[joined.end() :]) if joined else None
    if not (joined and other and other.quantity == number.quantity):
        return False
    value = number.quantity.value
    return (value + value if joined["plus"] else value * value) in task.values - {value}


def _quotes(number: Mention, given: Mention) -> bool:
    """Whether the same few words or terms lead up to both."""
    lead, given_lead = (re.sub(r"\s", "", mention.before).lower() for mention in (number, given))
    if lead.endswith("="):
        return given_lead.endswith(lead[-4:]) and len(lead) >= 4
    same_lead = len(lead) >= 12 and given_lead.endswith(lead[-12:])
    return number.text == given.text or (same_lead and number.unit == given.unit)


def _counted(task: TaskText) -> str:
    """The noun that the task counts: "cones" in "How many cones does each team get?"."""
    counted = re.search(r"how many (?:more |fewer |total )?(\w+)", task.wanted, re.I)
    return stem(counted[1].lower()) if counted else ""


def _clause_words(number: Mention) -> set[str]:
    # A number that follows a colon or a comma belongs with the words before it.
    lead = number.text[max(0, number.start - 100) : number.start]
    before = _CLAUSE_BREAK.split(lead if keywords(number.unit) else lead.rstrip(",: "))[-1]
    after = _CLAUSE_BREAK.split(number.text[number.end : number.end + 100])[0]
    return set(keywords(f"{before} {after}"))
