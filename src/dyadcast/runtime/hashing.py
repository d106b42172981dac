"""Short hashes for cache keys and file names."""

import hashlib


def compute_short_hash(content: str | bytes, length: int = 16) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `content`.

    Text is encoded as UTF-8. Stored results are named by these hashes, so they must not change.
    """
    encoded = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(encoded).hexdigest()[:length]
