"""Types of question: the two taxonomies, and a run's labels, which are stored in labels/.

A type's meaning is what the judge is told. A label belongs to a task's text and a question's text,
which is all that the judge saw. It therefore follows its question through any play, merge or change
of id.
"""

import hashlib
import uuid
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from pydantic import Field

from odqs.core.errors import InputError
from odqs.core.records import Candidate, Episode
from odqs.recipe import PairRules
from odqs.recipe.keys import Judging, Models, Role
from odqs.recipe.resume import changes_to_data
from odqs.storage.folder import Folder
from odqs.storage.migrations import migrate_labeller
from odqs.storage.shards import Shards
from odqs.storage.store import Store, StoreSettings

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
_GROUP_OF = {name: group for group, types in GROUPS.items() for name in types}

# ODQS's own types, by how much the asker brings.
QUESTION_TYPES = {
    "unfocused": "a general plea for help, small talk, or an answer with no reasoning",
    "conceptual": "asks about a fact, term or method, and offers no attempt of its own",
    "hypothesis": "puts forward a definite guess or approach, and asks whether it is right",
    "grounded": "shows a step that the asker has worked out, and asks a pointed question about it",
}


class Label(NamedTuple):
    """A question's type in each taxonomy. Either may be `UNKNOWN`."""

    curiosity: str
    question_type: str

    @property
    def group(self) -> str:
        return _GROUP_OF.get(self.curiosity, UNKNOWN)


_LABELS = [Label(*pair) for pair in product([*CURIOSITY, UNKNOWN], [*QUESTION_TYPES, UNKNOWN])]
_CODES = {label: code for code, label in enumerate(_LABELS)}


def key_of(episode: Episode, candidate: Candidate) -> int:
    """The key of a question's label: a hash of 56 bits, which leaves a byte for the label."""
    text = f"{episode.task_hash}\0{candidate.question}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def got_reply(candidate: Candidate) -> bool:
    return any(reply.text for reply in candidate.replies)


def replied_to(episode: Episode) -> Iterator[Candidate]:
    return (c for turn in episode.turns for c in turn.candidates if got_reply(c))


class Labels:
    """A run's labels in memory, at eight bytes a question."""

    def __init__(self, stored: Iterable["StoredLabel"] = ()) -> None:
        self._packed = array("Q", (each.key << 8 | _CODES[each.label] for each in stored))
        if self._packed:
            np.frombuffer(self._packed, np.uint64).sort()

    def __len__(self) -> int:
        return len(self._packed)

    def get(self, key: int) -> Label | None:
        place = bisect_left(self._packed, key << 8)
        if place < len(self._packed) and self._packed[place] >> 8 == key:
            return _LABELS[self._packed[place] & 0xFF]
        return None

    def of(self, episode: Episode, candidate: Candidate) -> Label | None:
        if self._packed and got_reply(candidate):
            return self.get(key_of(episode, candidate))
        return None

    def why_unwanted(self, episode: Episode, chosen: Candidate, rules: PairRules) -> str | None:
        """The reason why `pairs.types` keeps this candidate from being trained on, if it does."""
        if not rules.types:
            return None
        if label := self.of(episode, chosen):
            return "other_type" if {*label, label.group}.isdisjoint(rules.types) else None
        return "unlabelled" if got_reply(chosen) else "other_type"


def check_types(rules: PairRules, *, labelled: bool) -> None:
    known = [*GROUPS, *CURIOSITY, *QUESTION_TYPES]
    if unknown := [name for name in rules.types if name not in known]:
        raise InputError(
            f'pairs.types: there is no type "{unknown[0]:.40}". Use {", ".join(known)}.'
        )
    if rules.types and not labelled:
        raise InputError(
            "pairs.types: the run's questions have no labels yet. Its episodes are safe: run "
            "`odqs label DIR`, or export with --set 'pairs.types=[]'."
        )


class LabelRecipe(Models):
    """The settings of a labelling."""

    judge: Role
    judging: Judging = Judging()
    seed: int = 0


class Labeller(StoreSettings):
    """The contents of labels/judge.json. Only the shards that bear its `id` count."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    recipe: LabelRecipe

    @property
    def shard_suffix(self) -> str:
        return f"-{self.id}.parquet"

    @property
    def model(self) -> str:
        return self.recipe.judge.model

    def changes(self, other: LabelRecipe) -> list[str]:
        """The changes in `other` that would make it a different judge."""
        changes = changes_to_data(self.recipe, other)
        return [change for change in changes if change.startswith(("judge.", "judging."))]


@dataclass(frozen=True)
class StoredLabel:
    key: int
    curiosity: str
    question_type: str

    @property
    def label(self) -> Label:
        """The label, in which a type that a later version has added becomes `UNKNOWN`."""
        return Label(
            self.curiosity if self.curiosity in CURIOSITY else UNKNOWN,
            self.question_type if self.question_type in QUESTION_TYPES else UNKNOWN,
        )


_SHARDS = Shards("labels", StoredLabel, lambda stored: str(stored.key))
LABELS = Store(
    "labels/judge.json", Labeller, _SHARDS, migrate_labeller, "run `odqs label --restart`"
)
read_labeller = LABELS.settings


def read_labels(folder: Folder, labeller: Labeller | None) -> Labels:
    return Labels(chain.from_iterable(LABELS.batches(folder, labeller)) if labeller else ())
