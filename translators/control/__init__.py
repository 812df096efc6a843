"""Loops, branches and the lists that they fill, as ONNX's `Loop` and `If`. See docs/loops.md."""
