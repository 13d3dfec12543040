"""Colour spaces and adjustments. A hue is a fraction of a turn."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import op
from gpusess.primitives import Value


def _channels(images: Value) -> tuple[Value, Value, Value]:
    require(images.shape[-1:] == (3,), f"images must have 3 channels, got {list(images.shape)}")
    first, second, third = (p.index_axis(p.widen(images), -1, i) for i in range(3))
    return first, second, third


def _hue_chroma_value(images: Value) -> tuple[Value, Value, Value]:
    red, green, blue = _channels(images)
    value = p.maximum(p.maximum(red, green), blue)
    chroma = value - p.minimum(p.minimum(red, green), blue)
    sixth = (1 / chroma) * (1 / 6)
    unless_red = p.select(
        p.equal(green, value), sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6
    )
    hue = p.select(chroma > 0, p.select(p.equal(red, value), sixth * (green - blue), unless_red), 0)
    return p.select(hue < 0, hue + 1, hue), chroma, value


def _saturation(chroma: Value, value: Value) -> Value:
    return p.select(value > 0, chroma / value, 0)


def _to_rgb(hue: Value, chroma: Value, value: Value) -> Value:
    sector = hue * 6
    ramps = p.absolute(sector - 3) - 1, 2 - p.absolute(sector - 2), 2 - p.absolute(sector - 4)
    return p.stack([value - chroma * (1 - p.clip(ramp, 0, 1)) for ramp in ramps], axis=-1)


def _amount(images: Value, amount: Value, name: str) -> Value:
    """The scalar that an adjustment takes, in the dtype that the work is done in."""
    require(images.ndim >= 3, f"images must be at least 3-D, got shape {list(images.shape)}")
    require_rank(amount, 0, name)
    return p.cast(amount, p.widen(images).dtype)


@op("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(images)
    return p.cast(p.stack([hue, _saturation(chroma, value), value], axis=-1), images.dtype)


@op("HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    hue, saturation, value = _channels(images)
    return p.cast(_to_rgb(hue, saturation * value, value), images.dtype)


@op("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(images)
    turned = hue + _amount(images, delta, "delta")
    return p.cast(_to_rgb(turned - p.floor(turned), chroma, value), images.dtype)


@op("AdjustSaturation")
def adjust_saturation(images: Value, scale: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(images)
    saturation = p.clip(_saturation(chroma, value) * _amount(images, scale, "scale"), 0, 1)
    return p.cast(_to_rgb(hue, saturation * value, value), images.dtype)


@op("AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value) -> Value:
    factor, wide = _amount(images, factor, "contrast_factor"), p.widen(images)
    mean = p.reduce("sum", wide, [-3, -2], keepdims=True) / (images.shape[-3] * images.shape[-2])
    return p.cast((wide - mean) * factor + mean, images.dtype)
