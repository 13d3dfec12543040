"""Where an op's stream comes from: the node's own state, a seed, or a key and a counter."""

from __future__ import annotations

import secrets

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.random.philox import Stream, join_words
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.resources import Variable
from gpusess.primitives import Array, Value

# What TensorFlow sets aside for each number drawn, so that rejection sampling never runs out.
BLOCKS_PER_SAMPLE = 256

_CONTAINER = "<random streams>"
_SEED_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_PHILOX, _THREEFRY, _AUTO_SELECT = 1, 2, 3


def _state_of(node: NodeContext, seed: int, seed2: int) -> Variable:
    def start() -> Variable:
        key, high = (seed, seed2) if seed or seed2 else (secrets.randbits(63), secrets.randbits(63))
        state = Variable(node.name, np.dtype(np.uint64))
        state.is_volatile = True
        state.assign(np.array([0, high, key], np.int64).view(np.uint64))
        return state

    return node.resources.find_or_create(_CONTAINER, node.name, Variable, start)


def reserve(node: NodeContext, seed: int, seed2: int, blocks: int) -> Stream:
    """The node's stream, which then moves on by that many blocks. Seeds (0, 0) mean any seeds."""
    state = _state_of(node, seed, seed2)
    stream = Stream.unpack(effects.read(state))
    effects.write(state, stream.skip(blocks).pack())
    return stream


def reserve_on_host(node: NodeContext, seed: int, seed2: int, blocks: int) -> Stream:
    """`reserve` for a host op, as constants."""
    state = _state_of(node, seed, seed2)
    with node.resources.lock:
        stream = Stream.unpack(p.constant(state.array))
        state.assign(stream.skip(blocks).pack().array)
    return stream


def _as_unsigned(x: Value) -> Value:
    return x if x.dtype == np.uint64 else p.bitcast(p.cast(x, np.int64), np.uint64)


def _from_seed(seed: Value) -> Stream:
    require(seed.shape == (2,), f"seed must have shape [2], not {list(seed.shape)}")
    seed = _as_unsigned(seed)
    scrambler = p.constant(_SEED_SCRAMBLING_KEY, np.uint64)
    a, b, c, d = Stream(p.index(seed, 0), p.index(seed, 1), scrambler).blocks_at(0)
    return Stream(p.zeros((), np.uint64), join_words(c, d), join_words(a, b))


def _require_philox(algorithm: Value) -> None:
    require_rank(algorithm, 0, "alg")
    chosen = int(algorithm.array)
    require_supported(chosen != _THREEFRY, "The ThreeFry algorithm")
    require(chosen in (_PHILOX, _AUTO_SELECT), f"Unsupported algorithm id: {chosen}")


def _from_key(key: Value, counter: Value, algorithm: Value) -> Stream:
    _require_philox(algorithm)
    require(key.shape == (1,), f"key must have shape [1], not {list(key.shape)}")
    require(
        counter.ndim == 1 and counter.size >= 2,
        f"counter must be a vector of at least 2 numbers, got shape {list(counter.shape)}",
    )
    return Stream(p.index(counter, 0), p.index(counter, 1), p.index(key, 0))


def stateless(*source: Value | Array) -> Stream:
    """The stream of a stateless op, whose inputs are either a seed, or key, counter and alg."""
    values = [x if isinstance(x, Value) else p.constant(x) for x in source]
    return _from_seed(*values) if len(values) == 1 else _from_key(*values)


@op("StatelessRandomGetAlg")
def get_algorithm() -> Value:
    return p.constant(_PHILOX, np.int32)


@op("StatelessRandomGetKeyCounter")
def get_key_counter(seed: Value) -> tuple[Value, Value]:
    low, high, key = _from_seed(seed)
    return p.stack([key]), p.stack([low, high])


@op("StatelessRandomGetKeyCounterAlg")
def get_key_counter_algorithm(seed: Value) -> tuple[Value, ...]:
    return *get_key_counter(seed), get_algorithm()


@op("RngReadAndSkip")
def read_and_skip(generator: Variable, algorithm: Value, samples: Value) -> Value:
    _require_philox(algorithm)
    require_rank(samples, 0, "delta")
    state = effects.read(generator)
    require(
        state.dtype == np.int64 and state.ndim == 1 and state.size >= 3,
        f"the state must be a vector of at least 3 int64, got {state.dtype}{list(state.shape)}",
    )
    moved = Stream.unpack(_as_unsigned(state)).skip(_as_unsigned(samples) * BLOCKS_PER_SAMPLE)
    unused = p.index(state, slice(3, None))
    effects.write(generator, p.concat([p.bitcast(moved.pack(), np.int64), unused], 0))
    return p.index(state, slice(3))


@op("RngSkip")
def skip(generator: Variable, algorithm: Value, samples: Value) -> None:
    read_and_skip(generator, algorithm, samples)
