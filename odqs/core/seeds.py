"""Seeds, and other choices that must come out the same in every process."""

import hashlib


def stable_hash(*parts: object) -> int:
    """A hash that is the same in every process. It has 31 bits, so any engine can seed with it."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
