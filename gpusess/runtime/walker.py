"""Steps through a plan's instructions with Values in place of arrays.

This is the one place that says what each instruction does. The tracer walks with parameters, and
gets a graph of primitives. The stepper walks with constants, and so gets results.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from gpusess import dtypes
from gpusess import primitives as p
from gpusess.dtypes import DType
from gpusess.errors import (
    InternalError,
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
    UnimplementedError,
)
from gpusess.limits import MAX_TENSOR_BYTES, require_size
from gpusess.ops.resources import Composite, Resource
from gpusess.primitives.value import CONSTANT, SMALL, Array, NeedsConcrete, Value
from gpusess.runtime.missing_ops import missing_ops_error
from gpusess.runtime.nodes import Kind
from gpusess.runtime.plan import ALIVE, DEAD, Dead, Instruction, Plan

_SURELY_WITHIN_LIMITS = 1 << 30  # Elements.
_ON_HOST = (np.ndarray, Value, Resource, Dead, Composite)
_SCALARS = (np.generic, bytes, int, float)


class Refused(Exception):
    """What `Walker.admit` raises for an instruction that this walker must not run."""


class Walker(abc.ABC):
    def __init__(self, plan: Plan, slots: list[Any]) -> None:
        self.plan = plan
        self.slots = slots

    @abc.abstractmethod
    def load(self, slot: int) -> Any: ...

    @abc.abstractmethod
    def store(self, slot: int, content: Any) -> None: ...

    @abc.abstractmethod
    def admit(self, instruction: Instruction, inputs: list[Any]) -> list[Any]:
        """What an op is to be given for what was loaded. This is the chance to raise Refused."""

    @abc.abstractmethod
    def inspect(self, content: Any) -> Any:
        """Something that was loaded, for a closer look than passing it on takes."""

    def step(self, position: int) -> int:
        """Run one instruction, and give the position of the next. A failure changes no slot."""
        instruction = self.plan.instructions[position]
        kind, loop = instruction.kind, instruction.loop
        if loop and kind is Kind.LOOP_START:
            for slot in [destination for _, destination in loop.carried] + loop.exits:
                self.store(slot, DEAD)
            return position + 1
        inputs = [self.load(slot) for slot in instruction.inputs]
        dead = [content is DEAD for content in inputs]
        if loop:
            if all(dead):
                return position + 1
            for (_, destination), content in zip(loop.carried, inputs, strict=True):
                self.store(destination, content)
            for slot in loop.first_only:
                self.store(slot, DEAD)
            return loop.start + 1
        is_dead = all(dead) if kind is Kind.MERGE else any(dead)
        if is_dead or any(self.load(slot) is DEAD for slot in instruction.gates):
            if kind is not Kind.EXIT:  # An Exit keeps what an earlier iteration gave it.
                for slot in instruction.outputs:
                    self.store(slot, DEAD)
            return position + 1
        try:
            outputs = self.outputs(instruction, inputs)
        except (NeedsConcrete, Refused):
            raise
        except Exception as error:
            raise_for(instruction, error)
        for slot, content in zip(instruction.outputs, [*outputs, ALIVE], strict=False):
            self.store(slot, content)
        return position + 1

    def outputs(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        kind = instruction.kind
        if kind is Kind.OP:
            return _checked_outputs(instruction, instruction.call(self.admit(instruction, inputs)))
        if kind is Kind.HOST:
            arrays = [x.array if type(x) is Value else x for x in self.admit(instruction, inputs)]
            with np.errstate(all="ignore"):
                arrays = _checked_outputs(instruction, instruction.call(arrays))
            return [p.constant(x) if isinstance(x, np.ndarray) else x for x in arrays]
        if kind is Kind.SWITCH:
            data, selector = inputs[0], self.inspect(inputs[1])
            if selector.ndim:
                raise InvalidArgumentError.of(
                    f"the predicate must be a scalar, got shape {list(selector.shape)}"
                )
            count, taken = len(instruction.node.dtypes), int(selector.array)
            taken = taken if 0 <= taken < count else count - 1
            return [data if branch == taken else DEAD for branch in range(count)]
        if kind is Kind.MERGE:
            taken = next(i for i, content in enumerate(inputs) if content is not DEAD)
            return inputs[taken], p.constant(taken, np.int32)
        if kind is Kind.MISSING:
            raise missing_ops_error(self.plan.nodes)
        return inputs


def raise_for(instruction: Instruction, error: Exception) -> NoReturn:
    """Whatever an op raised, the user gets an OpError that names the node."""
    node = instruction.node
    if isinstance(error, OpError):
        raise node.blame(error) from error.__cause__
    failure: OpError = InternalError.of(f"{type(error).__name__}: {error}")
    if isinstance(error, MemoryError):
        failure = ResourceExhaustedError.of(f"out of memory: {error}")
    elif isinstance(error, AttributeError | TypeError) and any(
        port.node.kind is not Kind.MISSING and port.dtype is dtypes.variant for port in node.inputs
    ):
        failure = UnimplementedError.of("the op is not supported on variant tensors")
    raise node.blame(failure) from error


def checked_output(output: Any, dtype: DType) -> Any:
    """Programs are keyed on shapes alone, so every slot must have the dtype that the graph says.

    A host op may give a scalar for an array of rank 0.
    """
    if type(output) in (Value, np.ndarray):
        if output.dtype != dtype.storage:
            raise UnimplementedError.of(f"the op gives {output.dtype} here, not {dtype.name}")
        if type(output) is Value and output.size > _SURELY_WITHIN_LIMITS:
            require_size("its result", output.shape, output.dtype.itemsize, MAX_TENSOR_BYTES)
    elif isinstance(output, _SCALARS):
        return np.array(output, dtype.storage)
    return output


def _checked_outputs(instruction: Instruction, outputs: list[Any]) -> list[Any]:
    declared = instruction.node.dtypes
    if len(outputs) != len(declared):
        raise InternalError.of(f"the op gave {len(outputs)} outputs, not {len(declared)}")
    return list(map(checked_output, outputs, declared))


def to_host(plan: Plan, content: Any) -> Any:
    """A slot's content, with an array on a device replaced by a copy in the host's memory."""
    if isinstance(content, _ON_HOST):
        return content
    holder = plan.devices.holder(content)
    return content if holder is None else holder.download(content)


def array_of(plan: Plan, constant: Value) -> Array:
    """A large constant is computed on its first use, perhaps by BLAS."""
    if constant.primitive is CONSTANT or constant.size <= SMALL:
        return constant.array
    with plan.devices.host.activated():
        return constant.array


def owned_copy(array: Array) -> Array:
    return np.array(array, order="C")
