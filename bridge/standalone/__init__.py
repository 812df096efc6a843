"""A function as a model of its own, without TensorFlow: `freeze` and `export`. See docs/standalone.md."""
