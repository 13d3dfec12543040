"""Numbers to strings and back."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import host_op
from gpusess.ops.text.arrays import each
from gpusess.primitives import Array, Dtype

_INTEGER = re.compile(rb"\s*[+-]?0*(\d{1,20})\s*")
_HEXADECIMAL = re.compile(rb"\s*[+-]?0[xX][0-9a-fA-F.]+(?:[pP][+-]?\d+)?\s*")


def _parse_float(text: bytes) -> float:
    try:
        if b"_" not in text:  # Python alone allows those between digits.
            return float.fromhex(text.decode()) if _HEXADECIMAL.fullmatch(text) else float(text)
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf
    except ValueError:
        pass
    raise InvalidArgumentError.of(f"could not correctly convert the string {text!r} to a float")


def number_parser(dtype: Dtype) -> Callable[[bytes], int | float]:
    """A function that reads one number, or raises InvalidArgumentError."""
    require_supported(dtype.kind in "iuf", f"reading {dtype} from a string")
    if dtype.kind == "f":
        return _parse_float
    limits = np.iinfo(dtype)
    allowed = range(limits.min, limits.max + 1)

    def parse(text: bytes) -> int:
        if match := _INTEGER.fullmatch(text):
            number = -int(match[1]) if b"-" in text else int(match[1])
            if number in allowed:
                return number
        raise InvalidArgumentError.of(f"could not correctly convert the string {text!r} to {dtype}")

    return parse


@host_op("StringToNumber")
def to_number(strings: Array, *, out_type: Dtype) -> Array:
    return each(number_parser(out_type), strings, out_type)


def _float_printer(flag: str, rest: str) -> Callable[[float], bytes]:
    """C's printf, which pads `inf` and `nan` with spaces only, and shows the sign of a `nan`."""
    finite, other = f"%{flag}{rest}".encode(), f"%{flag.strip('0')}{rest}".encode()

    def print_float(x: float) -> bytes:
        if math.isfinite(x):
            return finite % x
        return (other % math.copysign(math.inf, x)).replace(b"inf", b"inf" if x == x else b"nan")

    return print_float


@host_op("AsString")
def as_string(
    x: Array, *, T: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Array:
    if not (T.is_floating or T.is_complex):
        require(not (scientific or shortest), f"scientific and shortest are not for {T.name}")
        require(precision < 0, f"precision is not for {T.name}")
    require(not (scientific and shortest), "cannot select both scientific and shortest notation")
    require(fill in ("", " ", "+", "-", "0", "#"), f"the fill {fill!r} is not supported")
    require_supported(not T.is_handle, f"AsString of {T.name}")
    columns = str(width) if width > 0 else ""
    if T.is_bool:
        return each(lambda truth: b"true" if truth else b"false", x)
    if x.dtype.kind in "iuO":
        template = f"%{fill}{columns}{'s' if x.dtype.kind == 'O' else 'd'}".encode()
        return each(template.__mod__, x)
    digits = f".{precision}" if precision >= 0 else ""
    show = _float_printer(
        fill, columns + digits + ("g" if shortest else "e" if scientific else "f")
    )
    if T.is_complex:
        return each(lambda z: b"(%s,%s)" % (show(z.real), show(z.imag)), x)
    return each(show, x.astype(np.float64))
