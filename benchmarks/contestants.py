"""The ways to run a workload. Each returns a warm call, and what its third call gave.

A workload takes whether to use XLA, and returns a call that gives a NumPy result. The peers and `freeze` need one that
is a `Function` of a model.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Call = Callable[[], Any]
Prepared = tuple[Call, Any]

_loaded: dict[Any, tuple[Any, np.ndarray]] = {}


def caller(body: Callable[..., Any], xla: bool, *inputs: Any) -> Call:
    import tensorflow as tf

    function, tensors = tf.function(body, jit_compile=xla), [tf.constant(each) for each in inputs]
    return lambda: function(*tensors).numpy()


class Function:
    """A Keras model's inference in a `tf.function`."""

    def __init__(self, build: Callable[[], tuple[Any, np.ndarray]]) -> None:
        self._build = build

    def load(self) -> tuple[Any, np.ndarray]:
        """The model and its input. Only the latest is kept."""
        if self._build not in _loaded:
            _loaded.clear()
            _loaded[self._build] = self._build()
        return _loaded[self._build]

    def __call__(self, xla: bool) -> Call:
        model, x = self.load()
        return caller(lambda x: model(x, training=False), xla, x)

    def traced(self) -> tuple[Any, np.ndarray]:
        import tensorflow as tf

        model, x = self.load()
        return tf.function(lambda x: model(x, training=False)), x


def _warm(call: Call) -> Prepared:
    return call, [call() for _ in range(3)][-1]


def converted(workload: Function) -> Prepared:
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    function, x = workload.traced()
    spec = tf.TensorSpec(x.shape, name="x")
    proto, _ = tf2onnx.convert.from_function(function, [spec], opset=18)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    # Constant tensors that the model captures come out as inputs.
    captured = {inner.name: outer for outer, inner in function.get_concrete_function(spec).graph.captures}
    feeds = {each.name: np.asarray(captured.get(each.name, x)) for each in session.get_inputs()}
    return _warm(lambda: session.run(None, feeds)[0])


def openvino(workload: Function) -> Prepared:
    import openvino as ov
    import tensorflow as tf

    function, x = workload.traced()
    network = ov.convert_model(function.get_concrete_function(tf.TensorSpec(x.shape)))
    request = ov.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return _warm(lambda: request.infer([x], share_inputs=True)[0])


def litert(workload: Function) -> Prepared:
    """Its default delegate is XNNPACK."""
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    function, x = workload.traced()
    traced = function.get_concrete_function(tf.TensorSpec(x.shape))
    content = tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()
    interpreter = Interpreter(model_content=content, num_threads=len(os.sched_getaffinity(0)))
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def call() -> np.ndarray:
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return _warm(call)


def use_jax() -> None:
    """For a process that has not imported Keras yet. Only `fit` runs there, since the other workloads use a tape."""
    os.environ["KERAS_BACKEND"] = "jax"


def bridge(workload: Callable[[bool], Call], **settings: Any) -> Prepared:
    import tfbridge

    if settings["backend"] == "fastest" and len(tfbridge.list_backends()) < 2:
        raise ImportError("only one backend is installed")
    tfbridge.enable(remember=False, **settings)
    call = workload(False)
    return call, _warm(partial(tfbridge.warm_up, call))[1]


def frozen(workload: Function, **settings: Any) -> Prepared:
    import tfbridge

    tfbridge.enable(remember=False, **settings)
    function, x = workload.traced()
    return _warm(partial(tfbridge.freeze(function, x), x))


PLAIN: dict[str, Callable[..., Prepared]] = {
    "tensorflow": lambda workload: _warm(workload(False)),
    "xla": lambda workload: _warm(workload(True)),
    "tf2onnx": converted,
    "openvino": openvino,
    "litert": litert,
    "jax": lambda workload: _warm(workload(True)),
}
BRIDGED: dict[str, Callable[..., Prepared]] = {"tfbridge": bridge, "fastest": bridge, "freeze": frozen, "int8": bridge}
#: Any other contestant is the name of a backend.
BRIDGED_SETTINGS = {name: {"backend": "cpu"} for name in ("tfbridge", "freeze")} | {
    "int8": {"backend": "cpu", "precision": "int8"}
}
