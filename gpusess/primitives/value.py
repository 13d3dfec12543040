"""Values, and the primitives that make them.

A Value is a node in a graph of primitives, with a concrete shape and dtype. Values are immutable
and interned: the same primitive on the same inputs is the same object. That removes common
subexpressions, and lets programs for different batch sizes share whatever they derive from weights.

A value that depends on no parameter is a constant. Small ones are computed at once. Large ones
wait until they are needed, so that the steps between a weight and its packed form hold no memory.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpusess.primitives.layout import Shape

type Array = NDArray[Any]
type Dtype = np.dtype[Any]
type Operand = Value | bool | int | float | complex | bytes | np.generic | Array

SMALL = 256  # Elements, up to which a constant is computed at once and known by its content.


class NeedsConcrete(Exception):
    """An op asked for the contents of a value that only a run can give.

    The runtime catches this, and comes back with the contents.
    """

    def __init__(self, value: Value) -> None:
        super().__init__(f"the contents of {value} are not known while tracing")
        self.value = value


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that devices know. Calling it makes a Value; `params` must be hashable.

    infer:     `(*values, **params) -> (shape, dtype)`, the shape rule.
    evaluate:  `(xp, *arrays, **params) -> array`, for `xp` NumPy or CuPy. It never raises on
               account of the data, and never writes to its inputs.
    expand:    `(*values, **params) -> Value`, instead of `evaluate`: the same in simpler
               primitives. A device that has a tuned kernel takes the primitive whole.
    host_only: `evaluate` works with NumPy alone.
    """

    name: str
    infer: Callable[..., tuple[Shape, Dtype]]
    evaluate: Callable[..., Any] | None = None
    expand: Callable[..., Value] | None = None
    is_elementwise: bool = False
    host_only: bool = False

    def __call__(self, *inputs: Value, **params: Any) -> Value:
        key = (self, inputs, *params.values())
        found = _interned.get(key)
        if found is not None:
            return found
        shape, dtype = self.infer(*inputs, **params)
        value = Value(self, inputs, params, shape, dtype)
        if value.size == 0:  # So no back end ever meets an empty result.
            return constant(np.empty(shape, dtype))
        if value.is_constant:
            if self.expand:
                return self.expand(*inputs, **params)
            if value.size <= SMALL and all(x.size <= SMALL for x in inputs):
                with np.errstate(all="ignore"):
                    return constant(value.apply(np, [x.array for x in inputs]))
        _interned[key] = value
        return value

    def __repr__(self) -> str:
        return self.name


