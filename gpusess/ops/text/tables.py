"""Lookup tables, as dictionaries of Python values."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpusess.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from gpusess.locks import fork_safe_lock
from gpusess.ops.arguments import require
from gpusess.ops.resources import Resource
from gpusess.ops.text.arrays import elements
from gpusess.ops.text.hashing import MASK_64, murmur_hash
from gpusess.primitives import Array, Dtype, Shape


def _entries(x: Array, entry_shape: Shape) -> list[Any]:
    """An array's scalars, or its vectors as tuples."""
    if not entry_shape:
        return elements(x)
    count = math.prod(x.shape[: x.ndim - len(entry_shape)])
    return list(map(tuple, x.reshape(count, math.prod(entry_shape)).tolist()))


class Table(Resource):
    """A table that can be changed at any time."""

    key_shape: Shape = ()

    def __init__(self, key_dtype: Dtype, value_dtype: Dtype, value_shape: Shape = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self.entries: dict[Any, Any] = {}
        self.lock = fork_safe_lock()

    def require_dtypes(self, key_dtype: Dtype, value_dtype: Dtype) -> None:
        if key_dtype != self.key_dtype or value_dtype != self.value_dtype:
            raise InvalidArgumentError.of(
                f"the table maps {self.key_dtype} to {self.value_dtype}, "
                f"not {key_dtype} to {value_dtype}"
            )

    def _keys(self, keys: Array) -> list[Any]:
        return elements(keys)

    def _shape_of_values(self, keys: Array) -> Shape:
        return keys.shape[: keys.ndim - len(self.key_shape)] + self.value_shape

    def _pairs(self, keys: Array, values: Array) -> Iterable[tuple[Any, Any]]:
        self.require_dtypes(keys.dtype, values.dtype)
        listed, shape = self._keys(keys), self._shape_of_values(keys)
        require(
            values.shape == shape,
            f"Expected shape {list(shape)} for the values, got {list(values.shape)}",
        )
        return zip(listed, _entries(values, self.value_shape), strict=True)

    def find(self, keys: Array, default: Array) -> Array:
        """There is one default for all keys, or one for each."""
        self.require_dtypes(keys.dtype, default.dtype)
        listed, shape = self._keys(keys), self._shape_of_values(keys)
        if default.shape not in (self.value_shape, shape):
            raise InvalidArgumentError.of(
                f"Expected shape {list(self.value_shape)} or {list(shape)} for the default value, "
                f"got {list(default.shape)}"
            )
        found = map(self.entries.get, listed, itertools.cycle(_entries(default, self.value_shape)))
        if self.value_shape:
            return np.array(list(found), self.value_dtype).reshape(shape)
        return np.fromiter(found, self.value_dtype, len(listed)).reshape(shape)

    def insert(self, keys: Array, values: Array) -> None:
        with self.lock:
            self.entries.update(self._pairs(keys, values))

    def remove(self, keys: Array) -> None:
        self.require_dtypes(keys.dtype, self.value_dtype)
        with self.lock:
            for key in self._keys(keys):
                self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        self.entries = dict(self._pairs(keys, values))

    def export(self) -> tuple[Array, Array]:
        entries = self.entries.copy()
        values = np.array(list(entries.values()), self.value_dtype)
        keys = np.array(list(entries), self.key_dtype)
        return keys, values.reshape(len(entries), *self.value_shape)


class StaticTable(Table):
    """A table that is filled once, before its first use."""

    is_initialized = False

    def initialize(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        entries: dict[Any, Any] = {}
        for key, value in pairs:
            if (first := entries.setdefault(key, value)) is not value and first != value:
                raise FailedPreconditionError.of(
                    f"HashTable has different value for same key: {key!r} has {first!r} "
                    f"and {value!r}"
                )
        with self.lock:
            # Like TensorFlow, take a second filling of the same size for a repeat of the first.
            if not self.is_initialized:
                self.entries, self.is_initialized = entries, True
            elif len(entries) != len(self.entries):
                raise FailedPreconditionError.of("Table was already initialized with other data.")

    def find(self, keys: Array, default: Array) -> Array:
        if not self.is_initialized:
            raise FailedPreconditionError.of("Table not initialized.")
        # TensorFlow's static table takes the first default for all keys.
        is_one_each = default.ndim and default.size and default.shape == keys.shape
        return super().find(keys, default.reshape(-1)[0, ...] if is_one_each else default)

    def load(self, keys: Array, values: Array) -> None:
        self.initialize(self._pairs(keys, values))

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError.of("a static table does not support insertion")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError.of("a static table does not support removal")

    def export(self) -> tuple[Array, Array]:
        if not self.is_initialized:
            raise AbortedError.of("HashTable is not initialized.")
        return super().export()


class DenseTable(Table):
    """A table whose keys may be vectors, and whose checkpoints hold TensorFlow's open-addressed
    buckets. Two keys are reserved, to mark buckets as empty and as deleted."""

    def __init__(
        self,
        reserved_keys: list[Array],
        value_dtype: Dtype,
        value_shape: Shape,
        bucket_count: int,
        max_load: float,
    ) -> None:
        super().__init__(reserved_keys[0].dtype, value_dtype, value_shape)
        self.key_shape = reserved_keys[0].shape
        require(
            len(self.key_shape) <= 1 and all(x.shape == self.key_shape for x in reserved_keys),
            "the empty and deleted keys must be scalars, or vectors of one length",
        )
        require(len(value_shape) <= 1, "a value must be a scalar or a vector")
        self.reserved = [_entries(key, self.key_shape)[0] for key in reserved_keys]
        require(
            len(set(self.reserved)) == len(reserved_keys), "the empty and deleted keys are equal"
        )
        require(0 < max_load < 1, f"max_load_factor must be between 0 and 1, got {max_load}")
        require(
            bucket_count >= 4 and bucket_count.bit_count() == 1,
            f"the number of buckets must be a power of 2 and at least 4, got {bucket_count}",
        )
        self.bucket_count, self.max_load = bucket_count, max_load

    def _keys(self, keys: Array) -> list[Any]:
        require(
            keys.shape[1:] == self.key_shape,
            f"expected a batch of keys of shape {list(self.key_shape)}, got {list(keys.shape)}",
        )
        listed = _entries(keys, self.key_shape)
        require(
            not any(key in listed for key in self.reserved),
            "Using the empty_key or deleted_key as a table key is not allowed",
        )
        return listed

    def insert(self, keys: Array, values: Array) -> None:
        with self.lock:
            needed = len(self.entries) + (len(keys) if keys.ndim else 1)
            super().insert(keys, values)
            while needed > self.bucket_count * self.max_load:
                self.bucket_count *= 2

    def load(self, keys: Array, values: Array) -> None:
        self.require_dtypes(keys.dtype, values.dtype)
        count = len(keys) if keys.ndim else 0
        require(
            count
            and keys.size == count * math.prod(self.key_shape)
            and values.size == count * math.prod(self.value_shape),
            f"keys of shape {list(keys.shape)} and values of shape {list(values.shape)} are not "
            "this table's buckets",
        )
        pairs = zip(
            _entries(keys.reshape(count, *self.key_shape), self.key_shape),
            _entries(values.reshape(count, *self.value_shape), self.value_shape),
            strict=True,
        )
        with self.lock:
            self.entries = {key: value for key, value in pairs if key not in self.reserved}
            self.bucket_count = 1 << (count - 1).bit_length()

    def export(self) -> tuple[Array, Array]:
        with self.lock:
            entries, count = self.entries.copy(), self.bucket_count
        keys = np.empty((count, math.prod(self.key_shape)), self.key_dtype)
        values = np.empty((count, math.prod(self.value_shape)), self.value_dtype)
        keys[:] = np.array(self.reserved[0], self.key_dtype)
        values[:] = b"" if self.value_dtype.kind == "O" else 0
        taken: set[int] = set()
        for key, value in entries.items():
            bucket, probes = _bucket_hash(key) % count, 0
            while bucket in taken:
                probes += 1
                bucket = (bucket + probes) % count
            taken.add(bucket)
            keys[bucket], values[bucket] = key, value
        return keys, values


def _bucket_hash(key: Any) -> int:
    def combine(a: int, b: int) -> int:
        return (a ^ (b + 0x9E3779B97F4A7800 + (a << 10) + (a >> 4))) & MASK_64

    parts = key if isinstance(key, tuple) else (key,)
    hashes = [murmur_hash(x) if isinstance(x, bytes) else x & MASK_64 for x in parts]
    return hashes[0] if len(hashes) == 1 else functools.reduce(combine, hashes, 0)
