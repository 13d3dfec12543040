"""WAV files of 16-bit PCM.

The standard library's reader trusts the file's total size, which streaming recorders leave wrong
and TensorFlow ignores. So the chunks are read here.
"""

from __future__ import annotations

import struct

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.primitives import Array

_CHUNK_HEADER = struct.Struct("<4sI")
# Encoding, channels, frames a second, bytes a second, bytes a frame, bits a sample.
_FORMAT = struct.Struct("<HHIIHH")
_PCM = 1
_SAMPLE = np.dtype("<i2")
_FULL_SCALE = 1 << 15
_ALL = -1


def _chunks(wav: bytes) -> dict[bytes, memoryview]:
    require(wav[:4] == b"RIFF" and wav[8:12] == b"WAVE", "the data lacks the header of a WAV file")
    chunks: dict[bytes, memoryview] = {}
    offset = 12
    while offset + _CHUNK_HEADER.size <= len(wav):
        name, size = _CHUNK_HEADER.unpack_from(wav, offset)
        offset += _CHUNK_HEADER.size
        if name in (b"fmt ", b"data"):
            require(name not in chunks, "the WAV file has more than one format or data chunk")
            require(offset + size <= len(wav), "the WAV file ends within a chunk")
            chunks[name] = memoryview(wav)[offset : offset + size]
        offset += size + size % 2
    return chunks


def _format(channels: int, rate: int) -> tuple[int, ...]:
    frame = channels * _SAMPLE.itemsize
    return _PCM, channels, rate, rate * frame, frame, 8 * _SAMPLE.itemsize


@host_op("DecodeWav")
def decode(contents: Array, *, desired_channels: int, desired_samples: int) -> tuple[Array, Array]:
    """Missing samples are silence, and missing channels repeat the last."""
    require_rank(contents, 0, "contents")
    require(min(desired_channels, desired_samples) >= _ALL, "desired counts must be -1 or more")
    chunks = _chunks(contents.item())
    require(len(chunks.get(b"fmt ", b"")) >= _FORMAT.size, "the WAV file has no format chunk")
    require(b"data" in chunks, "the WAV file has no data chunk")
    fields = _FORMAT.unpack_from(chunks[b"fmt "])
    channels, rate = fields[1:3]
    if channels == 0 or fields != _format(channels, rate):
        raise InvalidArgumentError.of(
            f"only WAV files of 16-bit PCM can be read, but the format chunk holds {fields}"
        )
    frames = len(chunks[b"data"]) // (channels * _SAMPLE.itemsize)
    samples = np.frombuffer(chunks[b"data"], _SAMPLE, frames * channels).reshape(frames, channels)

    length = frames if desired_samples == _ALL else desired_samples
    width = channels if desired_channels == _ALL else desired_channels
    samples = samples[:length]
    if width != channels:
        samples = samples.take(np.arange(width), axis=1, mode="clip")
    audio = samples.astype(np.float32)
    audio *= 1 / _FULL_SCALE
    if length > frames:
        audio = np.concatenate([audio, np.zeros((length - frames, width), np.float32)])
    return audio, np.array(rate, np.int32)


def _chunk(name: bytes, body: bytes) -> bytes:
    require(len(body) < 2**32, "the audio is too long for a WAV file")
    return _CHUNK_HEADER.pack(name, len(body)) + body


@host_op("EncodeWav")
def encode(audio: Array, sample_rate: Array) -> bytes:
    require_rank(audio, 2, "audio")
    require_rank(sample_rate, 0, "sample_rate")
    channels, rate = audio.shape[1], int(sample_rate)
    require(
        0 < channels < 2**15 and 0 < rate * channels < 2**31,
        f"a WAV file cannot hold {channels} channels at a sample rate of {rate}",
    )
    scaled = audio.astype(np.float64) * _FULL_SCALE
    rounded = np.trunc(scaled + np.copysign(0.5, scaled))
    samples = rounded.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(_SAMPLE)
    header = _chunk(b"fmt ", _FORMAT.pack(*_format(channels, rate)))
    return _chunk(b"RIFF", b"WAVE" + header + _chunk(b"data", samples.tobytes()))
