"""Seeds, and other choices that must come out the same in every process."""

import hashlib


def stable_hash(*parts: object) -> int:
    """31 bits, which every engine takes as a seed, and the same in every process."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
