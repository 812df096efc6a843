"""Swaps in kernels of our own where ORT's have an absolute error, which swamps small results."""

import numpy as np

from ..basics.dtypes import FLOAT32, INT32
from ..ir.builder import Builder
from ..ir.own_nodes import own_node
from ..ir.values import Node, Value
from ..rewrites import Graph
from ..rewrites.matching import operands
from ..rewrites.tails import has_tail
from ..sizes.symbolic import hint

_WIDEST_VECTOR = 16


def use_own_gelu(graph: Graph) -> None:
    """Always holds. NaN and infinity come out as from TensorFlow's formula."""

    def rule(node: Node) -> list[Value] | None:
        y = node.outputs[0]
        if not has_tail(graph, node) or not y.rank:
            return None
        return own_node(graph.b, "Gelu", operands(node), [(y.shape, FLOAT32)], shape=y.shape)

    if graph.with_tails:
        graph.rewrite(rule)


def use_own_cells(graph: Graph) -> None:
    """Holds for the LSTM and GRU nodes that ops/recurrent.py makes, whose guard keeps NaN and infinity out."""
    if graph.has("LSTM", "GRU"):
        graph.rewrite(lambda node: _cell(graph.b, node) if node.op in ("LSTM", "GRU") else None)


def _cell(b: Builder, node: Node) -> list[Value]:
    """`bridge/native/fused/recurrent.cc` is the other side."""
    (x, kernel, recurrent, biases), lengths = operands(node)[:4], node.inputs[4]
    firsts = [first for first in node.inputs[5:] if first is not None]
    (turns, batch, features), units, gates = x.shape, node.attrs["hidden_size"], 4 if node.op == "LSTM" else 3
    width = -(-units // _WIDEST_VECTOR) * _WIDEST_VECTOR
    panel = next(n for n in (64, 48, 32, 16) if width % n == 0) if b.target.instructions == "avx512" else 16

    def padded(weights: Value) -> Value:
        """With a row for each unit of each gate, and rows of zeros up to the gate's width."""
        depth = int(weights.size) // (gates * units)
        zeros = b.const(np.zeros([gates, width - units, depth], FLOAT32))
        return b.reshape(b.concat([b.reshape(weights, [gates, units, depth]), zeros], 1), [gates * width, depth])

    given_bias, own_bias = (b.flatten(padded(bias)) for bias in b.split(biases, [gates * units] * 2, 1))
    rows, columns = b.reshape(x, [turns * batch, features]), b.transpose(padded(kernel), [1, 0])
    given = b.op("Gemm", rows, columns, given_bias, shape=[turns * batch, gates * width])
    panels = b.transpose(b.reshape(padded(recurrent), [gates * width // panel, panel, units]), [0, 2, 1])
    inputs = [given, panels, own_bias, lengths or b.full([batch], 2**31 - 1, INT32), *firsts]
    sizes = [turns, batch, units, panel, node.attrs.get("linear_before_reset", 0)]
    work = hint(turns) * batch * recurrent.size
    return own_node(b, node.op, inputs, [(y.shape, FLOAT32) for y in node.outputs], work, sizes=sizes)
