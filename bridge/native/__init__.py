"""The native core, and Python's bindings to it and to the C APIs of TensorFlow and ONNX Runtime."""
