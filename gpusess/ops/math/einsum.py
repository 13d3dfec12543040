"""Einsum, as views around one contraction."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpusess import primitives as p
from gpusess.ops.arguments import require
from gpusess.ops.registry import op
from gpusess.primitives import Layout, Value

# A letter of the equation, or for an axis under an ellipsis, its position counted from the right.
type Label = str | int


class _Term(NamedTuple):
    """A tensor with a distinct label for each axis."""

    value: Value
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Value:
        """With its axes in that order, and an axis of extent 1 for each label that it lacks."""
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        moved = p.transpose(self.value, [self.labels.index(x) for x in labels if x in sizes])
        return p.reshape(moved, [sizes.get(x, 1) for x in labels])

    def summed_to(self, needed: Sequence[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(p.reduce("sum", self.value, axes), [x for x in self.labels if x in needed])


def _labels(subscript: str, broadcast_rank: int) -> list[Label]:
    before, ellipsis, after = subscript.partition("...")
    require("." not in before + after, f"the subscript {subscript!r} has a stray period")
    return [*before, *(range(-broadcast_rank, 0) if ellipsis else ()), *after]


def _input_labels(subscript: str, x: Value) -> list[Label]:
    labels = _labels(subscript, x.ndim - len(subscript.replace("...", "")))
    require(
        len(labels) == x.ndim,
        f"the subscript {subscript!r} does not fit an input of shape {list(x.shape)}",
    )
    return labels


def _extents(inputs: list[Value], input_labels: list[list[Label]]) -> dict[Label, int]:
    """Only the axes under an ellipsis broadcast."""
    extents: dict[Label, int] = {}
    for x, labels in zip(inputs, input_labels, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            known = extents.setdefault(label, size)
            if isinstance(label, int):
                (extents[label],) = p.broadcast_shapes((known,), (size,))
            else:
                require(known == size, f"the label {label!r} has the extents {known} and {size}")
    return extents


def _diagonal(x: Value, labels: list[Label], extents: dict[Label, int]) -> _Term:
    """One axis for each repeated label, and none for an axis that is to be broadcast."""
    strides: dict[Label, int] = {}
    for label, size, stride in zip(labels, x.shape, p.row_major(x.shape).strides, strict=True):
        if size == extents[label]:
            strides[label] = strides.get(label, 0) + stride
    layout = Layout.of([extents[label] for label in strides], list(strides.values()))
    return _Term(p.view(x, layout), list(strides))


def _product(a: _Term, b: _Term, output: list[Label], extents: dict[Label, int]) -> _Term:
    a, b = a.summed_to(output + b.labels), b.summed_to(output + a.labels)
    summed = [label for label in a.labels if label not in output]
    batch = [label for label in output if label in a.labels and label in b.labels]
    free = [label for label in output if label not in batch]
    if not summed or not free:
        labels = output + summed
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    # Devices pack the right operand, so weights go there. Failing that, spare a transpose.
    if a.value.is_constant != b.value.is_constant:
        a, b = (b, a) if a.value.is_constant else (a, b)
    elif free[0] in b.labels:
        a, b = b, a
    rows, columns = ([label for label in free if label in term.labels] for term in (a, b))
    right_shape = [extents[label] for label in batch + summed]
    right_shape.append(math.prod(extents[label] for label in columns))
    right = p.reshape(b.arranged(batch + summed + columns), right_shape)
    product = p.contract(a.arranged(batch + rows + summed), right, len(batch), len(summed))
    labels = batch + rows + columns
    return _Term(p.reshape(product, [extents[label] for label in labels]), labels)


def _inflate(term: _Term, output: list[Label]) -> Value:
    """A label that the output repeats puts the values on a diagonal, among zeros."""
    x = term.arranged(list(dict.fromkeys(output)))
    for axis, label in enumerate(output):
        first = output.index(label)
        if first < axis:
            x, size = p.expand_dims(x, axis), x.shape[first]
            along_first, along_axis = (
                p.reshape(p.iota(size, "int32"), (size, *[1] * (x.ndim - i - 1)))
                for i in (first, axis)
            )
            x = p.select(p.equal(along_first, along_axis), x, 0)
    return x


@op("Einsum")
def einsum(inputs: list[Value], *, equation: str) -> Value:
    parts = re.fullmatch("([^>]*)->([^>]*)", equation)
    require(parts, f"Expecting exactly one '->' in einsum equation: {equation}")
    assert parts
    subscripts = parts[1].split(",")
    require(
        len(subscripts) == len(inputs) <= 2,
        f"Expected 1 or 2 inputs, with a subscript for each: got {len(inputs)} for {equation}",
    )
    input_labels = list(map(_input_labels, subscripts, inputs))
    extents = _extents(inputs, input_labels)
    broadcast_rank = sum(isinstance(label, int) for label in extents)
    require("..." in parts[2] or not broadcast_rank, f"the output of {equation} needs an ellipsis")
    output = _labels(parts[2], broadcast_rank)
    require(set(output) <= set(extents), f"the output of {equation} has a label that no input has")

    distinct = list(dict.fromkeys(output))
    terms = [
        _diagonal(p.widen(x), labels, extents)
        for x, labels in zip(inputs, input_labels, strict=True)
    ]
    result = terms[0] if len(terms) == 1 else _product(terms[0], terms[1], distinct, extents)
    return p.cast(_inflate(result.summed_to(distinct), output), inputs[0].dtype)
