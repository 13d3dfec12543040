"""TensorFlow's exceptions, as in `tf.errors`."""

from __future__ import annotations

from typing import Any, ClassVar, Self

(
    OK,
    CANCELLED,
    UNKNOWN,
    INVALID_ARGUMENT,
    DEADLINE_EXCEEDED,
    NOT_FOUND,
    ALREADY_EXISTS,
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    FAILED_PRECONDITION,
    ABORTED,
    OUT_OF_RANGE,
    UNIMPLEMENTED,
    INTERNAL,
    UNAVAILABLE,
    DATA_LOSS,
    UNAUTHENTICATED,
) = range(17)


_CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


def printable(text: str) -> str:
    """Text from a model, without the characters that would steer a terminal."""
    return text.translate(_CONTROL_CHARACTERS)


class OpError(Exception):
    """A failure to load or run a graph. `op` and `node_def` are None if no node is to blame."""

    error_code: ClassVar[int] = UNKNOWN

    def __init__(self, node_def: Any, op: Any, message: str) -> None:
        super().__init__(message)
        self.node_def = node_def
        self.op = op
        self.message = message

    @classmethod
    def of(cls, message: str) -> Self:
        """An error without a node. If an op raises it, the runtime fills the node in."""
        return cls(None, None, message)

    def __str__(self) -> str:
        return printable(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.node_def, None, self.message)


class CancelledError(OpError):
    """The session was closed or reset during the run."""

    error_code = CANCELLED


class UnknownError(OpError):
    """A failure of no known kind."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """A feed, an op's input or an attribute is not valid."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The run took longer than its time-out."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, a checkpoint entry, a device or an op type does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """Something that was to be created exists already."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """A file may not be read or written."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory or disk space ran out, or a stated limit was passed."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """A variable or a table was used before it was initialized."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """The run was given up because of a concurrent action."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """An op went past the end of its input or counter."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """gpusess does not support an op, or one of its dtypes or attribute values."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant was broken."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A device cannot be used."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """A file is truncated, damaged or of the wrong kind."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing."""

    error_code = UNAUTHENTICATED


class InaccessibleTensorError(ValueError):
    """A tensor that was built inside a `cond` or a `while_loop` was used outside it."""
