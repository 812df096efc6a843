"""The kernel language, its printer and evaluator, and the generator of machine code. See docs/internals/fusion.md.

Nothing here knows ONNX's ops: `fusion/` writes them in this language.
"""
