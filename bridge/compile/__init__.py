"""From a subgraph and the shapes of one call to sessions of ONNX Runtime."""
