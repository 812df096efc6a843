"""The translators' input: TensorFlow's nodes and graphs."""
