"""A small typed builder of LLVM IR text.

No optimisation pass runs on its output, so kernels are written in SSA form with explicit vectors.
Arithmetic on Regs emits instructions; a scalar or a Python number beside a vector is splatted.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusess.primitives import Dtype

type Number = Reg | int | float


class Type(NamedTuple):
    """`kind` is NumPy's (f, i, u, b) or p for a pointer. One lane is a scalar."""

    kind: str
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: Dtype) -> Type:
        return BOOL if dtype.kind == "b" else Type(dtype.kind, 8 * dtype.itemsize)

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def element(self) -> str:
        if self.kind == "f":
            return "float" if self.bits == 32 else "double"
        return "ptr" if self.kind == "p" else f"i{self.bits}"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        element = {"f": f"f{self.bits}", "p": "p0"}.get(self.kind, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"


BOOL, BYTE, INT32, INT64 = Type("b", 1), Type("u", 8), Type("i", 32), Type("i", 64)
FLOAT32, FLOAT64, POINTER = Type("f", 32), Type("f", 64), Type("p", 64)

# For float, signed and unsigned operands.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


def _operator(symbol: str) -> Callable[[Reg, Number], Reg]:
    return lambda x, y: x.builder.binary(symbol, x, y)


class Reg:
    """An SSA value or a constant. Integer `/` and `%` truncate."""

    __slots__ = ("builder", "text", "type")

    def __init__(self, builder: Builder, type: Type, text: str) -> None:
        self.builder, self.type, self.text = builder, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_operator, "+-*/%")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ["&", "|", "^", "<<", ">>"])
    __lt__, __le__, __gt__, __ge__ = map(_operator, ["<", "<=", ">", ">="])
    equals, differs = map(_operator, ["==", "!="])

    def __neg__(self) -> Reg:
        if self.type.kind == "f":
            return self.builder.emit(self.type, f"fneg {self}")
        return self.builder.binary("-", 0, self)

    def __invert__(self) -> Reg:
        return self ^ -1

    def to(self, target: Type) -> Reg:
        """Convert the value of each lane."""
        source, target = self.type, target.times(self.type.lanes)
        if source.kind == "f" and target.kind == "f":
            name = "fpext" if source.bits < target.bits else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source.bits < target.bits:
            name = "sext" if source.kind == "i" else "zext"
        else:
            name = "trunc"
        if source.element == target.element:
            return Reg(self.builder, target, self.text)
        return self.builder.emit(target, f"{name} {self} to {target}")

    def bits_as(self, target: Type) -> Reg:
        target = target.times(self.type.lanes)
        return self.builder.emit(target, f"bitcast {self} to {target}")

    def splat(self, lanes: int) -> Reg:
        if self.type.lanes == lanes:
            return self
        vector = self.type.times(lanes)
        first = self.builder.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"<{lanes} x i32> zeroinitializer"
        return self.builder.emit(vector, f"shufflevector {first}, {vector} poison, {zeros}")

    def lanes(self, start: int, count: int) -> Reg:
        part = self.type.times(count)
        if count == self.type.lanes:
            return self
        if count == 1:
            return self.builder.emit(part, f"extractelement {self}, i32 {start}")
        chosen = self.builder.sequence(INT32, range(start, start + count))
        return self.builder.emit(part, f"shufflevector {self}, {self.type} poison, {chosen}")

    def advanced(self, element: Type, count: Reg | int) -> Reg:
        """This pointer, `count` elements on. A vector of counts gives a vector of pointers."""
        count = self.builder.coerce(count, INT64)
        pointers = POINTER.times(count.type.lanes)
        return self.builder.emit(pointers, f"getelementptr {element.element}, {self}, {count}")


