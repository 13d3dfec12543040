"""File operations whose failures are TensorFlow's errors, and writes that are all or nothing."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpusess import errors

type PathLike = str | bytes | os.PathLike[str]

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.EISDIR: errors.FailedPreconditionError,
    errno.ENOTDIR: errors.FailedPreconditionError,
    errno.EEXIST: errors.AlreadyExistsError,
}


@contextlib.contextmanager
def errors_naming(path: PathLike) -> Iterator[None]:
    """Turn an OSError into the matching OpError, with the path in its message."""
    try:
        yield
    except errors.OpError:
        raise
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.UnknownError)
        raise kind.of(f"{os.fsdecode(path)!r}: {error.strerror or error}") from None


def temporary_name(path: str) -> str:
    return f"{path}.tempstate{secrets.token_hex(8)}"


@contextlib.contextmanager
def temporary_beside(path: str) -> Iterator[str]:
    """A free name from which a file can be renamed to `path`. What is left there is removed."""
    temporary = Path(temporary_name(path))
    with errors_naming(path):
        temporary.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield str(temporary)
        finally:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def durable_file(path: str) -> Iterator[BinaryIO]:
    """A new file that is on the disk when the block ends, so that renaming it is safe."""
    with open(path, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    with temporary_beside(path) as temporary:
        with durable_file(temporary) as file:
            yield file
        os.replace(temporary, path)
