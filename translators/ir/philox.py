"""Philox, the generator behind TensorFlow's random ops, as a node of our own.

In standard ops it is over a hundred nodes, and every stage would have to visit them. So it stays one until a kernel
takes it, and only a node that is left at the end is spelled out.
"""

from collections.abc import Callable
from typing import Any

from ..basics.dtypes import UINT32, UINT64
from ..basics.errors import Unsupported
from .builder import Builder
from .values import Node, Value

#: It takes a key and the two halves of a counter, in uint64, and gives one `word` of the four in that block.
OP = "Philox"

_LOW = 2**32 - 1


def words(b: Builder, key: Value, low: Value, high: Value) -> list[Value]:
    """The four uint32 words of each block. The counter's halves have one shape."""
    if not b.target.runs_bodies:  # A device would run it as those hundred nodes.
        raise Unsupported(f"backend {b.target.name} draws no random numbers")
    found = []
    for word in range(4):
        node = Node(OP, [key, low, high], {"word": word}, origin=b.scope.node)
        node.outputs = [b.value(UINT32, low.shape, producer=node)]
        found += node.outputs
    return found


def rounds(key: Any, low: Any, high: Any, apply: Callable[[Any, str, Any], Any]) -> list[Any]:
    """The words, each in the lower half of a uint64. `apply` does `add`, `mul`, `and`, `xor` or `shr` on such."""
    x, keys = [low, apply(low, "shr", 32), high, apply(high, "shr", 32)], [key, apply(key, "shr", 32)]
    for _ in range(10):
        first, second = (apply(apply(x[at], "and", _LOW), "mul", by) for at, by in ((0, 0xD2511F53), (2, 0xCD9E8D57)))
        mixed = [apply(apply(second, "shr", 32), "xor", x[1]), apply(apply(first, "shr", 32), "xor", x[3])]
        x = [apply(mixed[0], "xor", keys[0]), second, apply(mixed[1], "xor", keys[1]), first]
        keys = [apply(keys[0], "add", 0x9E3779B9), apply(keys[1], "add", 0xBB67AE85)]
    return x


def in_standard_ops(b: Builder, key: Value, low: Value, high: Value) -> list[Value]:
    ops = {"add": b.Add, "mul": b.Mul, "and": b.BitwiseAnd, "xor": b.BitwiseXor}

    def apply(x: Value, op: str, y: Any) -> Value:
        return b.BitShift(x, b.const(y, UINT64), direction="RIGHT") if op == "shr" else ops[op](x, y)

    return [b.cast(word, UINT32) for word in rounds(key, low, high, apply)]
