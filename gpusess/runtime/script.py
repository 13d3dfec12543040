"""Turns a run of instructions that work on arrays into one straight-line Python function.

Interpreting them would cost more than most host ops do on a small request. The source holds only
numbers and the names of our own functions' parameters: all that comes from a model is an object in
its namespace.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusess.dtypes import DType
from gpusess.errors import OpError
from gpusess.ops.registry import flat_outputs
from gpusess.primitives import Value
from gpusess.primitives.value import held
from gpusess.runtime.nodes import Kind
from gpusess.runtime.plan import ALIVE, DEAD, Instruction, Plan
from gpusess.runtime.stepper import step_once
from gpusess.runtime.walker import array_of, checked_output, raise_for, to_host

type Script = Callable[[list[Any]], None]


class _Dead(Exception):
    """The instruction is in a branch that was not taken."""


def write_script(plan: Plan, positions: range) -> Script:
    """The caller of the script has to silence NumPy's warnings."""
    writer = _Writer(plan)
    lines = ["def script(slots):"]
    for position in positions:
        lines += [f"    {line}" for line in writer.statements(position)]
    exec(compile("\n".join(lines), "<gpusess script>", "exec"), writer.namespace)
    script: Script = writer.namespace.pop("script")
    return script


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.namespace: dict[str, Any] = {
            "ndarray": np.ndarray,
            "Value": Value,
            "DEAD": DEAD,
            "ALIVE": ALIVE,
            "Dead": _Dead,
            "held": held,
            "flat": flat_outputs,
            "settled": _settled,
            "load": self._load,
            "recover": self._recover,
            "activated": plan.devices.host.activated,
        }

    # What the scripts call

    def _load(self, slots: list[Any], slot: int, as_value: bool = False) -> Any:
        """For a slot that does not hold a host array."""
        content = slots[slot]
        if type(content) is Value:
            content = array_of(self.plan, content)
        elif content is DEAD:
            raise _Dead
        else:
            content = slots[slot] = to_host(self.plan, content)
        return held(content) if as_value and isinstance(content, np.ndarray) else content

    def _recover(self, slots: list[Any], position: int, error: Exception) -> None:
        instruction = self.plan.instructions[position]
        if not (isinstance(error, _Dead) or instruction.uses_form):
            raise_for(instruction, error)
        step_once(self.plan, slots, position)

    # Source

    def _name(self, thing: Any) -> str:
        name = f"k{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def statements(self, position: int) -> list[str]:
        instruction = self.plan.instructions[position]
        body = [f"if slots[{gate}] is DEAD: raise Dead" for gate in instruction.gates]
        count = len(instruction.node.dtypes)
        if instruction.kind is Kind.FORWARD:
            body += [f"if slots[{slot}] is DEAD: raise Dead" for slot in instruction.inputs]
            results = [f"slots[{slot}]" for slot in instruction.inputs]
        else:
            uses_blas = instruction.node.lowering and instruction.node.lowering.uses_blas
            body.append(("with activated(): " if uses_blas else "") + self._call(instruction))
            results = [self._result(instruction, index) for index in range(count)]
        stores = zip(instruction.outputs, [*results, "ALIVE"], strict=False)
        body += [f"slots[{slot}] = {result}" for slot, result in stores]
        spent = self.plan.spent(instruction.inputs, position + 1)
        return [
            "try:",
            *(f"    {line}" for line in body or ["pass"]),
            "except Exception as error:",
            f"    recover(slots, {position}, error)",
            *(f"slots[{slot}] = None" for slot in spent),
        ]

    def _call(self, instruction: Instruction) -> str:
        """A statement that leaves the outputs in `y0`, `y1`, and so on."""
        try:
            bound = instruction.form if instruction.uses_form else instruction.call
        except OpError as error:
            raise instruction.node.blame(error) from None
        function, keywords, groups = bound
        as_values = instruction.node.takes_container
        inputs = [self._input(slot, as_values) for slot in instruction.inputs]
        arguments = [
            inputs[group] if isinstance(group, int) else f"[{', '.join(inputs[group])}]"
            for group in groups or range(len(inputs))
        ]
        arguments += [f"{name}={self._name(value)}" for name, value in keywords.items()]
        call = f"{self._name(function)}({', '.join(arguments)})"
        outputs = ", ".join(f"y{index}" for index in range(len(instruction.node.dtypes)))
        signature = instruction.node.signature
        if signature and any(output.is_list for output in signature.outputs):
            return f"[{outputs}] = flat({call})"
        return f"{outputs} = {call}" if outputs else call

    def _input(self, slot: int, as_value: bool) -> str:
        if slot in self.plan.constants:
            array = self.plan.constants[slot].array
            return self._name(held(array) if as_value else array)
        if as_value:
            return f"held(x) if type(x := slots[{slot}]) is ndarray else load(slots, {slot}, True)"
        return f"x if type(x := slots[{slot}]) is ndarray else load(slots, {slot})"

    def _result(self, instruction: Instruction, index: int) -> str:
        output, dtype = f"y{index}", instruction.node.dtypes[index]
        careful = f"settled({output}, {self._name(dtype)})"
        if dtype.is_handle:
            return careful
        is_fit = f"type({output}) is ndarray and {output}.dtype is {self._name(dtype.storage)}"
        return f"{output} if {is_fit} else {careful}"


def _settled(output: Any, dtype: DType) -> Any:
    if type(output) is Value:
        output = output.array
    elif type(output) in (tuple, list):  # From a function that serves ops with more outputs too.
        (output,) = output
        return _settled(output, dtype)
    return checked_output(output, dtype)
