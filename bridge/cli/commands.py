"""The commands that print a result. Each takes the parsed options, and a function that announces its steps."""

import argparse
from dataclasses import dataclass

import onnx
import tensorflow as tf

from .. import api, dumps  # noqa: F401  Dumps start to listen when they are imported.
from ..diagnostics import explaining, profiling, verifying
from ..diagnostics.printing import Printable, Table
from ..standalone import exporting
from . import caches, checkup, models, timing
from .console import Progress


@dataclass(frozen=True, repr=False)
class Exported(Printable):
    path: str
    bytes: int
    inputs: dict[str, str]  # Name to type and shape.
    outputs: dict[str, str]

    def headline(self) -> str:
        return f"Wrote {self.path} ({self.bytes:,} bytes)."

    def tables(self) -> list[Table]:
        sides = {"Inputs": self.inputs, "Outputs": self.outputs}
        return [Table(title, ["name", "type"], list(tensors.items())) for title, tensors in sides.items()]


def start_tensorflow() -> None:
    """It reports on its devices when the first op runs."""
    tf.constant(0)


def explain(options: argparse.Namespace, step: Progress) -> Printable:
    model = _load(options, step)
    step("tracing and clustering")
    return explaining.explain(model.fn, model.specs)


def verify(options: argparse.Namespace, step: Progress) -> Printable:
    model = _load(options, step)
    step("running both engines")
    with model.explaining_rejection():
        return verifying.verify(model.fn, model.example(), rtol=options.rtol, atol=options.atol)


def bench(options: argparse.Namespace, step: Progress) -> Printable:
    model = _load(options, step)
    with model.explaining_rejection():
        return timing.measure(model, options.rounds, step)


def profile(options: argparse.Namespace, step: Progress) -> Printable:
    model = _load(options, step)
    step("warming up and timing")
    with model.explaining_rejection():
        result = profiling.profile(model.fn, model.example())
    if options.trace:
        result.write_trace(options.trace)
    return result


def export(options: argparse.Namespace, step: Progress) -> Printable:
    model = _load(options, step)
    step("translating and checking")
    path = exporting.export(model.fn, options.output, model.specs)
    graph = onnx.load(path, "protobuf").graph
    inputs, outputs = (
        {v.name: onnx.helper.printable_type(v.type) for v in side} for side in (graph.input, graph.output)
    )
    return Exported(str(path), path.stat().st_size, inputs, outputs)


def cache(options: argparse.Namespace, step: Progress) -> Printable:
    step("reading the folders")
    return caches.survey(options.clear)


def doctor(options: argparse.Namespace, step: Progress) -> Printable:
    step("running the self-test")
    return checkup.examine(options.backend, options.long)


def _load(options: argparse.Namespace, step: Progress) -> models.Loaded:
    api.effective_settings()  # A bad flag should not have to wait for a large model.
    step(f"loading {options.model}")
    return models.load(options)
