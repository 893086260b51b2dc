"""Saves labels as they come, so that a job which is stopped keeps what it has finished."""

import logging
import time
from collections.abc import Callable

from odqs.curiosity.labels import Labels
from odqs.curiosity.store import Labeller, remove_labels, write_labels
from odqs.curiosity.taxonomy import Label
from odqs.storage.folder import Folder

log = logging.getLogger("odqs")

# A kill loses the labels of this long at most.
SAVE_SECONDS = 10.0


class LabelRecorder:
    """`spent` tells what the judge has cost in this job."""

    def __init__(
        self,
        folder: Folder,
        labeller: Labeller,
        labels: Labels,
        spent: Callable[[], float],
        check_lease: Callable[[], None],
    ) -> None:
        self._folder, self._labeller, self._labels = folder, labeller, labels
        self._spent, self._check_lease = spent, check_lease
        self._unsaved: dict[int, Label] = {}
        self._claimed: set[int] = set()
        self._saved_at = time.monotonic()
        self._swept = False

    def claim(self, key: int) -> bool:
        """Whether a question is still to be judged. It is true once, however often it was asked."""
        if key in self._claimed or self._labels.get(key):
            return False
        self._claimed.add(key)
        return True

    def add(self, key: int, label: Label) -> None:
        self._unsaved[key] = label
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()
            log.info("%d question(s) have labels", len(self._labels))

    def save(self) -> None:
        # A judge that has labelled nothing must not replace one that has.
        if not (self._unsaved or self._labels):
            return
        self._check_lease()
        labeller = self._labeller.model_copy(update={"usd": self._labeller.usd + self._spent()})
        write_labels(self._folder, labeller, self._unsaved)
        self._labels.add([self._unsaved])
        self._claimed -= self._unsaved.keys()
        self._unsaved, self._saved_at = {}, time.monotonic()
        if not self._swept:
            remove_labels(self._folder, but=labeller)
            self._swept = True
