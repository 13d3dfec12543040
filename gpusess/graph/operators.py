"""Python's operators on tensors and variables. `==` is identity, as in TensorFlow's graph mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from gpusess.tensor_shape import TensorShape

if TYPE_CHECKING:
    from gpusess.graph.operation import Tensor


def _operator(function: str, name: str, reflected: bool = False) -> Callable[..., Tensor]:
    """A method that calls a function of `builders.math`, which has to import this module."""

    def method(*operands: Any) -> Tensor:
        from gpusess.graph.builders import math

        result: Tensor = getattr(math, function)(*operands[:: -1 if reflected else 1], name=name)
        return result

    return method


def _both_ways(function: str, name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _operator(function, name), _operator(function, name, reflected=True)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # Makes `array * tensor` call our operators.

    __add__, __radd__ = _both_ways("add", "add")
    __sub__, __rsub__ = _both_ways("subtract", "sub")
    __mul__, __rmul__ = _both_ways("multiply", "mul")
    __truediv__, __rtruediv__ = _both_ways("truediv", "truediv")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv", "floordiv")
    __mod__, __rmod__ = _both_ways("floormod", "mod")
    __pow__, __rpow__ = _both_ways("pow", "pow")
    __matmul__, __rmatmul__ = _both_ways("matmul", "matmul")
    __and__, __rand__ = _both_ways("logical_and", "and")
    __or__, __ror__ = _both_ways("logical_or", "or")
    __xor__, __rxor__ = _both_ways("logical_xor", "xor")
    __lt__ = _operator("less", "Less")
    __le__ = _operator("less_equal", "LessEqual")
    __gt__ = _operator("greater", "Greater")
    __ge__ = _operator("greater_equal", "GreaterEqual")
    __neg__ = _operator("negative", "Neg")
    __abs__ = _operator("abs", "Abs")
    __invert__ = _operator("logical_not", "LogicalNot")

    @property
    def shape(self) -> TensorShape:
        raise NotImplementedError

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    def get_shape(self) -> TensorShape:
        return self.shape

    def __getitem__(self, key: Any) -> Tensor:
        from gpusess.graph.builders.slicing import subscript

        return subscript(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        length = self.shape[0] if self.shape.rank else None
        if length is None:
            raise TypeError(f"Cannot iterate over {self!r}: its length is not known")
        return (self[index] for index in range(length))
