"""Keeps compiled kernels on disk. The cache can be deleted at any time.

Its files are run as code, so it is used only if nobody else can write to it. Whatever goes wrong
with it costs a compile and nothing else.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    return Path(os.environ.get("GPUSESS_CACHE_DIR") or platformdirs.user_cache_dir("gpusess"))


@functools.cache
def source_digest(package_file: str) -> str:
    """Identifies the code of a back end, given its `__file__`, for use in its keys."""
    sources = sorted(Path(package_file).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _is_private(folder: Path) -> bool:
    if not hasattr(os, "getuid"):  # Windows keeps the folders of a user's profile private.
        return True
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives. The key must name all that decides it."""
    name = hashlib.sha256(key.encode()).hexdigest()
    path = directory() / "kernels" / name

    def sealed(content: bytes) -> bytes:
        return hashlib.sha256(name.encode() + content).digest() + content

    with contextlib.suppress(OSError):
        stored = path.read_bytes() if _is_private(path.parent) else b""
        if stored == sealed(stored[_DIGEST_SIZE:]):
            return stored[_DIGEST_SIZE:]
    content = build()
    unfinished = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent):
            try:
                unfinished.write_bytes(sealed(content))
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
    return content
