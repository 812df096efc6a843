"""A recurrent filter whose state stays where it is computed. Prints the copies that each step makes.

    python examples/streaming_state.py                          # cpu: no copy at all
    TFBRIDGE_BACKEND=webgpu python examples/streaming_state.py  # a GPU: only the frame goes up

Add TFBRIDGE_LOG=copies for a line on each copy.
"""

import numpy as np
import tensorflow as tf

import tfbridge

STREAMS, UNITS = 8, 256


def main() -> None:
    # Policy `auto` would run so small a step in whichever engine is faster, and then there might be nothing to show.
    tfbridge.enable(policy="always")
    random = np.random.default_rng(0)
    weights = random.normal(0, UNITS**-0.5, (UNITS, UNITS)).astype(np.float32)
    w, state = tf.Variable(weights), tf.Variable(tf.zeros([STREAMS, UNITS]))

    @tf.function
    def step(frame: tf.Tensor) -> tf.Tensor:
        return state.assign(tf.tanh(state @ w + frame))

    print(f"backend {tfbridge.get_backend()}: state = tanh(state @ w + frame)")
    for number in range(5):
        if number == 3:
            state.assign(tf.zeros_like(state))
            print("the state is reset from TensorFlow")
        frame = random.normal(size=(STREAMS, UNITS)).astype(np.float32)
        expected = np.tanh(state.numpy() @ weights + frame)
        tfbridge.reset_stats()
        error = np.abs(step(frame) - expected).max()
        stats = tfbridge.stats()
        print(
            f"step {number} ran in {'the backend' if stats.backend_runs else 'TensorFlow'}; copies: "
            f"{stats.copies_to_backend} to the backend ({stats.bytes_to_backend} bytes), "
            f"{stats.copies_to_tensorflow} to TensorFlow ({stats.bytes_to_tensorflow} bytes); error {error:.0e}"
        )


if __name__ == "__main__":
    main()
