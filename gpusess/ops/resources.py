"""The objects that handles stand for."""

from __future__ import annotations

import abc
import weakref
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.locks import fork_safe_lock
from gpusess.primitives import Array, Dtype, Shape, Value


class Resource:
    """Something that lasts as long as its session, such as a variable or a table.

    A compiled program may hold on to it. So an `@op` must not look at contents that can change,
    except through `effects`; a `@host_op` may.
    """


class Composite(abc.ABC):
    """Something that holds Values and lasts for one run, such as a TensorList or a TensorArray.

    One that is made and used within a trace leaves nothing behind in the program. One that outlives
    its trace is copied through `map` on every run, and ops on it then run one at a time, with
    constants for Values. An op that changes one in place must first ask for every `.array` that it
    needs, because that may interrupt the op and start it again.
    """

    # To Shape, Rank and Size, it is a scalar.
    shape: tuple[int, ...] = ()
    ndim = 0
    size = 1

    @abc.abstractmethod
    def map(self, convert: Callable[[Any], Any]) -> Self:
        """A copy in which each Value and Composite that this holds is `convert`ed."""

    def item_shape(self) -> Shape | None:
        """That of one of its tensors, as a guess at those that a loop will `peek` at."""
        return None

    def peek(self, index: int) -> Array | None:
        """What reading an item would give, without any effect; or None if that is not plain."""
        return None

    def zeros_like(self) -> Composite:
        """What ZerosLike gives for a variant."""
        raise InvalidArgumentError.of(f"a {type(self).__name__} has no zero")

    def __add__(self, other: Any) -> Composite:
        """What AddN gives for two variants."""
        raise InvalidArgumentError.of(f"a {type(self).__name__} cannot be added to")


class Dependent(Protocol):
    def forget_programs(self) -> None: ...


class Variable(Resource):
    """A reference or resource variable. Ops reach it through `effects`.

    Its array, which may be on any device, is replaced and never written to. Programs take a
    variable for a constant, and so can pack it, until it proves to change: then it is volatile.
    """

    _REPACKS_BEFORE_VOLATILE = 2

    def __init__(self, name: str, dtype: Dtype) -> None:
        self.name = name
        self.dtype = dtype
        self.array: Any = None
        self.is_volatile = False
        self.as_constant: Value | None = None
        self.dependents: weakref.WeakSet[Dependent] = weakref.WeakSet()
        self._repacks = 0

    def assign(self, array: Any) -> None:
        """Take over an array, or None to be uninitialized. The caller holds the manager's lock."""
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
        self.array = array
        if self.as_constant is not None:
            self.as_constant = None
            self._repacks += 1
            self.is_volatile |= self._repacks >= self._REPACKS_BEFORE_VOLATILE
            for dependent in list(self.dependents):
                dependent.forget_programs()
            self.dependents.clear()


class ResourceManager:
    """A session's resources, by container and name."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()  # Held while anything changes a resource.
        self.containers: dict[str, dict[str, Resource]] = {}

    def find_or_create[R: Resource](
        self, container: str, name: str, kind: type[R], make: Callable[[], R]
    ) -> R:
        with self.lock:
            held = self.containers.setdefault(container or "localhost", {})
            if name not in held:
                held[name] = make()
            found = held[name]
        if not isinstance(found, kind):
            raise InvalidArgumentError.of(
                f"the resource {name!r} is a {type(found).__name__}, not a {kind.__name__}"
            )
        return found
