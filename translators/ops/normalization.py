"""Batch, layer, instance and local response normalization."""

from collections.abc import Sequence

import numpy as np

from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, maximum, product
from .activations import fused
from .data_guards import guard_finite

#: Up to this many channels, TensorFlow's LRN multiplies by a band matrix.
_BAND_CHANNELS = 384


def require_vectors(size: Dim, *vectors: Value) -> None:
    for vector in vectors:
        require(vector.shape == (size,), f"needs a vector for {size} channels, got shape {list(vector.shape)}")


def normalize(b: Builder, centered: Value, variance: Value, epsilon: float, scale: Value, offset: Value) -> Value:
    return centered * (scale / b.Sqrt(variance + epsilon)) + offset


class _Channels:
    """The channel axis of a batch norm's input, and vectors along it."""

    def __init__(self, b: Builder, x: Value, data_format: str) -> None:
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Unsupported(f"data_format {data_format} is not translated")
        require(x.rank == len(data_format), f"needs rank {len(data_format)}, got shape {list(x.shape)}")
        self._b, self._axis = b, data_format.index("C")
        self.size = x.shape[self._axis]
        self.others = [axis for axis in range(x.rank) if axis != self._axis]
        self.count = product(x.shape[axis] for axis in self.others)

    def along(self, *vectors: Value) -> list[Value]:
        """The vectors, shaped to broadcast against the input."""
        require_vectors(self.size, *vectors)
        return [self._b.reshape(vector, [self.size] + [1] * (len(self.others) - self._axis)) for vector in vectors]


