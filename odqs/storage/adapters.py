"""A LoRA adapter's files, from a folder, a URL or the Hub."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from odqs.core.errors import InputError
from odqs.storage.folder import Folder
from odqs.tasks import is_hub_id

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# What `odqs train` writes beside them: its settings, and the tasks that it trained on.
TRAINING_FILE = "training.json"


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter in memory. It is sent to the engines, so that nodes need no shared disk."""

    files: dict[str, bytes] = field(repr=False)

    @property
    def config(self) -> dict[str, Any]:
        return dict(json.loads(self.files[_CONFIG]))

    def unpack(self, into: str) -> str:
        for name, content in self.files.items():
            Path(into, name).write_bytes(content)
        return into


def read_adapter(location: str) -> Adapter:
    files = {}
    for name in (_CONFIG, _WEIGHTS):
        if (content := _folder(location).read(name)) is None:
            raise InputError(
                f"{location} holds no {name}. Name the folder that `odqs train --out` wrote, "
                "or another LoRA adapter in peft's format."
            )
        files[name] = content
    return Adapter(files)


def fingerprint(location: str) -> str:
    """A hash of an adapter's weights, which changes when it is trained again in the same place."""
    return hashlib.sha256(read_adapter(location).files[_WEIGHTS]).hexdigest()[:16]


def trained_on(location: str) -> set[str] | None:
    """The families of the tasks in its training data, or None if ODQS did not train it."""
    content = _folder(location).read(TRAINING_FILE)
    return None if content is None else set(json.loads(content)["tasks"])


def _folder(location: str) -> Folder:
    if not is_hub_id(location) or Path(location).exists():
        return Folder(location)
    # The Hub's client is slow to import, which only a recipe that needs it should pay.
    from huggingface_hub import snapshot_download

    try:
        return Folder(
            snapshot_download(location, allow_patterns=[_CONFIG, _WEIGHTS, TRAINING_FILE])
        )
    except Exception as error:  # the client's, or its HTTP library's
        raise InputError(
            f"{location}: no such folder, and no adapter on the Hub that you can read "
            f"({type(error).__name__})."
        ) from None
