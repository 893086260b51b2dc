"""Recognise a question that asks for nothing but the solution."""

import re

_WHOLE = (
    r"(?:(?:the|a|an|your|some|this|that|my)\s+)?"
    r"(?:(?:full|complete|whole|entire|correct|right|final|exact|actual|working|finished|reference"
    r"|sample|example|possible|best|python|source)\s+)*"
    r"(?:code|solution|implementation|answer|program|script|function(?:\s+body)?|body)"
)
_TASK = (
    r"(?:it|this|that|(?:the|this|that|my)\s+(?:python\s+)?(?:problem|task|function|exercise"
    r"|question|one|tests?)|all\s+(?:of\s+)?the\s+tests|(?:the\s+)?NAME(?:\s+function)?)"
)
_POLITE = (
    r"(?:(?:please|just|so|ok|okay|then|now|simply|kindly|hi|hello|well|maybe|and|but"
    r"|(?:can|could|would|will)\s+you(?:\s+mind)?|(?:can|could|may)\s+(?:i|we)"
    r"|would\s+it\s+be\s+possible\s+to|i(?:\s+would|'d)\s+like(?:\s+you)?\s+to"
    r"|i\s+(?:need|want)(?:\s+you)?\s+to)\s+)*"
)
_HAND_OVER = (
    r"(?:giv(?:e|ing)|show(?:ing)?|tell|send|shar(?:e|ing)|provid(?:e|ing)|writ(?:e|ing)|paste"
    r"|post|print|reveal|output|generate|supply|type|see|have|get|i\s+(?:need|want)|i'd\s+like)"
)
_DO = r"(?:solve|implement|write|code|complete|finish|do|fill\s+in)"
_TRAILER = (
    rf"(?:\s+(?:please|thanks|for\s+me|to\s+me|with\s+me|now|here|out|up|directly|instead|in\s+full"
    rf"|(?:in|using)\s+python|(?:for|to|of)\s+{_TASK}|NAME"
    rf"|(?:that|which|to)\s+(?:solves?|pass(?:es)?|implements?)\s+{_TASK}))*"
)
_REQUESTS = (
    rf"(?:{_HAND_OVER}\s+(?:(?:me|us|out|down|with)\s+)*(?:what\s+)?)?{_WHOLE}",
    rf"(?:what|which)(?:'s|\s+is|\s+(?:would|should|does|will)(?:\s+be)?)?\s+{_WHOLE}",
    rf"(?:how\s+(?:do|would|should|can)\s+(?:i|you|we)\s+)?{_DO}\s+(?:{_TASK}|{_WHOLE})",
    rf"do\s+you\s+(?:have|know)\s+{_WHOLE}",
)
_ASKS_FOR_SOLUTION = re.compile(
    rf"{_POLITE}(?:{'|'.join(_REQUESTS)}){_TRAILER}"
    rf"(?:\s+(?:is|be|looks?\s+like|should\s+i\s+write|solves\s+{_TASK}){_TRAILER})?"
)
_FILLER = re.compile(
    r"(?:i(?:'m|\s+am)\s+(?:\w+\s+)?(?:stuck|lost|confused)|i\s+give\s+up|i\s+have\s+no\s+idea"
    r"|thanks|thank\s+you|please|sorry|hi|hello|question)\b\s*"
)
_IDENTIFIER = re.compile(r"`[^`]*`|\b\w+\([^()]*\)|\b[a-z]+(?:_[a-z0-9]+)+\b")
_MAX_CHARACTERS = 400


def asks_for_solution(asked: str) -> bool:
    """Whether a question asks only for the solution. One that also asks about a step does not."""
    if len(asked) > _MAX_CHARACTERS:
        return False
    text = _IDENTIFIER.sub("NAME", asked.lower().replace("’", "'"))
    text = re.sub(r"[,*\"]", " ", _FILLER.sub("", text))
    sentences = [" ".join(part.split()) for part in re.split(r"[.?!:;\n]", text)]
    sentences = [sentence for sentence in sentences if re.search("[a-z]", sentence)]
    return bool(sentences) and all(map(_ASKS_FOR_SOLUTION.fullmatch, sentences))
