"""The program of one `Tiny` node, and its encoding. `bridge/native/fused/tiny.h` is the other side."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..basics.dtypes import BOOL, ONNX_TYPES
from ..ir.builder import Builder
from ..ir.values import Value
from .own_nodes import own_node, real_bits
from .program import Code, Term


class TinyProgram:
    """Each number has a cell. A tensor is an array of its numbers' cells, so NumPy moves data by moving those."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype, self._count = dtype, 0
        self._constants: dict[int, int] = {}  # The cell of each number, by its bits.
        self._inputs: dict[Value, np.ndarray] = {}
        self._steps: list[tuple[Code, np.ndarray, np.ndarray]] = []  # With their operands and results.
        self._cells: dict[Term, np.ndarray] = {}

    def load(self, x: Value) -> np.ndarray:
        if x.constant is not None:
            return self.numbers(x.constant)
        if x not in self._inputs:
            self._inputs[x] = self._new([int(size) for size in x.shape])
        return self._inputs[x]

    def numbers(self, array: np.ndarray | float) -> np.ndarray:
        bits = [real_bits(number) for number in np.ravel(array).tolist()]
        for each in bits:
            if each not in self._constants:
                self._constants[each] = int(self._new([]))
        return np.reshape([self._constants[each] for each in bits], np.shape(array))

    def apply(self, code: Code, *operands: np.ndarray) -> np.ndarray:
        """An elementwise step, with broadcasting. The operands of a reduction are its terms."""
        lists = np.stack(np.broadcast_arrays(*operands))
        self._steps.append((code, lists, self._new(lists.shape[1:])))
        return self._steps[-1][2]

    # What `formulas.spell` needs.

    def term(self, cells: np.ndarray, number: float | None = None) -> Term:
        term = Term(Code.COPY, number=number)
        self._cells[term] = cells
        return term

    def cells(self, term: Term | float) -> np.ndarray:
        return self._cells[term] if isinstance(term, Term) else self.numbers(term)

    def constant(self, number: float) -> Term:
        return self.term(self.numbers(number), float(number))

    def step(self, code: Code, *operands: Term | float) -> Term:
        return self.term(self.apply(code, *map(self.cells, operands)))

    def emit(self, b: Builder, results: dict[Value, np.ndarray], replaced: dict[Value, Value]) -> list[Value]:
        """Values equal to those in `results`. The node reads what `replaced` has in place of an input."""
        laid_out: list[int | np.ndarray] = [*self._constants.values(), *self._inputs.values()]
        laid_out += [result for _, _, result in self._steps]
        places = np.argsort(np.concatenate([np.ravel(cells) for cells in laid_out]))

        def placed(cells: np.ndarray) -> Iterable[int]:
            return places[np.ravel(cells)].tolist()

        return own_node(
            b,
            "Tiny",
            [replaced.get(x, x) for x in self._inputs] or [b.const(0, self._dtype)],
            [(y.shape, y.dtype) for y in results],
            0,
            type=[ONNX_TYPES[self._dtype]],
            constants=[*self._constants],
            inputs=[item for x in self._inputs for item in (x.dtype == BOOL, x.size)],
            steps=[item for code, lists, y in self._steps for item in (code, y.size, len(lists), *placed(lists))],
            outputs=[
                item for y, cells in results.items() for item in (y.dtype == BOOL, y.rank, *y.shape, *placed(cells))
            ],
        )

    def _new(self, shape: Sequence[int]) -> np.ndarray:
        first, self._count = self._count, self._count + int(np.prod(shape))
        return np.arange(first, self._count).reshape(shape)
