"""What a run tells about itself in RunMetadata.

The nodes of a segment are compiled into one program, so time is measured for each program, and is
booked on its last node. Shapes and sizes are given for every node.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from gpusess.errors import OpError
from gpusess.formats.attrs import shape_proto
from gpusess.formats.schema import Message, RunMetadata
from gpusess.primitives import Shape
from gpusess.runtime.nodes import Kind, Node, Port
from gpusess.runtime.plan import Plan
from gpusess.runtime.tracer import Trace
from gpusess.tensor_shape import TensorShape


class _Step(NamedTuple):
    nodes: list[Node]
    started_ns: int  # Since the epoch.
    elapsed_ns: int


class Recording:
    """Watches one run."""

    def __init__(self, plan: Plan, options: Message, config: Message) -> None:
        self._plan = plan
        self._wants_stats = options.trace_level != options.NO_TRACE
        self._wants_partitions = options.output_partition_graphs
        self._wants_costs = config.graph_options.build_cost_model > 0
        self.needs_steps = self._wants_stats or self._wants_costs
        self._steps: list[_Step] = []
        self._shapes: dict[Port, Shape] = {}
        self._ends: dict[int, int] = {}  # Of the step that starts at each position.
        self._current: tuple[int, int] | None = None  # A position, and when its step started.

    def observe(self, position: int, slots: list[Any]) -> None:
        """Called before each step, and after the last."""
        now = time.time_ns()
        if self._current:
            start, started = self._current
            self._note_shapes(start, dict(enumerate(slots)) if self._is_host(start) else {})
            covered = self._plan.instructions[start : self._ends[start]]
            self._steps.append(_Step([x.node for x in covered], started, now - started))
        if position < len(self._plan.instructions):
            if position not in self._ends:
                self._survey(position, slots)
            self._current = position, time.time_ns()

    def _is_host(self, position: int) -> bool:
        return self._plan.instructions[position].kind is Kind.HOST

    def _survey(self, position: int, slots: list[Any]) -> None:
        """A program keeps no intermediate tensors, so their shapes come from tracing it again."""
        self._ends[position] = position + 1
        if not self._is_host(position):
            with contextlib.suppress(OpError):  # The run itself is about to report it.
                traced = Trace.of(self._plan, slots, position)
                self._ends[position] = max(traced.end, position + 1)
                self._note_shapes(position, traced.written_slots)

    def _note_shapes(self, position: int, contents: dict[int, Any]) -> None:
        for instruction in self._plan.instructions[position : self._ends[position]]:
            for index, slot in enumerate(instruction.outputs[: len(instruction.node.dtypes)]):
                if hasattr(contents.get(slot), "dtype") and hasattr(contents[slot], "shape"):
                    self._shapes[Port(instruction.node, index)] = tuple(contents[slot].shape)

    def metadata(self) -> Message:
        metadata = RunMetadata()
        if self._wants_stats:
            self._write_step_stats(metadata.step_stats)
        if self._wants_costs:
            self._write_costs(metadata.cost_graph)
        if self._wants_partitions:
            self._write_partitions(metadata.partition_graphs)
        return metadata

    def _device_name(self, node: Node) -> str:
        return (node.device or self._plan.devices.host).name

    def _outputs(self, node: Node) -> list[tuple[int, dict[str, Any], int]]:
        """For each output its index, its dtype and shape, and its size in bytes."""
        described = []
        for index, dtype in enumerate(node.dtypes):
            shape = TensorShape(self._shapes.get(Port(node, index)))
            if node.kind is Kind.CONSTANT and "value" in node.attrs:
                shape = TensorShape(node.attrs["value"].tensor.tensor_shape)
            size = math.prod(n or 0 for n in shape) * dtype.size if shape else 0
            fields = {"dtype": dtype.as_datatype_enum, "shape": shape_proto(shape)}
            described.append((index, fields, size))
        return described

    def _write_step_stats(self, step_stats: Message) -> None:
        by_device: dict[str, list[_Step]] = defaultdict(list)
        for step in self._steps:
            by_device[self._device_name(step.nodes[-1])].append(step)
        for device, steps in by_device.items():
            node_stats = step_stats.dev_stats.add(device=device).node_stats
            for nodes, started, elapsed in steps:
                last = nodes[-1]
                op_type = last.type if len(nodes) == 1 else "Fused"
                stats = node_stats.add(
                    node_name=last.name,
                    timeline_label=f"{last.name} = {op_type}({', '.join(x.name for x in nodes)})",
                    thread_id=threading.get_native_id(),
                    all_start_micros=started // 1000,
                    all_start_nanos=started,
                    op_end_rel_micros=elapsed // 1000,
                    op_end_rel_nanos=elapsed,
                    all_end_rel_micros=elapsed // 1000,
                    all_end_rel_nanos=elapsed,
                )
                for index, fields, size in self._outputs(last):
                    fields["allocation_description"] = {"requested_bytes": size}
                    stats.output.add(slot=index, tensor_description=fields)

    def _write_costs(self, cost_graph: Message) -> None:
        ids = {node: index for index, node in enumerate(self._plan.nodes)}
        elapsed: Counter[Node] = Counter()
        for step in self._steps:
            elapsed[step.nodes[-1]] += step.elapsed_ns
        for node, index in ids.items():
            cost = cost_graph.node.add(
                name=node.name,
                id=index,
                device=self._device_name(node),
                compute_cost=elapsed[node] // 1000,
                control_input=[ids[source] for source in node.controls if source in ids],
            )
            for port in node.inputs:
                cost.input_info.add(preceding_node=ids[port.node], preceding_port=port.output)
            for _, fields, size in self._outputs(node):
                cost.output_info.add(size=size, alias_input_port=-1, **fields)
                cost.persistent_memory_size += size if node.kind is Kind.CONSTANT else 0

    def _write_partitions(self, partition_graphs: Message) -> None:
        """The flattened nodes of each device. Edges between devices end in `_Copy` nodes."""
        graphs: dict[str, Message] = defaultdict(partition_graphs.add)
        for node in self._plan.nodes:
            device = self._device_name(node)
            inputs = [f"{port.node.name}:{port.output}" for port in node.inputs]
            inputs += [f"^{source.name}" for source in node.controls]
            graphs[device].node.add(
                name=node.name, op=node.type, device=device, input=inputs, attr=dict(node.attrs)
            )
