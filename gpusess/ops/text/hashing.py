"""The three hash functions that TensorFlow puts strings into buckets with."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable

import numpy as np

from gpusess.ops.arguments import require
from gpusess.ops.array.partitioning import FEW
from gpusess.ops.registry import host_op
from gpusess.ops.text.arrays import each, scalar
from gpusess.primitives import Array

MASK_64 = 2**64 - 1


@functools.cache
def fingerprint_function() -> Callable[[bytes], int]:
    """FarmHash's Fingerprint64."""
    import farmhash  # Here, so that models without hashing do not wait for it.

    function: Callable[[bytes], int] = farmhash.Fingerprint64
    return function


def _words(data: bytes) -> tuple[tuple[int, ...], int]:
    """The whole little-endian 64-bit words, and the bytes after them as one more."""
    count = len(data) // 8
    return struct.unpack_from(f"<{count}Q", data), int.from_bytes(data[8 * count :], "little")


def murmur_hash(data: bytes) -> int:
    """MurmurHash64A with TensorFlow's seed, which it calls Hash64."""
    multiplier = 0xC6A4A7935BD1E995
    state = 0xDECAFCAFFE ^ (len(data) * multiplier & MASK_64)
    words, tail = _words(data)
    for word in words:
        word = word * multiplier & MASK_64
        state = (state ^ (word ^ word >> 47) * multiplier) * multiplier & MASK_64
    if len(data) % 8:
        state = (state ^ tail) * multiplier & MASK_64
    state = (state ^ state >> 47) * multiplier & MASK_64
    return state ^ state >> 47


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (64 - bits)) & MASK_64


def _sip_rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = (a + b) & MASK_64, (c + d) & MASK_64
        a, b, d = _rotated(a, 32), _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = (a + d) & MASK_64, (c + b) & MASK_64
        c, b, d = _rotated(c, 32), _rotated(b, 17) ^ c, _rotated(d, 21) ^ a
    return a, b, c, d


def sip_hash(key: tuple[int, int], data: bytes) -> int:
    """SipHash-2-4."""
    initial = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = (word ^ (key[i % 2] & MASK_64) for i, word in enumerate(initial))
    words, tail = _words(data)
    for word in (*words, tail | (len(data) & 0xFF) << 56):
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def _buckets(function: Callable[[bytes], int], strings: Array, count: int) -> Array:
    require(count >= 1, f"num_buckets must be positive, got {count}")
    if strings.size <= FEW:
        return each(lambda text: function(text) % count, strings, np.int64)
    return (each(function, strings, np.uint64) % np.uint64(count)).view(np.int64)


@host_op("StringToHashBucketFast")
def bucket_fast(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(fingerprint_function(), strings, num_buckets)


@host_op("StringToHashBucket")
def bucket(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(murmur_hash, strings, num_buckets)


@host_op("StringToHashBucketStrong")
def bucket_strong(strings: Array, *, num_buckets: int, key: list[int]) -> Array:
    require(len(key) == 2, f"the key must have 2 elements, got {len(key)}")
    return _buckets(functools.partial(sip_hash, (key[0], key[1])), strings, num_buckets)


@host_op("Fingerprint")
def fingerprint(data: Array, method: Array) -> Array:
    require(scalar(method, "method") == b"farmhash64", "the only method is farmhash64")
    require(data.ndim, "data must be at least a vector")
    function = fingerprint_function()
    is_text = data.dtype.kind == "O"
    if is_text:
        data = each(function, data, "<u8")
    # One string to a row is hashed once; several are hashed, and then their hashes are.
    if not is_text or data.size != len(data):
        data = np.array([function(data[i, ...].tobytes()) for i in range(len(data))], "<u8")
    return data.reshape(-1, 1).view(np.uint8)
