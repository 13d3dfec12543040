"""The forward pass of the CudnnRNN ops, on every device, and the layout of their parameters.

A cell is one direction of one layer. The flat parameters hold the weights of every cell and then
their biases. A cell's weights are a `[units, inputs]` matrix for each gate, followed by a
`[units, units]` one for each gate; it has a bias for each of these matrices. The gates of an LSTM
are input, forget, candidate and output; those of a GRU are reset, update and candidate.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, require_supported, static_int
from gpusess.ops.nn.block_rnn import require_shapes, split_gates, transposed
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value

_GATE_COUNTS = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _Cell(NamedTuple):
    input_weights: Value
    recurrent_weights: Value
    input_bias: Value
    recurrent_bias: Value


def _direction_count(direction: str) -> int:
    return 2 if direction == "bidirectional" else 1


@dataclass(frozen=True)
class _Network:
    layers: int
    units: int
    inputs: int
    mode: str
    input_mode: str
    directions: int
    projections: int

    def __post_init__(self) -> None:
        require(self.mode in _GATE_COUNTS, f"unknown rnn_mode {self.mode!r}")
        require(min(self.layers, self.units, self.inputs) > 0, "the RNN's sizes must be positive")
        skips = self.input_mode == "skip_input" or (
            self.input_mode == "auto_select" and self.inputs == self.units
        )
        require_supported(not skips, "an RNN that skips its input weights")
        require_supported(not self.projections, "an LSTM with a projection")

    @classmethod
    def of(
        cls, sizes: tuple[Value, ...], mode: str, input_mode: str, direction: str, projections: int
    ) -> _Network:
        layers, units, inputs = map(static_int, sizes, ("num_layers", "num_units", "input_size"))
        directions = _direction_count(direction)
        return cls(layers, units, inputs, mode, input_mode, directions, projections)

    def shapes(self, gates_joined: bool) -> tuple[list[Shape], list[Shape]]:
        """Those of the weights and of the biases, in the order of the flat parameters."""
        gates = _GATE_COUNTS[self.mode]
        rows, repeats = (gates * self.units, 1) if gates_joined else (self.units, gates)
        weights: list[Shape] = []
        for cell in range(self.layers * self.directions):
            inputs = self.inputs if cell < self.directions else self.directions * self.units
            weights += [(rows, inputs)] * repeats + [(rows, self.units)] * repeats
        return weights, [(rows,)] * len(weights)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shapes in self.shapes(True) for shape in shapes)

    def unpack(self, params: Value, gates_joined: bool) -> tuple[list[Value], list[Value]]:
        """The weights and the biases."""
        require_rank(params, 1, "params")
        require(params.size >= self.size, f"params must hold {self.size} values: {params.size}")
        weight_shapes, bias_shapes = self.shapes(gates_joined)
        pieces, start = [], 0
        for shape in weight_shapes + bias_shapes:
            end = start + math.prod(shape)
            pieces.append(p.reshape(p.index(params, slice(start, end)), shape))
            start = end
        return pieces[: len(weight_shapes)], pieces[len(weight_shapes) :]

    def cells(self, params: Value) -> list[_Cell]:
        weights, biases = self.unpack(params, gates_joined=True)
        return [_Cell(*weights[i : i + 2], *biases[i : i + 2]) for i in range(0, len(weights), 2)]


def _step(mode: str, from_input: Value, from_h: Value, h: Value, c: Value) -> tuple[Value, Value]:
    if mode == "lstm":
        i, f, candidate, o = split_gates(from_input + from_h, 4)
        c = p.sigmoid(f) * c + p.sigmoid(i) * p.tanh(candidate)
        return p.sigmoid(o) * p.tanh(c), c
    if mode == "gru":
        x_reset, x_update, x_candidate = split_gates(from_input, 3)
        h_reset, h_update, h_candidate = split_gates(from_h, 3)
        candidate = p.tanh(x_candidate + p.sigmoid(x_reset + h_reset) * h_candidate)
        return p.sigmoid(x_update + h_update) * (h - candidate) + candidate, c
    total = from_input + from_h
    return p.tanh(total) if mode == "rnn_tanh" else p.maximum(total, 0), c


def _run_cell(
    mode: str, cell: _Cell, x: Value, h: Value, c: Value, lengths: Value | None, backward: bool
) -> tuple[Value, Value, Value]:
    """The outputs and the last h and c. Past its length, a sequence keeps its state and gives 0."""
    from_inputs = p.matmul(x, transposed(cell.input_weights)) + cell.input_bias
    order = slice(None, None, -1 if backward else 1)
    outputs = []
    for time in range(x.shape[0])[order]:
        from_h = p.matmul(h, transposed(cell.recurrent_weights)) + cell.recurrent_bias
        new_h, new_c = _step(mode, p.index(from_inputs, time), from_h, h, c)
        if lengths is None:
            h, c = new_h, new_c
            outputs.append(h)
        else:
            is_live = p.expand_dims(lengths, 1) > time
            h, c = p.select(is_live, new_h, h), p.select(is_live, new_c, c)
            outputs.append(p.select(is_live, new_h, 0))
    return p.stack(outputs[order]), h, c


def _run_network(
    network: _Network, params: Value, x: Value, h: Value, c: Value, lengths: Value | None
) -> tuple[Value, Value, Value]:
    outputs, last_h, last_c = [], [], []
    for number, cell in enumerate(network.cells(params)):
        state = p.index(h, number), p.index(c, number)
        backward = number % network.directions == 1
        y, cell_h, cell_c = _run_cell(network.mode, cell, x, *state, lengths, backward)
        outputs.append(y)
        last_h.append(cell_h)
        last_c.append(cell_c)
        if len(outputs) == network.directions:
            x, outputs = p.concat(outputs, 2), []
    return x, p.stack(last_h), p.stack(last_c)


@op("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(
    x: Value,
    h: Value,
    c: Value,
    params: Value,
    lengths: Value | None = None,
    *,
    node: NodeContext,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    dropout: float,
    is_training: bool,
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Value]:
    """Keras always sets `is_training`, which changes the result only through dropout."""
    require_rank(x, 3, "input")
    require_rank(h, 3, "input_h")
    has_c = rnn_mode == "lstm"
    if has_c and not num_proj:
        require_shapes(h.shape, input_c=c)

    def time_first(tensor: Value) -> Value:
        return tensor if time_major else p.transpose(tensor, (1, 0, 2))

    x, h, c = (p.widen(time_first(tensor)) for tensor in (x, h, c if has_c and not num_proj else h))
    (steps, batch, inputs), (cells, _, units) = x.shape, h.shape
    directions = _direction_count(direction)
    network = _Network(
        cells // directions, units, inputs, rnn_mode, input_mode, directions, num_proj
    )
    require_shapes((network.layers * directions, batch, units), input_h=h)
    require(steps > 0, "input must have at least one time step")
    require_supported(not (is_training and dropout and network.layers > 1), "dropout in CudnnRNN")
    require_supported(time_major or 1 in (cells, batch), "a batch-major RNN of several cells")
    if lengths is not None:
        require_shapes((batch,), sequence_lengths=lengths)
        effects.check((lengths >= 0) & (lengths <= steps), f"lengths must be in [0, {steps}]")

    results = _run_network(network, p.widen(params), x, h, c, lengths)
    outputs = [p.cast(time_first(result), params.dtype) for result in results[: 2 + has_c]]
    # The rest is a cell state that the mode lacks, and scratch space for the backward pass.
    return outputs + [p.zeros((), dtype.storage) for dtype in node.output_dtypes[len(outputs) :]]


@op("CudnnRNNParamsSize")
def params_size(
    *sizes: Value, node: NodeContext, rnn_mode: str, input_mode: str, direction: str, num_proj: int
) -> Value:
    network = _Network.of(sizes, rnn_mode, input_mode, direction, num_proj)
    return p.constant(np.array([network.size]), node.output_dtypes[0].storage)


@op("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def params_to_canonical(
    *inputs: Value,
    node: NodeContext,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    num_proj: int = 0,
) -> list[Value]:
    network = _Network.of(inputs[:3], rnn_mode, input_mode, direction, num_proj)
    weights, biases = network.unpack(inputs[3], gates_joined=False)
    require(
        len(node.output_dtypes) == 2 * len(weights),
        f"the RNN has {len(weights)} weights and as many biases",
    )
    return weights + biases


@op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def canonical_to_params(
    layers: Value,
    units: Value,
    inputs: Value,
    weights: list[Value],
    biases: list[Value],
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    num_proj: int = 0,
) -> Value:
    network = _Network.of((layers, units, inputs), rnn_mode, input_mode, direction, num_proj)
    for pieces, shapes in zip((weights, biases), network.shapes(gates_joined=False), strict=True):
        sizes, expected = [piece.size for piece in pieces], list(map(math.prod, shapes))
        require(sizes == expected, f"the parameters must have the sizes {expected}, got {sizes}")
    return p.concat([p.reshape(piece, (piece.size,)) for piece in weights + biases], 0)
