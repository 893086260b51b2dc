"""Saves labels as they come, so that a job which is stopped keeps what it has finished."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from odqs.core.log import log
from odqs.curiosity.labels import Labels
from odqs.curiosity.store import Labeller, remove_labels, write_labels
from odqs.curiosity.taxonomy import Label
from odqs.storage.folder import Folder

# A kill loses the labels of this long at most.
SAVE_SECONDS = 10.0


@dataclass
class LabelRecorder:
    """Adds new labels to `labels` and the folder. `spent` gives the judge's cost in this job."""

    folder: Folder
    labeller: Labeller
    labels: Labels
    spent: Callable[[], float]
    check_lease: Callable[[], None]
    _unsaved: dict[int, Label] = field(default_factory=dict)
    _claimed: set[int] = field(default_factory=set)
    _saved_at: float = field(default_factory=time.monotonic)
    _swept: bool = False

    def claim(self, key: int) -> bool:
        """Claim a question for judging. False if it has a label or is already claimed."""
        if key in self._claimed or self.labels.get(key):
            return False
        self._claimed.add(key)
        return True

    def add(self, key: int, label: Label) -> None:
        self._unsaved[key] = label
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()
            log.info("%d question(s) have labels", len(self.labels))

    def save(self) -> None:
        # A judge that has labelled nothing must not replace one that has.
        if not (self._unsaved or self.labels):
            return
        self.check_lease()
        labeller = self.labeller.model_copy(update={"usd": self.labeller.usd + self.spent()})
        write_labels(self.folder, labeller, self._unsaved)
        self.labels.add([self._unsaved])
        self._claimed -= self._unsaved.keys()
        self._unsaved, self._saved_at = {}, time.monotonic()
        if not self._swept:
            remove_labels(self.folder, but=labeller)
            self._swept = True
