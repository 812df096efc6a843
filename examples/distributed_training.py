"""Trains under tf.distribute, plain and bridged, and compares the losses.

python examples/distributed_training.py              MirroredStrategy on two logical CPUs
python examples/distributed_training.py --workers 2  MultiWorkerMirroredStrategy, processes on this machine
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import keras
import numpy as np
import tensorflow as tf

import tfbridge


def train(strategy: tf.distribute.Strategy) -> list[float]:
    keras.utils.set_random_seed(0)
    features = np.random.default_rng(0).standard_normal((256, 16)).astype(np.float32)
    batches = tf.data.Dataset.from_tensor_slices((features, np.sin(features[:, :1]))).batch(32, drop_remainder=True)
    with strategy.scope():
        model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])
        optimizer = keras.optimizers.Adam(0.01)
        optimizer.build(model.trainable_variables)

    def replica_step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x) - y)) / 32
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(replica_step, batch), None))
    return [float(step(batch)) for batch in strategy.experimental_distribute_dataset(batches)]


def compare(strategy: tf.distribute.Strategy) -> None:
    plain = train(strategy)
    tfbridge.enable(policy="always")  # Every worker calls this for itself.
    bridged = train(strategy)
    np.testing.assert_allclose(bridged, plain, rtol=1e-4)
    stats = tfbridge.stats()
    summary = {
        name: getattr(stats, name) for name in ("nodes_seen", "nodes_offloaded", "backend_runs", "tensorflow_runs")
    }
    line = json.dumps({"replicas": strategy.num_replicas_in_sync, "last_loss": bridged[-1], **summary})
    print(line + "\n", end="", flush=True)  # One write: the workers share an output, and end at the same time.


def launch(count: int) -> int:
    """Start this script once for each worker, on free loopback ports."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count)]
    workers = [subprocess.Popen([sys.executable, __file__], env={**os.environ, "TF_CONFIG": each}) for each in configs]
    try:
        return max(abs(worker.wait(timeout=240)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, choices=range(2, 9))
    if workers := parser.parse_args().workers:
        sys.exit(launch(workers))
    if "TF_CONFIG" in os.environ:
        compare(tf.distribute.MultiWorkerMirroredStrategy())
    else:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        compare(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))


if __name__ == "__main__":
    main()
