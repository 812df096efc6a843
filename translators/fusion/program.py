"""The program of one `Chain` node, and its encoding. `bridge/native/fused/chain.h` is the other side."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..basics.dtypes import ONNX_TYPES
from ..ir.builder import Builder
from ..ir.values import Value
from ..sizes.symbolic import Dim, Shape, Symbolic, product, same
from .own_nodes import own_node, real_bits
from .views import View

_MAX_REGISTERS, _MAX_PORTS = 64, 96
_STEP_WORK = 8  # What a step costs for each element, in the multiplications of a matrix product.


class Code(enum.IntEnum):
    CONSTANT, LOAD, LOAD_REPEATED, TOTAL, GREATEST, LEAST = range(6)
    COPY, NEG, ABS, SQRT, ROUND, EXP, LOG, TANH = range(6, 14)
    ADD, SUB, MUL, DIV, MAX, MIN, AT_LEAST, AT_MOST, EQUAL, LESS, LESS_OR_EQUAL, WHERE = range(14, 26)


#: Their registers are filled once for many blocks, so no other step may use them.
_LASTING = (Code.CONSTANT, Code.LOAD_REPEATED)


class TooLarge(Exception):
    """The program needs more registers or ports than the kernel has."""


class Port(NamedTuple):
    """How an input or an output lies over the grid."""

    tensor: int
    dtype: np.dtype
    offset: Dim
    strides: Shape
    period: Dim = 0
    shift: Dim = 0

    @property
    def sizes(self) -> Shape:
        return self.offset, self.period, self.shift, *self.strides


@dataclass(eq=False)
class Term:
    """A step, and the block of numbers that it gives."""

    code: Code
    operands: tuple[Term, ...] = ()
    port: Port | None = None
    number: float | None = None


class Steps(Protocol):
    """What a formula is spelled in."""

    def constant(self, number: float) -> Term: ...

    def step(self, code: Code, *operands: Term | float) -> Term: ...


class Program:
    """Steps that are asked for twice are made once."""

    def __init__(self, dtype: np.dtype, grid: Shape) -> None:
        self._dtype, self._added = dtype, max(2 - len(grid), 0)  # The kernel takes two axes or more.
        self._grid = (1,) * self._added + grid
        self._inputs: dict[Value, int] = {}
        self._outputs: list[tuple[Shape, np.dtype]] = []
        self._terms: dict[Any, Term] = {}

    def constant(self, number: float) -> Term:
        return self._terms.setdefault(float(number).hex(), Term(Code.CONSTANT, number=float(number)))

    def load(self, view: View) -> Term:
        index = self._inputs.setdefault(view.base, len(self._inputs))
        port = self._port(index, view.base.dtype, view.offset, view.strides)._replace(
            period=view.period, shift=view.shift
        )
        code = Code.LOAD_REPEATED if same(port.strides[-2], 0) else Code.LOAD
        sizes = [size.label if isinstance(size, Symbolic) else size for size in port.sizes]
        return self._terms.setdefault((view.base, *sizes), Term(code, port=port))

    def step(self, code: Code, *operands: Term | float) -> Term:
        terms = tuple(each if isinstance(each, Term) else self.constant(each) for each in operands)
        return self._terms.setdefault((code, *terms), Term(code, terms))

    def output(self, like: Value) -> int:
        self._outputs.append((like.shape, like.dtype))
        return len(self._outputs) - 1

    def store(self, term: Term, output: int, offset: Dim, strides: Shape, code: Code = Code.COPY) -> None:
        """Write `term` to an output, or reduce it into one with the step `code`."""
        port = self._port(output, self._outputs[output][1], offset, strides)
        if code == Code.COPY and term.code >= Code.COPY and term.port is None:
            term.port = port
            return
        if code != Code.COPY and term.code < Code.COPY and (term.port is None or same(term.port.strides[-1], 0)):
            term = self.step(Code.COPY, term)  # A number that fills a block is held only once.
        self._terms[len(self._terms)] = Term(code, (term,), port)

    def emit(self, b: Builder) -> list[Value]:
        """The node's outputs. Raises `TooLarge`."""
        terms = list(self._terms.values())
        registers = _allocate(terms)
        ports: list[Port] = []
        steps: list[int] = []
        for term in terms:
            operands = [registers[each] for each in term.operands]
            steps += [term.code, registers[term], *operands, *[0] * (3 - len(operands))]
            if term.number is not None:
                steps.append(real_bits(term.number))
            else:
                ports += [term.port] if term.port else []
                steps.append(len(ports) if term.port else 0)
        if len(ports) > _MAX_PORTS or max(registers.values()) >= _MAX_REGISTERS:
            raise TooLarge
        return own_node(
            b,
            "Chain",
            list(self._inputs) or [b.const(0, self._dtype)],
            self._outputs,
            _STEP_WORK * len(terms) * product(self._grid),
            grid=[ONNX_TYPES[self._dtype], *self._grid],
            shapes=[item for shape, _ in self._outputs for item in (len(shape), *shape)],
            ports=[item for p in ports for item in (p.tensor, ONNX_TYPES[p.dtype], *p.sizes)],
            steps=steps,
        )

    def _port(self, tensor: int, dtype: np.dtype, offset: Dim, strides: Shape) -> Port:
        outer = product([*strides[:1], self._grid[-1]]) if strides else 0
        return Port(tensor, dtype, offset, (outer,) * self._added + strides)


def _allocate(terms: list[Term]) -> dict[Term, int]:
    """A register for each term, never that of one of its operands. The last to be freed is still in the cache."""
    last_reader = {operand: term for term in terms for operand in term.operands}
    registers: dict[Term, int] = {}
    free: list[int] = []
    count = 0
    for term in terms:
        if free and term.code not in _LASTING:
            registers[term] = free.pop()
        else:
            registers[term], count = count, count + 1
        for each in dict.fromkeys((*term.operands, term)):
            if last_reader.get(each, each) is term and each.code not in _LASTING:
                free.append(registers[each])
    return registers
