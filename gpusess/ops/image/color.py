"""Colour spaces and adjustments."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.errors import FailedPreconditionError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import op
from gpusess.primitives import Value


def _channels(images: Value) -> tuple[Value, Value, Value]:
    require(images.shape[-1:] == (3,), f"images must have 3 channels, got {list(images.shape)}")
    first, second, third = (p.index_axis(p.widen(images), -1, i) for i in range(3))
    return first, second, third


def _hue_and_range(images: Value) -> tuple[Value, Value, Value]:
    """Each pixel's hue in sixths of a turn, and its least and greatest channel."""
    red, green, blue = _channels(images)
    lesser, greater = p.minimum(red, green), p.maximum(red, green)
    low, middle, high = (
        p.minimum(lesser, blue),
        p.clip(blue, lesser, greater),
        p.maximum(greater, blue),
    )
    # Within a sixth, only the middle channel changes: it rises and falls in turn.
    rise = p.select(high > low, (middle - low) / (high - low), 0)
    fall = 1 - rise
    reddish = p.select(green >= blue, rise, 5 + fall)
    greenish = p.select(red > blue, 1 + fall, 2 + rise)
    bluish = p.select(green > red, 3 + fall, 4 + rise)
    hue = p.select(p.equal(red, high), reddish, p.select(p.equal(green, high), greenish, bluish))
    return hue, low, high


def _saturation(low: Value, high: Value) -> Value:
    return p.select(high > 0, (high - low) / high, 0)


def _to_rgb(hue: Value, low: Value, high: Value) -> Value:
    """The inverse of `_hue_and_range`."""
    ramps = p.maximum(2 - hue, hue - 4), p.minimum(hue, 4 - hue), p.minimum(hue - 2, 6 - hue)
    channels = [p.select(x >= 1, high, low + p.maximum(x, 0) * (high - low)) for x in ramps]
    return p.stack(channels, axis=-1)


def _amount(images: Value, amount: Value, name: str) -> Value:
    """The scalar that an adjustment takes, in the dtype that the work is done in."""
    require(images.ndim >= 3, f"images must be at least 3-D, got shape {list(images.shape)}")
    require_rank(amount, 0, name)
    return p.cast(amount, p.widen(images).dtype)


def _require_convertible(images: Value) -> None:
    """The two conversions report a wrong number of channels with an exception of their own."""
    if images.ndim and images.shape[-1] != 3:
        raise FailedPreconditionError.of(f"images must have 3 channels, got {images.shape[-1]}")


@op("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    _require_convertible(images)
    hue, low, high = _hue_and_range(images)
    return p.cast(p.stack([hue / 6, _saturation(low, high), high], axis=-1), images.dtype)


@op("HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    _require_convertible(images)
    hue, saturation, value = _channels(images)
    return p.cast(_to_rgb(hue * 6, value - value * saturation, value), images.dtype)


@op("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    hue, low, high = _hue_and_range(images)
    turned = hue + 6 * _amount(images, delta, "delta")
    return p.cast(_to_rgb(turned - 6 * p.floor(turned / 6), low, high), images.dtype)


@op("AdjustSaturation")
def adjust_saturation(images: Value, scale: Value) -> Value:
    hue, low, high = _hue_and_range(images)
    saturation = p.clip(_saturation(low, high) * _amount(images, scale, "scale"), 0, 1)
    return p.cast(_to_rgb(hue, high - high * saturation, high), images.dtype)


@op("AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value) -> Value:
    factor, wide = _amount(images, factor, "contrast_factor"), p.widen(images)
    mean = p.reduce("sum", wide, [-3, -2], keepdims=True) / (images.shape[-3] * images.shape[-2])
    return p.cast((wide - mean) * factor + mean, images.dtype)
