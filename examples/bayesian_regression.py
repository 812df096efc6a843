"""A logistic regression in TensorFlow Probability: its most likely weights, and then a Hamiltonian sample of them.

Each of the two is one cluster, with all its loops, and the sampler draws TensorFlow's own random numbers.
It needs `pip install ".[probability]"`.
"""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from comparison import speedup

import tfbridge

TRUE_WEIGHTS = np.array([1.5, -2.0, 0.5, 0.0])
random = np.random.default_rng(0)
features = random.standard_normal((200, len(TRUE_WEIGHTS)))
labels = np.float64(random.random(200) < 1 / (1 + np.exp(-features @ TRUE_WEIGHTS)))


def log_density(weights: tf.Tensor) -> tf.Tensor:
    prior = tfp.distributions.Normal(np.float64(0), 3).log_prob(weights)
    likelihood = tfp.distributions.Bernoulli(logits=tf.linalg.matvec(features, weights)).log_prob(labels)
    return tf.reduce_sum(prior, -1) + tf.reduce_sum(likelihood, -1)


def most_likely(start: tf.Tensor) -> tf.Tensor:
    def cost(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tfp.math.value_and_gradient(lambda each: -log_density(each), weights)

    return tfp.optimizer.lbfgs_minimize(cost, start, tolerance=1e-6).position


def posterior_mean(start: tf.Tensor) -> tf.Tensor:
    kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, step_size=np.float64(0.1), num_leapfrog_steps=5)
    samples = tfp.mcmc.sample_chain(200, tf.stack([start] * 4), kernel=kernel, trace_fn=None, seed=[1, 2])
    return tf.reduce_mean(samples, [0, 1])


def compare(fn: tf.types.experimental.PolymorphicFunction, start: tf.Tensor) -> None:
    def plain() -> tf.Tensor:
        with tfbridge.untouched():
            return fn(start)

    print(fn.__name__)
    print("  TensorFlow:", plain().numpy().round(6))
    print("  bridged:   ", tfbridge.warm_up(fn, start).numpy().round(6))
    print(f"  {speedup(plain, lambda: fn(start), rounds=5):.1f}x faster")


def main() -> None:
    tfbridge.enable()
    for fn in (most_likely, posterior_mean):
        compare(tf.function(fn, autograph=False), tf.zeros(len(TRUE_WEIGHTS), tf.float64))


if __name__ == "__main__":
    main()
