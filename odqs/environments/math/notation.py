r"""Reduce the many spellings of math in prose to one.

The other modules read only *flat* text: it has no Markdown, math delimiters, currency signs or
`\text`, its spaces are single, and a `\boxed{x}` is `⟦x⟧`. So their patterns need no unbounded
runs of space, which is what keeps them linear.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

_BRACE = re.compile(r"\\([a-zA-Z]++) ?\{|\\.|[{}]")
_BOXES = {"boxed", "fbox", "framebox"}
_STYLES = {"mbox", "textbf", "textit", "textrm", "text", "mathbf", "mathrm", "bold", "underline"}

_OTHER_BOXES = [
    re.compile(r"<\|begin_of_box\|>((?:(?!<\|).){0,1000}+)<\|end_of_box\|>", re.S),  # GLM's
    re.compile(r"\\boxed(?: |(?=[\d\\]))(?!\{)([^\s$]{1,40}(?=\$)|-?[\w.]{0,40}\w)"),
]
_FUNCTIONS = r"(?:arc)?(?:sin|cos|tan)h?|exp|ln"

_CHARACTERS = str.maketrans(
    dict.fromkeys("−–‒‐‑﹣", "-")
    | dict.fromkeys("€£¥₹`⟦⟧\u200b\ufeff\ufe0f\u20e3", "")
    | {"’": "'", "×": r" \times ", "·": r" \cdot ", "÷": r" \div ", "π": r"\pi ", "⁄": "/"}
    | {"∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "。": ". "}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\", "\0"),  # A row break, set aside so that its second half starts no command.
        (r"~~[^~\n]{1,200}~~|(?m:^> )", ""),  # Markdown's struck-out text, and its quotation mark.
        (r"(?<=: )<(-?[\d.,]{1,40})>", r"\1"),  # The brackets of "Answer: <answer>", copied.
        (r"(?<=[^\s$])\$,\$?(?=[-\d\\(])", ", "),  # $1$,$100$ is no 1,100.
        (r"\\! ?|\\(?:left|right|displaystyle)(?![a-zA-Z])|\\[()\[\]$]|(?:\bUS)?\$", ""),
        (r"\\[,;: ]|\\q?quad\b|~|\\(?:begin|end)\{(?:align|equation|aligned)\*?\}", " "),
        (r"\{,\}", ","),
        (r"\\%", "%"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\approx|≈|& ?=", "="),
        (r"\^ ?(?:\\circ|\{\\circ\})|\\degree", "°"),
        (r"(?<=[\w)])\*\*(?=\d)", "^"),
        (r"(?<=\d) plus (?=\d)", " + "),
        (r"(?<=\d) minus (?=\d)", " - "),
        (r"(?<=\d) (?:times|multiplied by) (?=\d)", " * "),
        (r"(?<=\d) divided by (?=\d)", r" \\div "),
        (r"(?<=\d) squared\b", "^2"),
        (r"(?<=\d) cubed\b", "^3"),
        (r"(?<=\d) and a half\b", " 1/2"),
        (r"\*\*++|__|</answer>", ""),
        (r"(?<![^\s:])([*_])(?=\S)([^*_\n]{1,40})(?<=\S)\1(?!\w)", r"\2"),
        (r"<answer>", "Answer: "),
        (r"\b(?:np|numpy|math|sympy)\.log\(", "ln("),
        (r"\b(?:np|numpy|math|sympy)\.a(?=(?:sin|cos|tan)\()", "arc"),
        (rf"\b(?:np|numpy|math|sympy)\.(?=(?:{_FUNCTIONS}|sqrt)\(|pi\b|e\b)", ""),
        (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?=\()", r"\\\1"),
        (
            r"(?:√|(?<![\\a-z])sqrt) ?(?:\(((?:[^()]|\([^()]{1,40}\)){1,40})\)|(\w{1,20}))",
            r"\\sqrt{\1\2}",
        ),
        (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
        (r"\x00", r"\\\\"),
    ]
]
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_LINE_SPACE = re.compile(r"[^\S\n]+")
_LINE_BREAK = re.compile(r" ?\n[ \n]*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bMrs\.)(?<!\b[MD][rs]\.) |\n")
_LIST_MARKER = re.compile(
    r"(?:^|(?<=[.!?;,] )|(?:(?<=: )|(?<= and )|(?<= then ))(?=\(?\d\)))"
    r"(?:#+ )?\(?(\d\d?)[.):] (?=\S)",
    re.M,
)
_LOOSE_SIGN = re.compile(r"([=⟦:] ?)- (?=\d)")
_LOOSE_COLON = re.compile(r"(?<=\d) : (?=\d)")
# Joined to its number, so that it is not dropped as a unit is.
_HALF_OF_DAY = re.compile(r"(?<=\d) ?([ap])(?:\. ?m\b(?:\.(?! (?-i:[A-Z])))?|m\b)", re.I)
_BULLET = re.compile(r"^[-*•] (?=\S)", re.M)


class Group(NamedTuple):
    r"""A `\command{content}` that spans `text[start:end]`."""

    command: str
    start: int
    content_start: int
    end: int


def flatten(text: str) -> str:
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^{\g<0>}", text)
        text = _VULGAR_FRACTION.sub(r" \g<0>", text)
        text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    text = with_plain_boxes(text.replace("`", ""))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _LINE_BREAK.sub("\n", _LINE_SPACE.sub(" ", _unwrap(text)))
    text = _HALF_OF_DAY.sub(lambda half: f"{half[1].lower()}m", _LOOSE_COLON.sub(":", text))
    return _drop_list_markers(_LOOSE_SIGN.sub(r"\1-", text.strip()))


def with_plain_boxes(text: str) -> str:
    r"""Raw text with `\boxed{6}` for `\boxed 6`, and for a 6 between GLM's box tokens."""
    for pattern in _OTHER_BOXES:
        text = pattern.sub(r"\\boxed{\1}", text)
    return text


def boxes(text: str) -> list[Group]:
    """The closed boxes of raw text, each after those that it contains."""
    return [group for group in _groups(text) if group.command in _BOXES]


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence]


def _groups(text: str) -> Iterator[Group]:
    opened: list[re.Match[str]] = []
    for brace in _BRACE.finditer(text):
        if brace[1] or brace[0] == "{":
            opened.append(brace)
        elif brace[0] == "}" and opened:
            opening = opened.pop()
            yield Group(opening[1] or "", opening.start(), opening.end(), brace.end())


def _unwrap(text: str) -> str:
    edits = []
    for command, start, content_start, end in _groups(text):
        if command in _BOXES or command in _STYLES:
            left, right = "⟦⟧" if command in _BOXES else ("", "")
            edits += [(start, content_start, left), (end - 1, end, right)]
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


def _drop_list_markers(text: str) -> str:
    """Remove bullets and list numbers. Those count up from 1, so "18. That is all" keeps 18."""
    seen = {0}

    def drop(marker: re.Match[str]) -> str:
        number = int(marker[1])
        if number - 1 not in seen:
            return marker[0]
        seen.add(number)
        return ""

    return _LIST_MARKER.sub(drop, _BULLET.sub("", text))
