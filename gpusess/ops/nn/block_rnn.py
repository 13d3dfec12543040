"""The fused LSTM and GRU cells, and the LSTM over a sequence, with their gradients.

The loop over time is unrolled. Only the recurrent half of the weights is applied inside it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value


def split_gates(x: Value, count: int) -> list[Value]:
    """Equal parts of the last axis."""
    size = x.shape[-1] // count
    return [p.index_axis(x, -1, slice(i * size, (i + 1) * size)) for i in range(count)]


def transposed(matrix: Value) -> Value:
    return p.transpose(matrix, (1, 0))


def require_shapes(shape: Shape, **tensors: Value) -> None:
    for name, x in tensors.items():
        require(x.shape == shape, f"{name} must have shape {list(shape)}, got {list(x.shape)}")


def _split_weights(weights: Value, inputs: int) -> tuple[Value, Value]:
    """The rows for the input, and those for the previous output."""
    return p.index(weights, slice(inputs)), p.index(weights, slice(inputs, None))


class _Step(NamedTuple):
    """What one step computes, in the order of the ops' outputs. `h` is the cell's output."""

    input_gate: Value
    state: Value
    forget_gate: Value
    output_gate: Value
    candidate: Value
    squashed_state: Value
    h: Value


@dataclass
class _Lstm:
    """An LSTM cell. The V2 ops order its gates i, f, c, o; the others i, c, f, o."""

    weights: Value
    input_peephole: Value
    forget_peephole: Value
    output_peephole: Value
    bias: Value
    use_peephole: bool
    forget_comes_second: bool

    @classmethod
    def of(cls, inputs: tuple[Value, ...], node: NodeContext, use_peephole: bool) -> _Lstm:
        """From x (of one step or of all), cs_prev, h_prev, w, wci, wcf, wco and b."""
        x, state, h, w, wci, wcf, wco, b = inputs
        require_rank(x, 3 if node.type.startswith("Block") else 2, "x")
        require_rank(state, 2, "cs_prev")
        units = state.shape[1]
        require_shapes((x.shape[-2], units), cs_prev=state, h_prev=h)
        require_shapes((x.shape[-1] + units, 4 * units), w=w)
        require_shapes((4 * units,), b=b)
        if use_peephole:
            require_shapes((units,), wci=wci, wcf=wcf, wco=wco)
        return cls(w, wci, wcf, wco, b, use_peephole, node.type.endswith("V2"))

    def _reordered(self, gates: list[Value]) -> list[Value]:
        """From the order i, c, f, o to that of the weights, or back."""
        i, second, third, o = gates
        return [i, third, second, o] if self.forget_comes_second else gates

    def step(self, gates: Value, state: Value, forget_bias: float, cell_clip: float) -> _Step:
        i, c, f, o = self._reordered(split_gates(gates, 4))
        if forget_bias:
            f += forget_bias
        if self.use_peephole:
            i, f = i + state * self.input_peephole, f + state * self.forget_peephole
        i, c, f = p.sigmoid(i), p.tanh(c), p.sigmoid(f)
        state = i * c + f * state
        if cell_clip > 0:
            state = p.clip(state, -cell_clip, cell_clip)
        o = p.sigmoid(o + state * self.output_peephole if self.use_peephole else o)
        return _Step(i, state, f, o, c, p.tanh(state), o * p.tanh(state))

    def step_back(
        self, step: _Step, old_state: Value, by_state: Value, by_h: Value
    ) -> tuple[Value, Value]:
        """The gradients by the old state and by the gates. As in TensorFlow, no clip stops them."""
        i, _, f, o, c, squashed, _ = step
        by_o = o * (1 - o) * by_h * squashed
        by_state += (1 - squashed * squashed) * by_h * o
        if self.use_peephole:
            by_state += by_o * self.output_peephole
        by_i = i * (1 - i) * by_state * c
        by_c = (1 - c * c) * by_state * i
        by_f = f * (1 - f) * by_state * old_state
        by_old_state = by_state * f
        if self.use_peephole:
            by_old_state += by_i * self.input_peephole + by_f * self.forget_peephole
        return by_old_state, p.concat(self._reordered([by_i, by_c, by_f, by_o]), 1)

    def peephole_gradients(self, by_gates: Value, old_state: Value, state: Value) -> list[Value]:
        if not self.use_peephole:
            peepholes = self.input_peephole, self.forget_peephole, self.output_peephole
            return [p.zeros(x.shape, x.dtype) for x in peepholes]
        by_i, _, by_f, by_o = self._reordered(split_gates(by_gates, 4))
        products = by_i * old_state, by_f * old_state, by_o * state
        return [p.reduce("sum", x, range(x.ndim - 1)) for x in products]


@op("LSTMBlockCell")
def lstm_cell(
    *inputs: Value, node: NodeContext, forget_bias: float, cell_clip: float, use_peephole: bool
) -> _Step:
    cell = _Lstm.of(inputs, node, use_peephole)
    x, state, h = inputs[:3]
    gates = p.matmul(p.concat([x, h], 1), cell.weights) + cell.bias
    return cell.step(gates, state, forget_bias, cell_clip)


@op("LSTMBlockCellGrad")
def lstm_cell_grad(*inputs: Value, node: NodeContext, use_peephole: bool) -> tuple[Value, ...]:
    cell, old_state = _Lstm.of(inputs[:8], node, use_peephole), inputs[1]
    for tensor in inputs[8:]:
        require_shapes(old_state.shape, each_activation_and_gradient=tensor)
    *activations, by_state, by_h = inputs[8:]
    step = _Step._make([*activations, inputs[2]])  # The op is not given h, and has no use for it.
    by_old_state, by_gates = cell.step_back(step, old_state, by_state, by_h)
    return by_old_state, by_gates, *cell.peephole_gradients(by_gates, old_state, step.state)


def _step_count(seq_len_max: Value, x: Value) -> int:
    count = static_int(seq_len_max, "seq_len_max")
    require(0 <= count <= x.shape[0], f"seq_len_max must be in [0, {x.shape[0]}], got {count}")
    return count


def _over_time(steps: list[Value], shape: Shape, like: Value) -> Value:
    """The steps stacked, followed by zeros up to a shape."""
    rest = p.zeros((shape[0] - len(steps), *shape[1:]), like.dtype)
    return p.concat([*(p.expand_dims(x, 0) for x in steps), rest], 0)


@op("BlockLSTM", "BlockLSTMV2")
def block_lstm(
    seq_len_max: Value,
    *inputs: Value,
    node: NodeContext,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0.0,
) -> list[Value]:
    cell = _Lstm.of(inputs, node, use_peephole)
    x, state, h = inputs[:3]
    input_weights, recurrent_weights = _split_weights(cell.weights, x.shape[2])
    from_inputs = p.matmul(x, input_weights) + cell.bias
    steps = []
    for time in range(_step_count(seq_len_max, x)):
        gates = p.index(from_inputs, time) + p.matmul(h, recurrent_weights)
        steps.append(cell.step(gates, state, forget_bias, cell_clip))
        state, h = steps[-1].state, steps[-1].h
    shape = (x.shape[0], *h.shape)
    return [_over_time([step[i] for step in steps], shape, x) for i in range(len(_Step._fields))]


@op("BlockLSTMGrad", "BlockLSTMGradV2")
def block_lstm_grad(
    seq_len_max: Value, *inputs: Value, node: NodeContext, use_peephole: bool
) -> tuple[Value, ...]:
    cell = _Lstm.of(inputs[:8], node, use_peephole)
    x, first_state, first_h = inputs[:3]
    for tensor in inputs[8:]:
        require_shapes((x.shape[0], *first_h.shape), each_activation_and_gradient=tensor)
    count = _step_count(seq_len_max, x)
    *activations, by_states, by_hs = (p.index(tensor, slice(count)) for tensor in inputs[8:])
    history = _Step._make(activations)
    old_states, old_hs = (
        p.index(p.concat([p.expand_dims(first, 0), later], 0), slice(count))
        for first, later in ((first_state, history.state), (first_h, history.h))
    )
    input_weights, recurrent_weights = _split_weights(cell.weights, x.shape[2])

    by_state = by_h = p.zeros(first_h.shape, x.dtype)
    backward = []
    for time in reversed(range(count)):
        by_state, by_gates = cell.step_back(
            _Step._make(p.index(tensor, time) for tensor in history),
            p.index(old_states, time),
            by_state + p.index(by_states, time),
            by_h + p.index(by_hs, time),
        )
        by_h = p.matmul(by_gates, transposed(recurrent_weights))
        backward.append(by_gates)
    by_gates = _over_time(backward[::-1], (count, x.shape[1], cell.bias.size), x)

    by_x = p.pad(p.matmul(by_gates, transposed(input_weights)), [(0, x.shape[0] - count)])
    seen = p.concat([p.index(x, slice(count)), old_hs], 2)
    by_weights = p.contract(p.move_axis(seen, 2, 0), by_gates, depth=2)
    by_peepholes = cell.peephole_gradients(by_gates, old_states, history.state)
    return by_x, by_state, by_h, by_weights, *by_peepholes, p.reduce("sum", by_gates, (0, 1))


def _require_gru_shapes(
    x: Value, h: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value
) -> None:
    require_rank(x, 2, "x")
    require_rank(h, 2, "h_prev")
    (batch, inputs), units = x.shape, h.shape[1]
    require_shapes((batch, units), h_prev=h)
    require_shapes((inputs + units, 2 * units), w_ru=w_ru)
    require_shapes((inputs + units, units), w_c=w_c)
    require_shapes((2 * units,), b_ru=b_ru)
    require_shapes((units,), b_c=b_c)


@op("GRUBlockCell")
def gru_cell(*inputs: Value) -> tuple[Value, ...]:
    _require_gru_shapes(*inputs)
    x, h, gate_weights, candidate_weights, gate_bias, candidate_bias = inputs
    gates = p.sigmoid(p.matmul(p.concat([x, h], 1), gate_weights) + gate_bias)
    reset, update = split_gates(gates, 2)
    candidate = p.tanh(p.matmul(p.concat([x, h * reset], 1), candidate_weights) + candidate_bias)
    return reset, update, candidate, update * (h - candidate) + candidate


@op("GRUBlockCellGrad")
def gru_cell_grad(*inputs: Value) -> tuple[Value, ...]:
    _require_gru_shapes(*inputs[:6])
    x, h, gate_weights, candidate_weights, _, _, reset, update, candidate, by_output = inputs
    require_shapes(h.shape, r=reset, u=update, c=candidate, d_h=by_output)

    def through(weights: Value, gradient: Value) -> list[Value]:
        return [p.matmul(gradient, transposed(w)) for w in _split_weights(weights, x.shape[1])]

    by_candidate = by_output * (1 - update) * (1 - candidate * candidate)
    by_update = by_output * (h - candidate) * update * (1 - update)
    x_through_candidate, by_reset_h = through(candidate_weights, by_candidate)
    by_gates = p.concat([by_reset_h * h * reset * (1 - reset), by_update], 1)
    x_through_gates, h_through_gates = through(gate_weights, by_gates)
    by_h = h_through_gates + by_reset_h * reset + by_output * update
    return x_through_gates + x_through_candidate, by_h, by_candidate, by_gates
