"""Compiles functions of primitives for the CPU, without a graph or a session."""

import numpy as np

from gpusess.compiler.function import Function
from gpusess.primitives.value import parameter
from gpusess_cpu.device import CpuDevice


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.RandomState(seed).standard_normal(shape), dtype)


def trace(compute, *arrays):
    """`compute` takes a Value for each array, and gives a Value or a list of them."""
    inputs = tuple(parameter(x.shape, x.dtype) for x in arrays)
    results = compute(*inputs)
    outputs = tuple(results) if isinstance(results, list) else (results,)
    return Function(inputs, outputs, (True,) * len(inputs), (True,) * len(outputs))


def compiled(compute, *arrays, threads=1):
    return CpuDevice(0, threads).compile(trace(compute, *arrays))


def run(compute, *arrays, threads=1):
    results = compiled(compute, *arrays, threads=threads).run(*arrays)
    return results if len(results) > 1 else results[0]
