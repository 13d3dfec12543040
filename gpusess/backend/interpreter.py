"""Runs a function step by step from Python, with a device's array library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpusess.compiler.function import Function
from gpusess.primitives.value import Value

if TYPE_CHECKING:
    from gpusess.backend.device import Device


class Step(NamedTuple):
    run: Callable[..., Sequence[Any]]
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def interpret(device: Device, function: Function) -> Callable[..., tuple[Any, ...]]:
    """Run each primitive through its array implementation."""
    steps = [
        Step(_evaluator(device, value), value.inputs, (value,)) for value in function.computed()
    ]
    if not device.is_host:
        used = {x for step in steps for x in step.inputs}
        steps[:0] = [
            Step(lambda array: (device.upload(array),), (x,), (x,))
            for x, on_host in zip(function.inputs, function.inputs_on_host, strict=True)
            if on_host and x in used
        ]
    return chain(device, function, steps)


def _evaluator(device: Device, value: Value) -> Callable[..., Sequence[Any]]:
    if device.evaluates(value):
        return lambda *arrays: (value.apply(device.xp, list(arrays)),)
    return lambda *arrays: (device.upload(value.apply(np, [device.download(x) for x in arrays])),)


def chain(
    device: Device, function: Function, steps: Sequence[Step]
) -> Callable[..., tuple[Any, ...]]:
    """Run steps in order, letting go of each array after its last use."""
    register = {value: number for number, value in enumerate(function.inputs)}
    last_use: dict[int, int] = {}
    for position, step in enumerate(steps):
        for value in (*step.inputs, *step.outputs):
            last_use[register.setdefault(value, len(register))] = position
    results = [register.setdefault(value, len(register)) for value in function.outputs]
    spent: list[list[int]] = [[] for _ in steps]
    for number in last_use.keys() - set(results):
        spent[last_use[number]].append(number)
    code = [
        (step.run, [register[x] for x in step.inputs], [register[x] for x in step.outputs], done)
        for step, done in zip(steps, spent, strict=True)
    ]
    others = list(register)[len(function.inputs) :]
    with device.activated():
        initial = [device.constant(value) if value.is_constant else None for value in others]
    delivered = list(zip(results, function.outputs_on_host, strict=True))

    def run(*arrays: Any) -> tuple[Any, ...]:
        registers = [*arrays, *initial]
        with device.activated(), np.errstate(all="ignore"):
            for call, reads, writes, done in code:
                for number, array in zip(writes, call(*[registers[i] for i in reads]), strict=True):
                    registers[number] = array
                for number in done:
                    registers[number] = None
            return tuple(_deliver(device, registers[i], on_host) for i, on_host in delivered)

    return run


def _deliver(device: Device, array: Any, on_host: bool) -> Any:
    """A new array in the right memory; the given one may be a view of an input or a constant."""
    if device.is_host or on_host != device.holds(array):
        return array.copy()
    return device.download(array) if on_host else device.upload(array)
