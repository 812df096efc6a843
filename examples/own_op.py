"""Teach the bridge an op that it has no translator for. It works the same way for an op from `tf.load_op_library`."""

import tensorflow as tf

import tfbridge


def log_density(angle: tf.Tensor, concentration: tf.Tensor) -> tf.Tensor:
    """Of a von Mises distribution, less a constant."""
    return concentration * tf.cos(angle) - tf.math.log(tf.math.bessel_i0(concentration))


def bessel_i0(b: tfbridge.Builder, x: tfbridge.Value) -> tfbridge.Value:
    """The power series, summed from its smallest term."""
    b.guard(b.Abs(x) <= 10)  # Beyond that it needs more terms, so TensorFlow answers the call.
    quarter_square, total = x * x / 4, b.const(1, x.dtype)
    for k in range(30, 0, -1):
        total = 1 + total * quarter_square / k**2
    return total


def main() -> None:
    tfbridge.enable(policy="always")
    args = tf.linspace(-3.0, 3.0, 1000), tf.linspace(0.0, 8.0, 1000)
    print("before:", tfbridge.explain(log_density, *args).headline())
    tfbridge.translates("BesselI0")(bessel_i0)  # Usually written as a decorator.
    print("after: ", tfbridge.explain(log_density, *args).headline())
    print(tfbridge.verify(log_density, *args))


if __name__ == "__main__":
    main()
