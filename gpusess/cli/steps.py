"""Watches one run of a model: the programs and host ops that it is made of, and their times."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpusess.backend import KernelTime
from gpusess.model import Model
from gpusess.model.sessions import short_device_name
from gpusess.primitives import Array
from gpusess.runtime.executor import Executor
from gpusess.runtime.nodes import Kind, Node
from gpusess.session.feeds import Feed


@dataclass
class Step:
    position: int  # In the plan. A loop comes to the same one again.
    nodes: list[Node]
    device: str
    is_segment: bool
    seconds: float = 0
    kernels: list[KernelTime] = field(default_factory=list)


def executor_of(model: Model, keys: Mapping[str, Any]) -> Executor:
    """The one that a call with these inputs uses."""
    fed = [tensor for key, tensor in model.feeds.items() if key in keys]
    fetched = [tensor for tensor in dict.fromkeys(model.fetches) if tensor not in fed]
    return model.session._direct.executor(fed, fetched, [])


def device_of(node: Node) -> str:
    assert node.device
    return short_device_name(node.device.name)


def watch(model: Model, inputs: Mapping[str, Array], with_kernels: bool = False) -> list[Step]:
    """The model must have run on these inputs already, so that all is compiled."""
    direct, executor = model.session._direct, executor_of(model, inputs)
    instructions = executor.plan.instructions
    steps: list[Step] = []
    started = 0.0

    def observe(position: int, slots: list[Any]) -> None:
        nonlocal started
        if steps:
            steps[-1].seconds = time.perf_counter() - started
        if position == len(instructions):
            return
        node = instructions[position].node
        found = None if node.kind is Kind.HOST else executor.segments.find(position, slots)
        if found is None:
            steps.append(Step(position, [node], short_device_name(direct.devices.host.name), False))
        else:
            segment, contents = found
            covered = instructions[position : max(segment.end, position + 1)]
            nodes = list(dict.fromkeys(instruction.node for instruction in covered))
            steps.append(Step(position, nodes, short_device_name(segment.device.name), True))
            program = segment.program
            if with_kernels and program and program.profile and not segment.foreign:
                steps[-1].kernels = program.profile(*[contents[i] for i in segment.arguments])
        started = time.perf_counter()

    feeds = [
        Feed(x, direct.devices).convert(inputs[k]) for k, x in model.feeds.items() if k in inputs
    ]
    executor.run(feeds, direct.poller(), observe)
    return steps
