"""Biases, activation functions and their gradients."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.ops.arguments import require
from gpusess.ops.nn.geometry import is_channels_first
from gpusess.ops.registry import op
from gpusess.primitives import Value

_SELU_SCALE = 1.0507009873554804934193349852946
_SELU_SCALED_ALPHA = 1.7580993408473768599402175208123


def _channel_axis(x: Value, data_format: str) -> int:
    require(x.ndim >= 2, f"Input tensor must be at least 2D: {list(x.shape)}")
    return 1 if is_channels_first(data_format) else x.ndim - 1


@op("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _channel_axis(x, data_format)
    require(
        bias.shape == (x.shape[axis],),
        f"Must provide as many biases as there are channels: {list(bias.shape)} vs {list(x.shape)}",
    )
    return x + p.reshape(bias, bias.shape + (1,) * (x.ndim - 1 - axis))


@op("BiasAddGrad")
def bias_add_grad(gradient: Value, *, data_format: str) -> Value:
    channels = _channel_axis(gradient, data_format)
    return p.reduce("sum", gradient, [axis for axis in range(gradient.ndim) if axis != channels])


@op("Relu")
def relu(x: Value) -> Value:
    return p.maximum(x, 0)


@op("Relu6")
def relu6(x: Value) -> Value:
    return p.clip(x, 0, 6)


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return p.select(x > 0, x, x * alpha)


@op("Elu")
def elu(x: Value) -> Value:
    # TensorFlow subtracts from exp too, which costs less than expm1.
    wide = p.widen(x)
    return p.cast(p.select(wide < 0, p.exp(wide) - 1, wide), x.dtype)


@op("Selu")
def selu(x: Value) -> Value:
    wide = p.widen(x)
    result = p.select(wide < 0, _SELU_SCALED_ALPHA * (p.exp(wide) - 1), _SELU_SCALE * wide)
    return p.cast(result, x.dtype)


@op("Softplus")
def softplus(x: Value) -> Value:
    wide = p.widen(x)
    return p.cast(p.maximum(wide, 0) + p.log1p(p.exp(-p.absolute(wide))), x.dtype)


@op("Softsign")
def softsign(x: Value) -> Value:
    return x / (p.absolute(x) + 1)


def _require_same_shape(gradient: Value, x: Value) -> None:
    require(
        gradient.shape == x.shape,
        f"the gradient and the features must have one shape: {list(gradient.shape)} "
        f"vs {list(x.shape)}",
    )


@op("ReluGrad")
def relu_grad(gradient: Value, x: Value) -> Value:
    _require_same_shape(gradient, x)
    return gradient * p.cast(x > 0, x.dtype)  # A product, so that a NaN gradient shows everywhere.


@op("Relu6Grad")
def relu6_grad(gradient: Value, x: Value) -> Value:
    _require_same_shape(gradient, x)
    return gradient * p.cast((x > 0) & (x < 6), x.dtype)


@op("LeakyReluGrad")
def leaky_relu_grad(gradient: Value, x: Value, *, alpha: float) -> Value:
    _require_same_shape(gradient, x)
    return p.select(x > 0, gradient, gradient * alpha)


@op("EluGrad")
def elu_grad(gradient: Value, y: Value) -> Value:
    _require_same_shape(gradient, y)
    return p.select(y < 0, (y + 1) * gradient, gradient)


@op("SeluGrad")
def selu_grad(gradient: Value, y: Value) -> Value:
    _require_same_shape(gradient, y)
    return gradient * p.select(y < 0, y + _SELU_SCALED_ALPHA, _SELU_SCALE)


@op("SoftplusGrad")
def softplus_grad(gradient: Value, x: Value) -> Value:
    _require_same_shape(gradient, x)
    return gradient * p.sigmoid(x)


@op("SoftsignGrad")
def softsign_grad(gradient: Value, x: Value) -> Value:
    _require_same_shape(gradient, x)
    divisor = p.absolute(x) + 1
    return gradient / (divisor * divisor)
