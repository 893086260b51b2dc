"""Where a run is to be published, and on what terms. These checks need no network."""

import re
from dataclasses import dataclass

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from odqs.core.errors import InputError

NO_LICENSE = (
    "Name the dataset's licence with --license (publish.license in a recipe), such as mit or "
    "cc-by-4.0. It must suit the terms of the source data and of both models."
)


@dataclass(frozen=True)
class Target:
    repo_id: str
    license: str | None
    public: bool


def checked_target(repo_id: str, license: str | None, public: bool) -> Target:
    try:
        validate_repo_id(repo_id)
        named = "/" in repo_id
    except HFValidationError:
        named = False
    if not named:
        raise InputError(
            f'"{repo_id}" cannot name a repository. Use OWNER/NAME, as in me/good-questions.'
        )
    license = (license or "").strip().lower()
    if license and not re.fullmatch(r"[a-z0-9.+-]+", license):
        raise InputError(f'"{license}" is no licence id. Use one such as mit or cc-by-4.0.')
    return Target(repo_id, license or None, public)
