"""What `odqs prepare` and `odqs label` have finished: shards of records, and a settings file.

Only the shards whose names end as the settings say count. Replacing that one file can therefore
replace all the records, and no crash leaves those of two settings mixed.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel

from odqs.core.errors import InputError
from odqs.storage.folder import Folder
from odqs.storage.migrations import FORMAT_VERSION, Stored, require_known_format
from odqs.storage.shards import Record, Shards


class StoreSettings(BaseModel):
    """What a store's records were made under. `usd` is what they have cost so far."""

    usd: float = 0.0

    @property
    def shard_suffix(self) -> str:
        return ".parquet"


Settings = TypeVar("Settings", bound=StoreSettings)


@dataclass(frozen=True)
class Store(Generic[Settings, Record]):
    """A store's layout in a folder. `start_over` tells the user how to do without damaged files."""

    settings_file: str
    settings_class: type[Settings]
    shards: Shards[Record]
    migrate: Callable[[Stored, int], Stored]
    start_over: str

    def settings(self, folder: Folder) -> Settings | None:
        if (content := folder.read(self.settings_file)) is None:
            return None
        try:
            stored = json.loads(content)
            require_known_format(folder, version := stored["format_version"])
            return self.settings_class.model_validate(self.migrate(stored, version))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder}/{self.settings_file} is damaged. Restore it, or {self.start_over}."
            ) from None

    def batches(self, folder: Folder, settings: Settings) -> Iterator[Iterator[Record]]:
        """The records of each shard."""
        for name in folder.names(self.shards.name, settings.shard_suffix):
            yield self.shards.of_shard(folder, name)

    def write(self, folder: Folder, settings: Settings, records: list[Record]) -> None:
        """Add a shard, and make `settings` the folder's. The caller holds the lease."""
        if records:
            self.shards.write(folder, records, settings.shard_suffix)
        stored = {"format_version": FORMAT_VERSION, **settings.model_dump(mode="json")}
        folder.write(self.settings_file, json.dumps(stored, indent=2).encode())

    def remove(self, folder: Folder, *, but: Settings | None = None) -> None:
        """Remove what a killed job left, and all records but those of these settings."""
        if but is None:
            folder.remove(self.settings_file)
        folder.sweep(self.shards.name)
        for name in folder.names(self.shards.name, ".parquet"):
            if not (but and name.endswith(but.shard_suffix)):
                folder.remove(name)
