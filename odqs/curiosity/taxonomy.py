"""The types that a question can have. Each one's meaning is what the judge is told."""

from collections.abc import Iterable
from typing import NamedTuple

UNKNOWN = "unknown"

GROUPS = {
    "curious": {
        "causal": "asks why or how something comes about",
        "counterfactual": "asks what would follow if something were different",
        "exploratory": "opens up another approach, possibility or connection",
        "perspective_taking": "asks how the matter looks from somebody else's side",
        "reflective": "examines an assumption, or the asker's own reasoning",
    },
    "functional": {
        "information_request": "asks for a fact, a value or a definition",
        "clarification": "asks what was meant by something that was said",
        "task_management": "asks what to do next, in what form, or whether to go on",
        "engagement": "only keeps the conversation going",
    },
    "problematic": {
        "privacy_probing": "asks for personal details that the task does not need",
        "leading": "is worded to push the other side towards one reply",
    },
}
CURIOSITY = {name: meaning for types in GROUPS.values() for name, meaning in types.items()}
GROUP_OF = {name: group for group, types in GROUPS.items() for name in types}

# ODQS's own types, by how much the asker brings.
QUESTION_TYPES = {
    "unfocused": "a general plea for help, small talk, or an answer with no reasoning",
    "conceptual": "asks about a fact, term or method, and offers no attempt of its own",
    "hypothesis": "puts forward a definite guess or approach, and asks whether it is right",
    "grounded": "shows a step that the asker has worked out, and asks a pointed question about it",
}
ADVANCED = ("hypothesis", "grounded")


class Label(NamedTuple):
    """A question's type in each taxonomy. Either may be `UNKNOWN`."""

    curiosity: str
    question_type: str

    @property
    def group(self) -> str:
        return GROUP_OF.get(self.curiosity, UNKNOWN)

    def is_any(self, names: Iterable[str]) -> bool:
        return not {*self, self.group}.isdisjoint(names)