class Builder:
    """Builds a module, one function at a time."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._defined: set[str] = set()
        self._count = 0
        self._block = ""
        self._entry_line = 0

    def text(self) -> str:
        declared = [line for name, line in self._declarations.items() if name not in self._defined]
        return "\n".join(self._lines + declared)

    @contextlib.contextmanager
    def function(self, name: str, result: Type | None, *parameters: Type) -> Iterator[list[Reg]]:
        """A function with a result ends in `leave`; one without may just end."""
        arguments = [Reg(self, type, self._fresh("%p")) for type in parameters]
        self._defined.add(name)
        signature = f"{result or 'void'} @{name}({', '.join(map(str, arguments))})"
        self._lines.append(f"define {signature} nounwind {{")
        self._start_block(self._fresh("b"))
        self._entry_line = len(self._lines) - 1
        yield arguments
        self._lines += ["unreachable" if result else "ret void", "}"]

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _start_block(self, label: str) -> None:
        self._block = label
        self._lines.append(f"{label}:")

    def emit(self, type: Type, instruction: str) -> Reg:
        result = Reg(self, type, self._fresh("%v"))
        self._lines.append(f"{result.text} = {instruction}")
        return result

    def statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    # Values

    def constant(self, type: Type, number: float) -> Reg:
        if type.kind == "f":
            exact = float(np.float32(number)) if type.bits == 32 else float(number)
            text = f"0x{struct.pack('>d', exact).hex()}"
        elif type.kind == "p":
            text = "null"
        else:
            half = 1 << (type.bits - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Reg(self, type, text if type.lanes == 1 else f"splat ({type.element} {text})")

    def sequence(self, element: Type, numbers: Sequence[int]) -> Reg:
        items = ", ".join(str(self.constant(element, number)) for number in numbers)
        return Reg(self, element.times(len(numbers)), f"<{items}>")

    def coerce(self, value: Number, type: Type) -> Reg:
        return value if isinstance(value, Reg) else self.constant(type, value)

    def unify(self, *values: Number, lanes: int = 1) -> list[Reg]:
        regs = [value for value in values if isinstance(value, Reg)]
        type = regs[0].type.times(max(lanes, *(reg.type.lanes for reg in regs)))
        return [self.coerce(value, type).splat(type.lanes) for value in values]

    def binary(self, symbol: str, x: Number, y: Number) -> Reg:
        x, y = self.unify(x, y)
        name = _INSTRUCTIONS[symbol][{"f": 0, "i": 1}.get(x.type.kind, 2)]
        result = BOOL.times(x.type.lanes) if "cmp" in name else x.type
        return self.emit(result, f"{name} {x}, {y.text}")

    def select(self, condition: Reg, x: Number, y: Number) -> Reg:
        x, y = self.unify(x, y, lanes=condition.type.lanes)
        return self.emit(x.type, f"select {condition}, {x}, {y}")

    def lesser(self, x: Number, y: Number) -> Reg:
        """`y` if either is NaN, as in the processor's own instruction."""
        return self.select(self.binary("<", x, y), x, y)

    def greater(self, x: Number, y: Number) -> Reg:
        """`y` if either is NaN."""
        return self.select(self.binary(">", x, y), x, y)

    def call(self, name: str, result: Type, *arguments: Reg) -> Reg:
        return self.emit(result, self._call(name, str(result), arguments))

    def perform(self, name: str | Reg, *arguments: Reg) -> None:
        """Call a function that gives nothing, by name or through a pointer."""
        self.statement(self._call(name, "void", arguments))

    def _call(self, callee: str | Reg, result: str, arguments: Sequence[Reg]) -> str:
        if isinstance(callee, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self._declarations[callee] = f"declare {result} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.text
        return f"call {result} {name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *values: Number) -> Reg:
        """One whose operands and result all have one type."""
        regs = self.unify(*values)
        return self.call(f"llvm.{name}.{regs[0].type.suffix}", regs[0].type, *regs)

    def multiply_add(self, x: Number, y: Number, z: Number) -> Reg:
        return self.intrinsic("fmuladd", x, y, z)

    # Memory

    def stack(self, element: Type, count: int = 1) -> Reg:
        pointer = Reg(self, POINTER, self._fresh("%v"))
        self._lines[self._entry_line] += (
            f"\n{pointer.text} = alloca {element}, i32 {count}, align 64"
        )
        return pointer

    def load(self, type: Type, pointer: Reg, mask: Reg | None = None) -> Reg:
        """Through a vector of pointers this gathers. Integer lanes that are masked off hold 1,
        which is safe to divide by."""
        alignment = type.bits // 8
        if mask is None and pointer.type.lanes == 1:
            return self.emit(type, f"load {type}, {pointer}, align {alignment}")
        mask = mask or self.constant(BOOL.times(type.lanes), 1)
        name = "load" if pointer.type.lanes == 1 else "gather"
        name = f"llvm.masked.{name}.{type.suffix}.{pointer.type.suffix}"
        idle = self.constant(type, type.kind != "f")
        return self.call(name, type, pointer, self.constant(INT32, alignment), mask, idle)

    def store(self, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
        alignment = value.type.bits // 8
        if mask is None and pointer.type.lanes == 1:
            self.statement(f"store {value}, {pointer}, align {alignment}")
            return
        mask = mask or self.constant(BOOL.times(value.type.lanes), 1)
        name = "store" if pointer.type.lanes == 1 else "scatter"
        name = f"llvm.masked.{name}.{value.type.suffix}.{pointer.type.suffix}"
        self.perform(name, value, pointer, self.constant(INT32, alignment), mask)

    def word(self, pointer: Reg, index: Reg | int, type: Type = INT64) -> Reg:
        """Entry `index` of an array of 64-bit words."""
        return self.load(type, pointer.advanced(INT64, index))

    def prefetch(self, pointer: Reg) -> None:
        """Into the second-level cache."""
        self.perform("llvm.prefetch.p0", pointer, *(self.constant(INT32, n) for n in (0, 2, 1)))

    # Control flow

    def leave(self, value: Reg | None = None) -> None:
        self.statement(f"ret {value or 'void'}")
        self._start_block(self._fresh("b"))

    @contextlib.contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        inside, after = self._fresh("b"), self._fresh("b")
        self.statement(f"br {condition}, label %{inside}, label %{after}")
        self._start_block(inside)
        yield
        self.statement(f"br label %{after}")
        self._start_block(after)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Reg]) -> Iterator[None]:
        """A while loop. What changes in it has to live in memory."""
        head = self._fresh("b")
        self.statement(f"br label %{head}")
        self._start_block(head)
        with self.when(condition()):
            yield
            self.statement(f"br label %{head}")
            self._start_block(self._fresh("b"))

    def fold(
        self,
        start: Reg | int,
        stop: Reg | int,
        step: Reg | int,
        initial: Sequence[Reg],
        body: Callable[[Reg, list[Reg]], Sequence[Reg]],
    ) -> list[Reg]:
        """`for index in range(start, stop, step): carried = body(index, carried)`."""
        start = self.coerce(start, INT64)
        before, head, after = self._block, self._fresh("b"), self._fresh("b")
        self.statement(f"br {start < stop}, label %{head}, label %{after}")
        self._start_block(head)
        head_line = len(self._lines) - 1
        index, *carried = phis = [Reg(self, x.type, self._fresh("%v")) for x in (start, *initial)]
        following = [*body(index, carried)]
        following.insert(0, index + step)
        self.statement(f"br {following[0] < stop}, label %{head}, label %{after}")
        joins = [
            f"phi {first.type} [{first.text}, %{before}], [{last.text}, %{self._block}]"
            for first, last in zip((start, *initial), following, strict=True)
        ]
        for phi, join in zip(phis, joins, strict=True):
            self._lines[head_line] += f"\n{phi.text} = {join}"
        self._start_block(after)
        return [self.emit(x.type, join) for x, join in zip(initial, joins[1:], strict=True)]

    def each(
        self, start: Reg | int, stop: Reg | int, step: Reg | int = 1
    ) -> Callable[[Callable[[Reg], None]], None]:
        """A decorator that emits its function as the body of a counted loop."""

        def emit_loop(body: Callable[[Reg], None]) -> None:
            def carrying_nothing(index: Reg, _: list[Reg]) -> list[Reg]:
                body(index)
                return []

            self.fold(start, stop, step, [], carrying_nothing)

        return emit_loop
