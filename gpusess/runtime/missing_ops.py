"""The one error that lists all that a request needs and gpusess cannot run."""

from __future__ import annotations

from collections.abc import Sequence

from gpusess.errors import OpError, UnimplementedError
from gpusess.formats.op_defs import find_signature
from gpusess.runtime.nodes import Kind, Node

_PIPELINE_OUTPUTS = ("IteratorGetNext", "QueueDequeue", "ReaderRead")


def missing_ops_error(nodes: Sequence[Node]) -> OpError:
    missing = [node for node in nodes if node.kind is Kind.MISSING]
    sources = [node for node in missing if node.type.startswith(_PIPELINE_OUTPUTS)]
    if sources:
        return _pipeline_error(sources, missing)
    first_of_type = {node.type: node for node in reversed(missing)}
    listed = ", ".join(_describe(first_of_type[op_type]) for op_type in sorted(first_of_type))
    message = f"This run needs ops that gpusess does not support: {listed}."
    return UnimplementedError(missing[0].origin.node_def, missing[0].origin, message)


def _describe(node: Node) -> str:
    reason = ""
    if node.signature is None:
        known = find_signature(node.type)
        reason = ", with an unsupported dtype" if known else ", not an op of TensorFlow's"
    return f"{node.type} (node {node.name!r}{reason})"


def _pipeline_error(sources: Sequence[Node], missing: Sequence[Node]) -> OpError:
    """Feeding the last stage of a pipeline cuts off the rest of it."""
    upstream: set[Node] = set()
    stack = [source for node in sources for source in node.predecessors()]
    while stack:
        if (node := stack.pop()) not in upstream:
            upstream.add(node)
            stack += node.predecessors()
    last = [node for node in sources if node not in upstream]
    tensors = ", ".join(repr(f"{node.name}:{i}") for node in last for i in range(len(node.dtypes)))
    message = f"gpusess does not run tf.data pipelines or queues. Feed these instead: {tensors}."
    if others := [node for node in missing if node not in upstream and node not in sources]:
        message += f" {missing_ops_error(others).message}"
    return UnimplementedError(last[0].origin.node_def, last[0].origin, message)
