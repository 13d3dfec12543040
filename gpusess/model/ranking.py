"""Finds the likely outputs of a graph that has no signature.

A result is the end of a chain that starts at the model's inputs, once everything that only serves
training, saving or logging is taken away.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.model import dependencies
from gpusess.model.dependencies import closure, readers

_UPKEEP_TYPE = re.compile(
    r"NoOp|Assert|Assign.*|(Resource)?(Sparse)?Apply.*|(Save|Restore).*|.*Summary(V2)?"
    r"|.*Initialize.*|LookupTable(Import|Insert).*|.*Dataset(V\d)?|.*Iterator(?!GetNext).*"
    r"|Queue(?!Dequeue).*|PrintV2"
)
_UPKEEP_SCOPE = re.compile(r"(^|/)(save|Initializer|report_uninitialized_\w+?)(_\d+)?/")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_LOSS_NAME = re.compile(
    r"(?i)(?<![a-z])(loss(es)?|xent|(cross_?)?entropy|accuracy|metrics?)(?![a-z])"
)
_LABEL_NAME = re.compile(r"(?i)(^|/|_)(labels?|targets?|y_true|ground_truth)(_\d+)?$")
_RESULT_NAME = re.compile(r"(?i)output|predict|pred\b|prob|logit|score|softmax|embedding|detection")
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_HEAD_TYPES = ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax")
_SIDE_OUTPUT_TYPES = ("FusedBatchNorm", "Merge", "RefMerge")  # Only the first is the result.
_HEAD_REACH = 8  # How many nodes before a result a softmax may be, to be worth suggesting.


class Suggestion(NamedTuple):
    tensor: Tensor
    reason: str
    is_default: bool  # Whether `load` takes it when it is given no outputs.


def likely_outputs(graph: Graph) -> list[Suggestion]:
    """The likeliest first."""
    order = dependencies.in_dependency_order(graph)
    gradients = closure([op for op in order if _GRADIENT_SCOPE.search(op.name)], readers)
    upkeep = {op for op in order if _is_upkeep(op)}
    results = _results(order, upkeep | gradients, bool(gradients))
    if not results and gradients:  # The gradient is what the model is for.
        results = _results(order, upkeep, False)
    return results


def _is_upkeep(op: Operation) -> bool:
    return bool(_UPKEEP_TYPE.fullmatch(op.type) or _UPKEEP_SCOPE.search(op.name))


def _results(order: list[Operation], upkeep: set[Operation], is_training: bool) -> list[Suggestion]:
    inputs = [op for op in order if dependencies.must_be_fed(op)]
    inputs = inputs or [op for op in order if op.type == dependencies.OPTIONAL_PLACEHOLDER]
    sources = [op for op in inputs if op not in upkeep] or [op for op in order if not op.inputs]
    # Gradients and losses read many shapes. Elsewhere, a count may well be a result.
    computed = _computed_from(sources, upkeep, not is_training) - _only_for_logging(order)
    losses = _losses(order, computed, inputs, upkeep, is_training)
    conditional = dependencies.conditional_operations(order)
    ends = _ends(order, computed - losses, conditional)
    loss_ends = _ends(order, computed & losses, conditional)
    if not ends:
        ends, loss_ends = loss_ends, []

    depth: dict[Operation, int] = {}
    for op in order:
        depth[op] = max((depth.get(x.op, 0) for x in op.inputs), default=0) + (op in computed)
    deepest = max((depth[op] for op in ends), default=0)

    def score(op: Operation) -> float:
        return depth[op] / max(deepest, 1) + 0.5 * _is_result_name(op)

    # A training graph has loose ends all along, while one that was pruned has only results.
    defaults = [op for op in ends if not is_training or score(op) > 0.75]
    if is_training:
        defaults = [op for op in defaults if not _is_alias_for_loss(op, losses)] or defaults
    defaults += [op.inputs[0].op for op in defaults if op.type == "ArgMax" and is_training]
    heads = [op for op in _heads(defaults) if op in computed and op not in conditional]
    defaults += [op for op in heads if op not in defaults and _is_own_prediction(op)]
    tiers = [
        (defaults, "a result of the forward pass" if is_training else "a result"),
        (heads, "scores just before an output"),
        (loss_ends, "a loss or a metric"),
        (ends, "a loose end"),
    ]
    suggestions: dict[Tensor, Suggestion] = {}
    for ops, reason in tiers:
        for op in sorted(ops, key=score, reverse=True):
            for tensor in _fetchable(op):
                suggestions.setdefault(tensor, Suggestion(tensor, reason, ops is defaults))
    return list(suggestions.values())


def _is_alias_for_loss(op: Operation, losses: set[Operation]) -> bool:
    return op.type == "Identity" and not losses.isdisjoint(readers(op)) and not _is_result_name(op)


def _is_result_name(op: Operation) -> bool:
    return bool(_RESULT_NAME.search(op.name))


def _is_own_prediction(op: Operation) -> bool:
    """One head of a model may feed another. It is then no end, but it is an output."""
    is_passed_on = any(x.type in ("Identity", "Reshape", "Squeeze") for x in readers(op))
    is_named_so = re.search("(?i)pred|output", op.name)
    return op.type == "Softmax" and bool(is_named_so) and not is_passed_on


def _fetchable(op: Operation) -> list[Tensor]:
    outputs = op.outputs[:1] if op.type.startswith(_SIDE_OUTPUT_TYPES) else op.outputs
    return [tensor for tensor in outputs if not tensor.dtype.is_handle]


def _computed_from(
    sources: list[Operation], upkeep: set[Operation], counts_shapes: bool = False
) -> set[Operation]:
    """The operations that depend on the contents of the sources."""

    def onward(op: Operation) -> list[Operation]:
        others = [x for x in readers(op) if x not in upkeep]
        return [x for x in others if x.type not in _SHAPE_READERS or (counts_shapes and readers(x))]

    return closure([reader for source in sources for reader in onward(source)], onward)


def _only_for_logging(order: list[Operation]) -> set[Operation]:
    found: set[Operation] = set()
    for op in reversed(order):
        others = readers(op)
        if op.type == "Assert" or "Summary" in op.type or (others and found.issuperset(others)):
            found.add(op)
    return found


def _losses(
    order: list[Operation],
    computed: set[Operation],
    inputs: list[Operation],
    upkeep: set[Operation],
    is_training: bool,
) -> set[Operation]:
    """What depends on labels. In a training graph, those are the inputs that meet no weight."""
    labels = [x for op in inputs if _LABEL_NAME.search(op.name) for x in op.outputs]
    named = []
    if is_training:
        variables = [op for op in order if op.type in dependencies.VARIABLE_TYPES]
        weights = closure(variables, readers) - closure(inputs, readers)
        named = [op for op in computed if _LOSS_NAME.search(op.name)]
        layers = [op for op in computed if any(x.op in weights for x in op.inputs)]
        # Weight decay is added to a loss; it does not make a layer of it.
        layers = [op for op in layers if op.type not in ("Add", "AddV2", "AddN")]
        features = dependencies.needed_by(set(layers).difference(named))
        labels = [
            x
            for op in inputs
            for x in op.outputs
            if features and features.isdisjoint(x.consumers())
        ]
    first = [op for x in labels for op in x.consumers() if op in computed] + named
    return _computed_from(first, upkeep).union(first)


def _ends(
    order: list[Operation], among: set[Operation], conditional: set[Operation]
) -> list[Operation]:
    """The fetchable operations from which no other one follows."""
    candidates = [op for op in order if op in among and op not in conditional and _fetchable(op)]
    earlier = closure(
        [x.op for op in candidates for x in op.inputs], lambda op: [x.op for x in op.inputs]
    )
    return [op for op in candidates if op not in earlier]


def _heads(ends: list[Operation]) -> list[Operation]:
    """A model's probabilities and logits often go on into an ArgMax or another head."""
    found: dict[Operation, None] = {}
    level = ends
    for _ in range(_HEAD_REACH):
        for op in level:
            if op.type in _HEAD_TYPES:
                found |= dict.fromkeys([op, op.inputs[0].op])
        level = list(dict.fromkeys(x.op for op in level for x in op.inputs))
    return list(found)
