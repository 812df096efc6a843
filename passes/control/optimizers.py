"""The dense `ResourceApply*` ops in plain arithmetic, so that a loop can carry their variables.

Outside loops they stay in TensorFlow, behind their cluster: there one op updates several variables in place.
Each function takes the op's inputs, with variables by value, and gives the new value of each variable.
"""

from collections.abc import Callable
from typing import Any

from ..analysis.new_nodes import Tensor as T


def _sqrt(x: T) -> T:
    return x.apply("Sqrt")


def _descent(var: T, rate: T, grad: T, **_: Any) -> list[T]:
    return [var - grad * rate]


def _momentum(var: T, total: T, rate: T, grad: T, momentum: T, use_nesterov: bool, **_: Any) -> list[T]:
    total = total * momentum + grad
    return [var - (grad * rate + total * momentum * rate if use_nesterov else total * rate), total]


def _keras_momentum(var: T, total: T, rate: T, grad: T, momentum: T, use_nesterov: bool, **_: Any) -> list[T]:
    total = total * momentum - grad * rate
    return [var + (total * momentum - grad * rate if use_nesterov else total), total]


def _adam(var: T, m: T, v: T, *inputs: T, use_nesterov: bool, **_: Any) -> list[T]:
    power1, power2, rate, beta1, beta2, epsilon, grad = inputs
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return [var - direction * (rate * _sqrt(1 - power2) / (1 - power1)) / (_sqrt(v) + epsilon), m, v]


def _amsgrad(var: T, m: T, v: T, peak: T, *inputs: T, **_: Any) -> list[T]:
    power1, power2, rate, beta1, beta2, epsilon, grad = inputs
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    peak = peak.apply("Maximum", v)
    return [var - m * (rate * _sqrt(1 - power2) / (1 - power1)) / (_sqrt(peak) + epsilon), m, v, peak]


def _adamax(var: T, m: T, v: T, power1: T, rate: T, beta1: T, beta2: T, epsilon: T, grad: T, **_: Any) -> list[T]:
    m, v = m + (grad - m) * (1 - beta1), (beta2 * v).apply("Maximum", grad.apply("Abs"))
    return [var - rate / (1 - power1) * (m / (v + epsilon)), m, v]


def _rms_prop(var: T, square: T, step: T, rate: T, rho: T, momentum: T, epsilon: T, grad: T, **_: Any) -> list[T]:
    square = square + (grad * grad - square) * (1 - rho)
    step = step * momentum + grad * rate / _sqrt(square + epsilon)
    return [var - step, square, step]


def _centered_rms_prop(var: T, mean: T, square: T, step: T, *inputs: T, **_: Any) -> list[T]:
    rate, rho, momentum, epsilon, grad = inputs
    square, mean = square + (grad * grad - square) * (1 - rho), mean + (grad - mean) * (1 - rho)
    step = step * momentum + grad * rate / _sqrt(square - mean * mean + epsilon)
    return [var - step, mean, square, step]


def _adagrad(var: T, total: T, rate: T, *inputs: T, update_slots: bool, **_: Any) -> list[T]:
    *epsilon, grad = inputs
    total = total + grad * grad if update_slots else total
    return [var - grad * rate / (_sqrt(total) + epsilon[0] if epsilon else _sqrt(total)), total]


def _adadelta(var: T, total: T, moved: T, rate: T, rho: T, epsilon: T, grad: T, **_: Any) -> list[T]:
    total = total * rho + grad * grad * (1 - rho)
    update = _sqrt(moved + epsilon) / _sqrt(total + epsilon) * grad
    return [var - update * rate, total, moved * rho + update * update * (1 - rho)]


OPTIMIZERS: dict[str, Callable[..., list[T]]] = {
    "ResourceApplyAdaMax": _adamax,
    "ResourceApplyAdadelta": _adadelta,
    "ResourceApplyAdagrad": _adagrad,
    "ResourceApplyAdagradV2": _adagrad,
    "ResourceApplyAdam": _adam,
    "ResourceApplyAdamWithAmsgrad": _amsgrad,
    "ResourceApplyCenteredRMSProp": _centered_rms_prop,
    "ResourceApplyGradientDescent": _descent,
    "ResourceApplyKerasMomentum": _keras_momentum,
    "ResourceApplyMomentum": _momentum,
    "ResourceApplyRMSProp": _rms_prop,
}
