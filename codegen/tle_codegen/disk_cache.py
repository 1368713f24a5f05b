"""Values kept in Triton's cache directory. A cache that is full, read-only or damaged only ever causes a miss."""

from __future__ import annotations

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from triton.runtime.cache import get_cache_manager

_DIGEST_SIZE = hashlib.sha256().digest_size
#: Triton raises ``RuntimeError`` if the directory's name is empty.
_FAILURES = (OSError, RuntimeError)


def _manager(key: str) -> Any:
    return get_cache_manager(hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest())


def load(key: str, file_name: str) -> Any:
    """The stored value, or ``None``."""
    try:
        path = _manager(key).get_file(file_name)
        content = Path(path).read_bytes() if path else b""
    except _FAILURES:
        return None
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == digest else None


def store(key: str, file_name: str, value: object) -> None:
    payload = pickle.dumps(value)
    with suppress(*_FAILURES):
        _manager(key).put(hashlib.sha256(payload).digest() + payload, file_name, binary=True)