@translates("FusedBatchNormV3")
def fused_batch_norm_v3(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """The first two reserve spaces are the statistics used, as TensorFlow's gradient expects. It ignores the third."""
    channels = _Channels(b, x, data_format)
    if is_training:
        used_mean = b.reduce("Mean", x, channels.others)
        centered = x - channels.along(used_mean)[0]
        used_variance = b.reduce("Mean", centered * centered, channels.others)
        correction = b.const(channels.count, x.dtype) / maximum(channels.count - 1, 1)
        running = [used_mean, used_variance * correction]
        if exponential_avg_factor == 1:
            require(mean.rank == variance.rank == 1, f"needs vectors as statistics, got {mean} and {variance}")
        else:
            require_vectors(channels.size, mean, variance)
            factor = np.float32(exponential_avg_factor)
            running = [old * (1 - factor) + new * factor for old, new in zip((mean, variance), running)]
    else:
        centered = x - channels.along(mean)[0]
        used_mean, used_variance = running = [mean, variance]
    spread, scale, offset = channels.along(used_variance, scale, offset)
    statistics = [*running, used_mean, used_variance]
    if x.empty:
        statistics = [b.full([channels.size], fill, x.dtype) for fill in (np.nan, np.nan, 0, 0)]
    return [normalize(b, centered, spread, epsilon, scale, offset), *statistics, b.const(0, x.dtype)]


@translates("FusedBatchNorm", "FusedBatchNormV2")
def fused_batch_norm(
    b: Builder, *operands: Value, epsilon: float, exponential_avg_factor: float, data_format: str, is_training: bool
) -> list[Value]:
    return fused_batch_norm_v3(
        b,
        *operands,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )[:5]


@translates("_FusedBatchNormEx")
def fused_batch_norm_ex(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    side_inputs: list[Value],
    *,
    epsilon: float,
    exponential_avg_factor: float,
    activation_mode: str,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    if side_inputs:
        raise Unsupported("TensorFlow has no CPU kernel for a batch norm with a side input")
    y, *statistics = fused_batch_norm_v3(
        b,
        *(x, scale, offset, mean, variance),
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    return [fused(b, activation_mode, y), *statistics]


@translates("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def fused_batch_norm_grad(
    b: Builder,
    grad: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    reserve: Value | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    del reserve  # Only cuDNN keeps anything there.
    channels = _Channels(b, x, data_format)
    require(grad.shape == x.shape, f"needs a gradient of shape {list(x.shape)}, got {list(grad.shape)}")
    require_vectors(channels.size, scale, variance)
    centered = x - channels.along(mean)[0]
    inverse = 1 / b.Sqrt(variance + epsilon)
    offset_grad = b.reduce("Sum", grad, channels.others)
    scale_grad = offset_grad if x.empty else b.reduce("Sum", grad * centered, channels.others) * inverse
    if is_training:
        shift, slope = channels.along(offset_grad / channels.count, scale_grad * inverse / channels.count)
        grad = grad - shift - centered * slope
    unused = b.const([], x.dtype)
    return [grad * channels.along(scale * inverse)[0], scale_grad, offset_grad, unused, unused]


@translates("_MklLayerNorm")
def layer_norm(b: Builder, x: Value, scale: Value, offset: Value, *, epsilon: float) -> Value:
    require(x.rank in (2, 3), f"needs rank 2 or 3, got shape {list(x.shape)}")
    require_vectors(x.shape[-1], scale, offset)
    centered, variance = _moments(b, x, [x.rank - 1])
    return centered / b.Sqrt(variance + epsilon) * scale + offset


@translates("_MklFusedInstanceNorm")
def instance_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    *,
    reduction_axes: list[int],
    epsilon: float,
    fused_ops: list[str],
    leakyrelu_alpha: float,
) -> Value:
    formats = {(1, 2): "NHWC", (2, 3): "NCHW", (1, 2, 3): "NDHWC", (2, 3, 4): "NCDHW"}
    if tuple(reduction_axes) not in formats:
        raise Unsupported(f"reduction_axes must be an image's spatial axes, got {reduction_axes}")
    scale, offset = _Channels(b, x, formats[tuple(reduction_axes)]).along(b.flatten(scale), b.flatten(offset))
    y = normalize(b, *_moments(b, x, reduction_axes), epsilon, scale, offset)
    for name in fused_ops:
        y = fused(b, name, y, leakyrelu_alpha=leakyrelu_alpha)
    return y


@translates("LRN")
def lrn(b: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    norm = _neighbour_sums(b, x * x, depth_radius) * alpha + bias
    if x.shape[3] > _BAND_CHANNELS:
        guard_finite(b, norm)
    return _divide_by_power(b, x, norm, beta)


@translates("LRNGrad")
def lrn_grad(
    b: Builder, grad: Value, x: Value, y: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    norm = _neighbour_sums(b, x * x, depth_radius) * alpha + bias
    require(grad.shape == x.shape == y.shape, f"needs operands of one shape, got {grad}, {x} and {y}")
    through_norm = _neighbour_sums(b, grad * y / norm, depth_radius) * (-2 * alpha * beta)
    result = _divide_by_power(b, grad, norm, beta) + x * through_norm
    guard_finite(b, result)  # Here TensorFlow keeps a NaN to its neighbours.
    return result


def _moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """`x` less its mean, and its variance."""
    centered = x - b.reduce("Mean", x, axes, keepdims=True)
    return centered, b.reduce("Mean", centered * centered, axes, keepdims=True)


def _neighbour_sums(b: Builder, x: Value, radius: int) -> Value:
    """Sums over nearby channels. The product with a band matrix spreads a NaN or an infinity to all of them."""
    if radius < 0:
        raise Unsupported(f"depth_radius must not be negative, got {radius}")
    require(x.rank == 4, f"needs rank 4, got shape {list(x.shape)}")
    channels = np.arange(int(x.shape[3]))
    return b.matmul(x, b.const(abs(channels - channels[:, None]) <= radius, x.dtype))


def _divide_by_power(b: Builder, x: Value, base: Value, exponent: float) -> Value:
    if exponent in (0.5, 1):
        return x / (base if exponent == 1 else b.Sqrt(base))
    return x * b.Exp(b.Log(base) * -exponent)  # ORT vectorizes these, and not Pow.
