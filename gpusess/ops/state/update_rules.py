"""The optimizers' formulas, each serving the dense and sparse, reference and resource ops.

A rule takes the values of the variable and its slots, and gives their new values in that order.
Its keywords are the op's other inputs and its attributes, under TensorFlow's names.
"""

from __future__ import annotations

from collections.abc import Callable

from gpusess import primitives as p
from gpusess.primitives import Operand, Value

type Updated = tuple[Value, ...]


def _sign(x: Value) -> Value:
    return p.select(x > 0, 1, p.select(x < 0, -1, x))


def _toward(average: Value, sample: Value, decay: Value) -> Value:
    """One step of an exponential moving average."""
    return average + (sample - average) * (1 - decay)


def _shrink(x: Value, amount: Value) -> Value:
    """`x` moved toward zero and no further, as L1 regularization does."""
    return _sign(x) * p.maximum(p.absolute(x) - amount, 0)


def gradient_descent(var: Value, *, grad: Value, alpha: Value) -> Updated:
    return (var - grad * alpha,)


def proximal_gradient_descent(
    var: Value, *, grad: Value, alpha: Value, l1: Value, l2: Value
) -> Updated:
    return (_shrink(var - grad * alpha, alpha * p.maximum(l1, 0)) / (1 + l2 * alpha),)


def momentum(
    var: Value, accum: Value, *, grad: Value, lr: Value, momentum: Value, use_nesterov: bool
) -> Updated:
    accum = accum * momentum + grad
    step = grad * lr + accum * momentum * lr if use_nesterov else accum * lr
    return var - step, accum


def keras_momentum(
    var: Value, accum: Value, *, grad: Value, lr: Value, momentum: Value, use_nesterov: bool
) -> Updated:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


def adadelta(
    var: Value,
    accum: Value,
    accum_update: Value,
    *,
    grad: Value,
    lr: Value,
    rho: Value,
    epsilon: Value,
) -> Updated:
    accum = accum * rho + grad * grad * (1 - rho)
    update = p.sqrt(accum_update + epsilon) / p.sqrt(accum + epsilon) * grad
    return var - update * lr, accum, accum_update * rho + update * update * (1 - rho)


def adagrad(
    var: Value, accum: Value, *, grad: Value, lr: Value, update_slots: bool, epsilon: Operand = 0
) -> Updated:
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / (p.sqrt(accum) + epsilon), accum


def proximal_adagrad(
    var: Value, accum: Value, *, grad: Value, lr: Value, l1: Value, l2: Value
) -> Updated:
    accum = accum + grad * grad
    return *proximal_gradient_descent(var, grad=grad, alpha=lr / p.sqrt(accum), l1=l1, l2=l2), accum


def adagrad_dual_averaging(
    var: Value,
    total: Value,
    total_of_squares: Value,
    *,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    global_step: Value,
) -> Updated:
    steps = p.cast(global_step, var.dtype)
    total, total_of_squares = total + grad, total_of_squares + grad * grad
    shrunk = _shrink(total, p.maximum(l1, 0) * steps)
    var = -lr * shrunk / (l2 * steps * lr + p.sqrt(total_of_squares))
    return var, total, total_of_squares


def ftrl(
    var: Value,
    accum: Value,
    linear: Value,
    *,
    grad: Value,
    lr: Value,
    l1: Value,
    l2: Value,
    lr_power: Value,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Value | None = None,
) -> Updated:
    new_accum = accum + grad * grad
    if l2_shrinkage is not None:
        grad = grad + 2 * l2_shrinkage * var
    scale, old_scale = p.power(new_accum, -lr_power), p.power(accum, -lr_power)
    if multiply_linear_by_lr:
        linear = linear + (grad * lr - (scale - old_scale) * var)
        threshold, curvature = l1 * lr, scale + 2 * l2 * lr
    else:
        linear = linear + (grad - (scale - old_scale) / lr * var)
        threshold, curvature = l1, scale / lr + 2 * l2
    var = p.select(p.absolute(linear) > threshold, -_shrink(linear, threshold) / curvature, 0)
    return var, new_accum, linear


def adam(
    var: Value,
    m: Value,
    v: Value,
    greatest_v: Value | None = None,
    *,
    grad: Value,
    beta1_power: Value,
    beta2_power: Value,
    lr: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    use_nesterov: bool = False,
) -> Updated:
    """With the slot `greatest_v`, this is AMSGrad."""
    alpha = lr * p.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    slots = (m, v) if greatest_v is None else (m, v, p.maximum(greatest_v, v))
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * alpha / (p.sqrt(slots[-1]) + epsilon), *slots


def adamax(
    var: Value,
    m: Value,
    v: Value,
    *,
    grad: Value,
    beta1_power: Value,
    lr: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
) -> Updated:
    m, v = _toward(m, grad, beta1), p.maximum(beta2 * v, p.absolute(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


def rms_prop(
    var: Value, *slots: Value, grad: Value, lr: Value, rho: Value, momentum: Value, epsilon: Value
) -> Updated:
    """The slots are the mean gradient (in the centered form only), mean square and velocity."""
    *means, mean_square, velocity = slots
    variance = mean_square = _toward(mean_square, grad * grad, rho)
    if means:
        means = [_toward(means[0], grad, rho)]
        variance = mean_square - means[0] * means[0]
    velocity = velocity * momentum + grad * lr / p.sqrt(variance + epsilon)
    return var - velocity, *means, mean_square, velocity


def add_sign(
    var: Value, m: Value, *, grad: Value, lr: Value, alpha: Value, sign_decay: Value, beta: Value
) -> Updated:
    m = m * beta + grad * (1 - beta)
    return var - lr * (alpha + sign_decay * _sign(grad) * _sign(m)) * grad, m


def power_sign(
    var: Value, m: Value, *, grad: Value, lr: Value, logbase: Value, sign_decay: Value, beta: Value
) -> Updated:
    m = m * beta + grad * (1 - beta)
    return var - lr * p.exp(logbase * sign_decay * _sign(grad) * _sign(m)) * grad, m


# By what follows "Apply" in the names of the ops.
RULES: dict[str, Callable[..., Updated]] = {
    "AdaMax": adamax,
    "Adadelta": adadelta,
    "Adagrad": adagrad,
    "AdagradDA": adagrad_dual_averaging,
    "AdagradV2": adagrad,
    "Adam": adam,
    "AdamWithAmsgrad": adam,
    "AddSign": add_sign,
    "CenteredRMSProp": rms_prop,
    "Ftrl": ftrl,
    "FtrlV2": ftrl,
    "GradientDescent": gradient_descent,
    "KerasMomentum": keras_momentum,
    "Momentum": momentum,
    "PowerSign": power_sign,
    "ProximalAdagrad": proximal_adagrad,
    "ProximalGradientDescent": proximal_gradient_descent,
    "RMSProp": rms_prop,
}
