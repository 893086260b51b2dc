"""A run's folder, on a local disk or behind any fsspec URL."""

from odqs.core.errors import InputError

# The layout of episodes/, failures/, progress.json and summary.json.
# Each format only adds columns and keys, so an earlier file is read with their defaults.
FORMAT_VERSION = 3


def require_known_format(place: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{place} is in format {version}. Upgrade ODQS to open it.")
