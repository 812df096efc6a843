"""Runs one builder graph with and without tfbridge's own ops."""

from collections import Counter
from contextlib import contextmanager
from functools import cache
from unittest import mock

import pytest

from support.bridge import assert_close, assert_offloaded, bridged, function
from tfbridge import backends
from tfbridge.native.engines import own_ops
from tfbridge.translators import Builder
from tfbridge.translators.control.size_nodes import compute_sizes
from tfbridge.translators.graphdef.subgraph import input_name
from tfbridge.translators.ir import model
from tfbridge.translators.kernels import linking
from tfbridge.translators.pipeline import Recipe, stages
from tfbridge.translators.rewrites import Graph

CPU = backends.resolve("cpu")[0]
INSTRUCTIONS = ("avx512", "avx2", "portable")


@contextmanager
def instructions(name, required=True):
    before = own_ops.use_instructions()
    if own_ops.use_instructions(name) != name and required:
        pytest.skip(f"this processor has no {name}")
    try:
        yield
    finally:
        own_ops.use_instructions(before)


def under_each_set(run, *args):
    """The results with each set of instructions that this processor has."""
    results = []
    for name in INSTRUCTIONS:
        with instructions(name, required=False):
            results.append(run(*args))
    return results


@contextmanager
def ops_written():
    """Counts the ops of the models that are written meanwhile, with those in their loops and branches."""
    counts, write = Counter(), model.write

    def count(graph):
        for node in graph.node:
            counts[node.op_type] += 1
            for attribute in node.attribute:
                count(attribute.g)

    def counting(*args):
        written = write(*args)
        count(written.proto.graph)
        return written

    with mock.patch.object(model, "write", counting):
        yield counts


def check_each_set(fn, calls, rtol, *specs):
    """Each set gives TensorFlow's answer to each call, a list of arguments. Returns how often each op was written."""
    expected = [function(fn, *specs)(*args) for args in calls]
    with bridged(), ops_written() as ops:
        f = function(fn, *specs)
        for args, want in zip(calls, expected):
            for got in under_each_set(f, *args):
                assert_close(got, want, rtol)
        assert_offloaded()
    return ops


class Compiled:
    """`build(b, *values)` for inputs like `arrays`. Sizes that equal `changing` are one symbol."""

    def __init__(self, build, arrays, fused=True, changing=None, threads=1):
        b = Builder(CPU.target)
        places = [(index, x.shape.index(changing)) for index, x in enumerate(arrays) if changing in x.shape]
        symbol = b.scope.atom("size", *places[0], changing, 1) if places else None
        inputs = {
            input_name(index): b.value(x.dtype, [symbol if size == changing else size for size in x.shape])
            for index, x in enumerate(arrays)
        }
        graph = Graph(b, inputs, {f"y{index}": y for index, y in enumerate(build(b, *inputs.values()))})
        for rewrite in stages(Recipe(own_ops=True, simplified=False), b.target) if fused else [compute_sizes]:
            rewrite(graph)
        self.model = model.write(graph.inputs, graph.outputs)
        self.ops = Counter(node.op_type for node in self.model.proto.graph.node)
        self.kernels = [linking.kernel_of(node) for node in linking.kernel_nodes(self.model.proto.graph)]
        self._session = cache(lambda instructions: CPU.open(self.model, threads))  # Code is generated for one set.

    def __call__(self, *arrays):
        graph, named = self.model.proto.graph, {input_name(index): x for index, x in enumerate(arrays)}
        feeds = {info.name: named[info.name] for info in graph.input}
        return self._session(own_ops.use_instructions()).run(feeds, [info.name for info in graph.output])
