"""The ONNX graph under construction: its values and nodes, the builder, and the writer of models."""
