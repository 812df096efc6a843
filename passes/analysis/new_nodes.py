"""Writes new TensorFlow nodes, with Python's operators for arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import tensorflow as tf

from ...translators.graphdef import nodes
from ...translators.graphdef.nodes import AttrValue, NodeDef, Port

_FIELDS = {"type": "type", "int": "i", "bool": "b", "string": "s", "float": "f"}


class NewNodes:
    """Their names start with `prefix`. Constants wait for the `anchor`, which puts them in its loop or branch."""

    def __init__(self, prefix: str, device: str, anchor: Sequence[str] = ()) -> None:
        self._prefix, self._device, self.anchor = prefix, device, anchor
        self.nodes: list[NodeDef] = []

    def add(self, op: str, *inputs: Tensor, name: str = "", after: Iterable[str] = (), **attrs: Any) -> Tensor:
        """The node's first output. Attributes that give the type of an input are filled in, and so are defaults."""
        texts = [*(nodes.port_name(*x.port) for x in inputs), *(f"^{source}" for source in dict.fromkeys(after))]
        node = NodeDef(name=name or f"{self._prefix}/{op}_{len(self.nodes)}", op=op, input=texts, device=self._device)
        implied = {parameter.type_attr: x.dtype for parameter, x in zip(nodes.parameters(op), inputs)}
        for attr in nodes.op_def(op).attr:
            item = attrs.get(attr.name, implied.get(attr.name, len(inputs) if attr.name == "N" else None))
            if item is not None and type(item) is not AttrValue:
                item = AttrValue(**{_FIELDS.get(attr.type, "list"): item if attr.type in _FIELDS else {"type": item}})
            node.attr[attr.name].CopyFrom(attr.default_value if item is None else item)
        self.nodes.append(node)
        return Tensor(self, (node.name, 0), next(iter(nodes.output_types(node)), 0))

    def const(self, value: Any, dtype: int) -> Tensor:
        tensor = AttrValue(tensor=tf.make_tensor_proto(value, tf.as_dtype(dtype)))
        return self.add("Const", after=self.anchor, value=tensor, dtype=dtype)

    def take(self, port: Port, dtype: int) -> Tensor:
        return Tensor(self, port, dtype)


@dataclass(frozen=True)
class Tensor:
    """What is computed from it is added to `new`. A number beside it takes its type."""

    new: NewNodes
    port: Port
    dtype: int

    def apply(self, op: str, *others: Any, **attrs: Any) -> Tensor:
        return self.new.add(op, self, *map(self.like, others), **attrs)

    def like(self, other: Any) -> Tensor:
        return other if isinstance(other, Tensor) else self.new.const(other, self.dtype)

    def cast(self, dtype: int) -> Tensor:
        return self if dtype == self.dtype else self.apply("Cast", DstT=dtype)

    def output(self, position: int) -> Tensor:
        """Another output of its node, of the same type."""
        return Tensor(self.new, (self.port[0], position), self.dtype)

    def __rsub__(self, other: Any) -> Tensor:
        return self.like(other) - self

    __add__ = partialmethod(apply, "AddV2")
    __sub__ = partialmethod(apply, "Sub")
    __mul__ = partialmethod(apply, "Mul")
    __truediv__ = partialmethod(apply, "RealDiv")
