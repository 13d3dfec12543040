"""Linear algebra on stacks of small real matrices, unrolled into one step for each column.

Every step works on the whole stack, and the steps merge into a few launches.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Value, linalg

_LARGEST_SIDE = 16
_FIRST, _REST, _ALL = slice(1), slice(1, None), slice(None)


def unrolled(value: Value) -> Value | None:
    """None unless the value is linear algebra that this module does."""
    if value.primitive not in _ALGORITHMS or value.dtype.kind != "f":
        return None
    if not 0 < value.inputs[0].shape[-1] <= _LARGEST_SIDE:
        return None
    return _ALGORITHMS[value.primitive](*value.inputs)


def _part(x: Value, rows: slice, columns: slice) -> Value:
    return p.index_axis(p.index_axis(x, -2, rows), -1, columns)


def _cholesky(x: Value) -> Value:
    size, columns, is_positive = x.shape[-1], [], []
    for done in range(size):
        pivot = _part(x, _FIRST, _FIRST)
        is_positive.append(pivot > 0)
        column = _part(x, _ALL, _FIRST) / p.sqrt(pivot)
        columns.append(p.pad(column, [(0, 0)] * (x.ndim - 2) + [(done, 0)]))
        below = _part(column, _REST, _ALL)
        x = _part(x, _REST, _REST) - below * p.move_axis(below, -1, -2)
    is_above_diagonal = p.constant(~np.tri(size, dtype=bool))
    is_kept = functools.reduce(operator.and_, is_positive) | is_above_diagonal
    return p.select(is_kept, p.concat(columns, -1), np.nan)


def _solve_lower(lower: Value, rhs: Value) -> Value:
    rows = []
    for _ in range(lower.shape[-1]):
        rows.append(_part(rhs, _FIRST, _ALL) / _part(lower, _FIRST, _FIRST))
        rhs = _part(rhs, _REST, _ALL) - _part(lower, _REST, _FIRST) * rows[-1]
        lower = _part(lower, _REST, _REST)
    return p.concat(rows, -2)


def _eliminate(x: Value) -> tuple[list[Value], list[Value]]:
    """Gaussian elimination with partial pivoting. Gives the rows of the upper factor, each from
    its diagonal on, and for each whether it was swapped into place."""
    rows, swaps = [], []
    while count := x.shape[-2]:
        magnitudes = p.absolute(_part(x, _ALL, _FIRST))
        is_smaller = magnitudes < p.reduce("max", magnitudes, [-2], keepdims=True)
        numbers = p.reshape(p.iota(count, np.int32), (count, 1))
        chosen = p.reduce("min", p.select(is_smaller, count, numbers), [-2], keepdims=True)
        is_chosen = p.equal(numbers, chosen)
        row = p.reduce("sum", p.select(is_chosen, x, 0), [-2], keepdims=True)
        others = _part(p.select(is_chosen, _part(x, _FIRST, _ALL), x), _REST, _ALL)
        pivot = _part(row, _ALL, _FIRST)
        factors = _part(others, _ALL, _FIRST) / p.select(p.equal(pivot, 0), 1, pivot)
        x = _part(others, _ALL, _REST) - factors * _part(row, _ALL, _REST)
        rows.append(row)
        swaps.append(chosen > 0)
    return rows, swaps


def _solve(matrix: Value, rhs: Value) -> Value:
    size, stack = matrix.shape[-1], [(0, 0)] * (matrix.ndim - 1)
    rows, _ = _eliminate(p.concat([matrix, rhs], -1))
    reduced = p.concat([p.pad(row, [*stack, (done, 0)]) for done, row in enumerate(rows)], -2)
    upper, rhs = _part(reduced, _ALL, slice(size)), _part(reduced, _ALL, slice(size, None))
    zero_pivots = (p.equal(_part(row, _ALL, _FIRST), 0) for row in rows)
    solution = linalg.solve_triangular(upper, rhs, is_lower=False)
    return p.select(functools.reduce(operator.or_, zero_pivots), np.nan, solution)


def _log_determinant(x: Value) -> Value:
    rows, swaps = _eliminate(x)
    pivots = p.concat([_part(row, _ALL, _FIRST) for row in rows], -1)
    signs = p.select(p.equal(pivots, 0), 0, p.select(pivots < 0, -1, p.constant(1, x.dtype)))
    signs = p.select(p.concat(swaps, -1), -signs, signs)
    logarithm = p.reduce("sum", p.log(p.absolute(pivots)), [-1])
    both = p.concat([p.reduce("prod", signs, [-1]), logarithm], -1)
    has_nan = p.expand_dims(p.reduce("max", p.is_nan(x), [-2, -1]), -1)
    return p.select(p.is_nan(logarithm) | has_nan, np.nan, both)


_ALGORITHMS: dict[p.Primitive, Callable[..., Value]] = {
    linalg.CHOLESKY: _cholesky,
    linalg.SOLVE_LOWER: _solve_lower,
    linalg.SOLVE: _solve,
    linalg.LOG_DETERMINANT: _log_determinant,
}
