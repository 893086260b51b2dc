"""Small text files that a user names."""

from pathlib import Path

from odqs.core.errors import InputError


def read_text(path: Path, *, max_bytes: float = float("inf"), advice: str = "") -> str:
    """The file's text, or an `InputError`. `advice` is for a file that cannot be opened."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: over {max_bytes:,} bytes, which is too large.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice}".strip()) from None
