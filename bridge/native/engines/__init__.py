"""What runs a cluster: ONNX Runtime, on the host or a device, or TensorFlow's fallback session."""