class Value:
    """A tensor in a trace. Arithmetic and ordering operators work; `==` is identity."""

    __slots__ = (
        "__weakref__",
        "_array",
        "dtype",
        "inputs",
        "is_constant",
        "params",
        "primitive",
        "shape",
        "size",
    )
    __array_ufunc__ = None  # Makes `array * value` call our operators.

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Value, ...],
        params: dict[str, Any],
        shape: Shape,
        dtype: Dtype,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self.is_constant: bool = primitive is not PARAMETER and all(x.is_constant for x in inputs)
        self._array: Array | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def array(self) -> Array:
        """The contents, read-only.

        Asking for those of a value that is not constant is allowed, and makes the runtime compile
        one program for each content it meets. So ask only for what decides a shape.
        """
        if self._array is None:
            if not self.is_constant:
                raise NeedsConcrete(self)
            self._array = _read_only(compute(self))
        return self._array

    def apply(self, xp: Any, arrays: list[Any]) -> Any:
        """This value's array, given those of its inputs."""
        assert self.primitive.evaluate is not None
        return xp.asarray(self.primitive.evaluate(xp, *arrays, **self.params), self.dtype)

    def __repr__(self) -> str:
        return f"{self.primitive}:{self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value; use select(), check() or .array")

    def __neg__(self) -> Value:
        return operators["negative"](self)

    def __invert__(self) -> Value:
        return operators["invert"](self)

    def __add__(self, other: Operand) -> Value:
        return operators["add"](self, other)

    def __radd__(self, other: Operand) -> Value:
        return operators["add"](other, self)

    def __sub__(self, other: Operand) -> Value:
        return operators["subtract"](self, other)

    def __rsub__(self, other: Operand) -> Value:
        return operators["subtract"](other, self)

    def __mul__(self, other: Operand) -> Value:
        return operators["multiply"](self, other)

    def __rmul__(self, other: Operand) -> Value:
        return operators["multiply"](other, self)

    def __truediv__(self, other: Operand) -> Value:
        return operators["divide"](self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return operators["divide"](other, self)

    def __and__(self, other: Operand) -> Value:
        return operators["bitwise_and"](self, other)

    def __or__(self, other: Operand) -> Value:
        return operators["bitwise_or"](self, other)

    def __xor__(self, other: Operand) -> Value:
        return operators["bitwise_xor"](self, other)

    def __lt__(self, other: Operand) -> Value:
        return operators["less"](self, other)

    def __le__(self, other: Operand) -> Value:
        return operators["less_equal"](self, other)

    def __gt__(self, other: Operand) -> Value:
        return operators["less"](other, self)

    def __ge__(self, other: Operand) -> Value:
        return operators["less_equal"](other, self)


# Filled by the module that defines these functions, which has to import this one.
operators: dict[str, Callable[..., Value]] = {}

_interned: weakref.WeakValueDictionary[Any, Value] = weakref.WeakValueDictionary()


def _declared(*, shape: Shape, dtype: Dtype, **_: Any) -> tuple[Shape, Dtype]:
    return shape, dtype


PARAMETER = Primitive("parameter", _declared)
CONSTANT = Primitive("constant", _declared, lambda xp, *, load: load())


def parameter(shape: Shape, dtype: Dtype) -> Value:
    """An input of a program."""
    return Value(PARAMETER, (), {}, shape, dtype)


def constant(contents: Any, dtype: DTypeLike | None = None) -> Value:
    """A constant. A large array is not copied, so the caller must leave it alone."""
    array = np.asarray(contents, object if isinstance(contents, bytes) else dtype)
    key: Any = None
    if array.size <= SMALL:
        content = tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()
        key = (array.dtype, array.shape, content)
        found = _interned.get(key)
        if found is not None:
            return found
        array = array.copy()
    value = Value(CONSTANT, (), {}, array.shape, array.dtype)
    value._array = _read_only(array)
    if key is not None:
        _interned[key] = value
    return value


HELD = Primitive("held", CONSTANT.infer)


def held(array: Array) -> Value:
    """One run's array as a constant, for a list or the like to hold. Unlike `constant`, it neither
    copies nor interns the array, so it must not get into a trace."""
    value = Value(HELD, (), {}, array.shape, array.dtype)
    value._array = array
    return value


def deferred_constant(shape: Shape, dtype: Dtype, load: Callable[[], Array]) -> Value:
    """A constant that is read from its source each time that it is needed."""
    if math.prod(shape) <= SMALL:
        return constant(load())
    return Value(CONSTANT, (), {"load": load}, shape, dtype)


def _read_only(array: Array) -> Array:
    array = array.view()
    array.flags.writeable = False
    return array


def topological_order(
    roots: Iterable[Value], is_leaf: Callable[[Value], bool] = lambda value: False
) -> list[Value]:
    """The roots and all they depend on, inputs first, without looking behind a leaf."""
    order: list[Value] = []
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            order.append(value)
        elif value not in seen:
            seen.add(value)
            stack.append((value, True))
            if not is_leaf(value):
                stack.extend((x, False) for x in reversed(value.inputs) if x not in seen)
    return order


def depends_on(values: Iterable[Value], sources: Container[Value]) -> list[Value]:
    """Those of the sources that the values are, or are computed from."""
    reached = topological_order(values, lambda x: x.is_constant or x in sources)
    return [x for x in reached if x in sources]


def compute(value: Value) -> Array:
    """The contents of a constant, without keeping them or any step on the way."""
    order = topological_order([value], lambda x: x._array is not None)
    uses = Counter(x for step in order if step._array is None for x in step.inputs)
    arrays: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for step in order:
            if step._array is not None:
                arrays[step] = step._array
                continue
            arrays[step] = step.apply(np, [arrays[x] for x in step.inputs])
            for x in step.inputs:
                uses[x] -= 1
                if not uses[x]:
                    del arrays[x]
    return arrays[value]
