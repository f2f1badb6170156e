"""Names for compiled code in a disk cache, which change whenever the code could."""

import hashlib
from pathlib import Path
from types import FunctionType


def _source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


# Taken at import, so that it describes the code that this process runs.
_SOURCE_DIGEST = _source_digest()


def _spelled(value: object) -> str:
    """As repr, but with a function's name in place of its address."""
    if isinstance(value, FunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    return f"({', '.join(map(_spelled, value))})" if isinstance(value, tuple) else repr(value)


def fingerprint(*key: object) -> str:
    """Of this package's sources and the key, whose reprs or names must spell it out."""
    return hashlib.sha256(_spelled((_SOURCE_DIGEST, key)).encode()).hexdigest()[:20]
