"""Control flow of both kinds, updates of variables, and unrolled recurrences."""

import functools

import numpy as np

from tests.compiler.random_graphs import draft
from tests.compiler.random_graphs.draft import (
    ALL,
    BOOL,
    INT32,
    INT64,
    WIDE_FLOATS,
    Draft,
    Node,
    emit_all,
    expect_all,
)
from tests.compiler.random_graphs.elementwise_steps import ADD, SUBTRACT
from tests.compiler.random_graphs.enclosure import exactly, pointwise
from tests.compiler.random_graphs.movement_steps import joined, sliced, stacked
from tests.compiler.random_graphs.reduction_steps import product

STEPS = []
step = functools.partial(draft.step, STEPS)


class Body:
    """A random function from a tensor to another of the same dtype and shape."""

    def __init__(self, g, x):
        inner = Draft(g.getrandbits(64), g.steps, is_inner=True)
        self.parameter = Node("parameter", None, None, (), x.sample)
        inner.nodes.append(self.parameter)
        inner.grow(g.randint(1, 4))
        self.result = [y for y in inner.nodes if (y.dtype, y.shape) == (x.dtype, x.shape)][-1]

    def emit(self, net, tensor):
        return emit_all(net, [self.result], {self.parameter: tensor})

    def expect(self, enclosure):
        return expect_all(0, [self.result], {self.parameter: enclosure})[0]

    def __repr__(self):
        labels = []
        draft.compute(self.result, {}, lambda node, *_: labels.append(repr(node)))
        return f"{{{'; '.join(labels)}}}"


@step(ALL, 1)
def cond(g, x):
    if g.is_inner:
        return None
    then, otherwise = Body(g, x), Body(g, x)
    kind = g.choice(["switch_cond", "function_if"])

    def emit(net, predicate, tensor):
        return getattr(net, kind)(predicate, then.emit, otherwise.emit, [tensor])[0]

    def expect(_, predicate, enclosure):
        return (then if predicate.centre else otherwise).expect(enclosure)

    return g.custom(f"{kind} {then} {otherwise}", emit, expect, [g.fresh((), BOOL), x])


@step(ALL, 1)
def loop(g, x):
    if g.is_inner:
        return None
    body, kind = Body(g, x), g.choice(["frame_while", "function_while"])

    def goes_on(net, remaining, _):
        return net.op("Greater", remaining, 0)

    def iterate(net, remaining, tensor):
        return [net.op("Sub", remaining, 1), *body.emit(net, tensor)]

    def emit(net, trips, tensor):
        return getattr(net, kind)(goes_on, iterate, [trips, tensor])[1]

    def expect(_, trips, enclosure):
        for _ in range(trips.centre):
            enclosure = body.expect(enclosure)
        return enclosure

    return g.custom(f"{kind} {body}", emit, expect, [g.integers((), INT32, 5), x])


@step((*WIDE_FLOATS, INT32, INT64), 1)
def update_variable(g, x):
    if g.is_inner:
        return None
    name, rule = g.choice([("AssignAddVariableOp", ADD), ("AssignSubVariableOp", SUBTRACT)])
    initial = g.arrays(x.shape, x.dtype)

    def emit(net, tensor):
        handle = net.assigned_variable(initial)
        updated = net.read(handle, x.dtype, after=[net.op(name, handle, tensor)])
        net.final_values[updated] = net.read(handle, x.dtype)
        return updated

    def expect(round_number, change):
        return rule(x.dtype, exactly(initial[round_number]), change)

    return g.custom(name, emit, expect, [x])


@step(WIDE_FLOATS, 1.5)
def recurrence(g, x):
    """`state = tanh([input, state] @ weights)`, for each slice of `x` along an axis."""
    if x.rank != 3 or not x.size or x.shape[-1] > 200:
        x = g.fresh((g.randint(1, 9), g.randint(1, 9), g.choice((1, 3, 16, 21))), x.dtype, "feed")
    axis, width, units = g.randint(0, 1), x.shape[-1], g.choice((1, 4, 16, 19))
    times = list(range(x.shape[axis]))[:: g.choice((1, 1, -1, 2))][:6]
    shapes = [(width + units, units)] if g.chance(0.5) else [(width, units), (units, units)]
    weights = [g.weights(shape, x.dtype, 4 * (width + units)) for shape in shapes]
    states = [g.fresh((x.shape[1 - axis], units), x.dtype, is_finite=True)]
    for time in times:
        parts = [sliced(g, x, [slice(None)] * axis + [time]), states[-1]]
        if len(weights) == 1:
            mixed = product(g, joined(g, parts, 1), weights[0])
        else:
            mixed = g.op("AddV2", ADD, *map(functools.partial(product, g), parts, weights))
        states.append(g.op("Tanh", pointwise(np.tanh, 8), mixed))
    return stacked(g, states[1:], axis) if g.chance(0.5) else states[-1]
