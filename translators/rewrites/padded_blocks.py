"""Guards against the NaN that ORT's blocked layout makes of an infinity, where channels fill no whole block.

ORT fills the last block of a convolution with filters of zeros, and 0 × inf is NaN. The next convolution multiplies
those channels by zeros again and adds them in, so the NaN reaches all its channels at that pixel.
"""

from ..basics.dtypes import FLOAT32
from ..ir.values import Node, Value
from ..sizes.symbolic import hint
from .blocked import blocked_values
from .graph import Graph
from .matching import made_by, operands

#: A block has 8 or 16 channels. ORT takes fewer than a block unblocked, and so a count that is no multiple of 4.
_NARROWEST_BLOCK, _WIDEST_BLOCK, _ALIGNMENT = 8, 16, 4

#: A NaN in an operand of these is a NaN in each element of the result that depends on it.
_PASSING = frozenset(
    """Abs Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Div Exp Expand FusedMatMul Gelu Gemm
    GlobalAveragePool HardSigmoid LayerNormalization LeakyRelu Log MatMul Mul Neg Pad Reciprocal ReduceMean ReduceSum
    Relu Reshape Resize Sigmoid Slice Softmax Split Sqrt Sub Sum Tanh Tile Transpose""".split()  # noqa: SIM905
)


def guard_padded_blocks(graph: Graph) -> None:
    """Sends a call to TensorFlow if such a convolution may have made a NaN. It changes no value.

    The NaN is looked for as late as it can be seen, which in a classifier is in the logits, unless the convolutions'
    own results are less to search.
    """
    blocked = blocked_values(graph) if graph.has("Conv") else set()
    sources = [node.outputs[0] for node in graph.nodes if _reads_padding(node, blocked)]
    reached, ends = set(sources), []
    for node in graph.nodes if sources else ():
        if node.op in _PASSING and not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
        ends += [y for y in node.outputs if y in reached and not all(map(_passes, graph.readers(y)))]
    searched = min(ends, sources, key=lambda values: sum(hint(value.size) for value in values))
    graph.guard([has_nan(x) for x in searched])


def _reads_padding(node: Node, blocked: set[Value]) -> bool:
    if node.op != "Conv" or node.attrs.get("group", 1) != 1 or node.outputs[0] not in blocked:
        return False
    x = operands(node)[0]
    channels = int(x.shape[1]) if x in blocked else 0
    return channels > _NARROWEST_BLOCK and channels % _WIDEST_BLOCK != 0 and channels % _ALIGNMENT == 0


def _passes(reader: Node | None) -> bool:
    return reader is not None and reader.op in _PASSING


def has_nan(x: Value) -> Value:
    """Also true for infinities of both signs, which only costs that call its speed."""
    b = x.b
    if x.rank == 4 and x.dtype == FLOAT32 and not made_by(x, "Transpose"):  # A pool reads the blocked layout as it is.
        x = b.op("GlobalAveragePool", x, shape=[*x.shape[:2], 1, 1])
    return b.IsNaN(b.reduce("Sum", x, range(x.rank)))
