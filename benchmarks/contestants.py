"""The ways to run a model. Each takes a Keras model and its input, and returns a call that gives a NumPy result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge

Call = Callable[[], np.ndarray]


def inference(model: Any, **options: Any) -> Any:
    return tf.function(lambda x: model(x, training=False), **options)


def tensorflow(model: Any, x: np.ndarray, **options: Any) -> Call:
    function, tensor = inference(model, **options), tf.constant(x)
    with tfbridge.disabled():
        function(tensor)
    return lambda: function(tensor).numpy()


def bridge(model: Any, x: np.ndarray, backend: str = "cpu", **settings: Any) -> Call:
    if backend == "fastest" and len(tfbridge.list_backends()) < 2:
        raise ImportError("only one backend is installed")
    tfbridge.enable(backend=backend, **settings)
    function, tensor = inference(model), tf.constant(x)
    tfbridge.warm_up(function, tensor)
    return lambda: function(tensor).numpy()


def frozen(model: Any, x: np.ndarray) -> Call:
    tfbridge.enable(backend="cpu")
    return partial(tfbridge.freeze(inference(model), x), x)


def converted(model: Any, x: np.ndarray) -> Call:
    import onnxruntime
    import tf2onnx

    function, spec = inference(model), tf.TensorSpec(x.shape, name="x")
    with tfbridge.disabled():
        proto, _ = tf2onnx.convert.from_function(function, [spec], opset=18)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    # Constant tensors that the model captures come out as inputs.
    captured = {inner.name: outer for outer, inner in function.get_concrete_function(spec).graph.captures}
    feeds = {each.name: np.asarray(captured.get(each.name, x)) for each in session.get_inputs()}
    return lambda: session.run(None, feeds)[0]


def openvino(model: Any, x: np.ndarray) -> Call:
    import openvino as ov

    with tfbridge.disabled():
        network = ov.convert_model(inference(model).get_concrete_function(tf.TensorSpec(x.shape)))
    request = ov.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer([x], share_inputs=True)[0]


CONTESTANTS: dict[str, Callable[[Any, np.ndarray], Call]] = {
    "tensorflow": tensorflow,
    "xla": partial(tensorflow, jit_compile=True),
    "tf2onnx": converted,
    "openvino": openvino,
    "tfbridge": bridge,
    "fastest": partial(bridge, backend="fastest"),
    "freeze": frozen,
    "int8": partial(bridge, precision="int8"),
}
