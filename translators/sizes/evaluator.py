"""Turns symbolic sizes into steps that something else computes: ONNX nodes, the kernel's checks, or plain integers."""

from collections.abc import Callable
from typing import Any

from .symbolic import FUNCTIONS, Dim, Scope, Symbolic


class Evaluator:
    """Spells sizes out in another language, each part once.

    `emit(kind, first, second)` gets `const`, an atom's kind, `add` or `mul`, and returns its result.
    """

    def __init__(self, scope: Scope, emit: Callable[[str, Any, Any], Any]) -> None:
        self._scope, self._emit = scope, emit
        self._atoms: dict[int, Any] = {}
        self._sizes: dict[Dim, Any] = {}

    def __call__(self, size: Dim) -> Any:
        if size not in self._sizes:
            self._sizes[size] = self._emit("const", size, 0) if isinstance(size, int) else self._sum(size)
        return self._sizes[size]

    def _sum(self, size: Symbolic) -> Any:
        self._spell_atoms(size)
        total = None
        for atoms, factor in size.terms.items():
            term, *others = [self._atoms[n] for n in atoms] + ([self(factor)] if factor != 1 or not atoms else [])
            for other in others:
                term = self._emit("mul", term, other)
            total = term if total is None else self._emit("add", total, term)
        return total

    def _spell_atoms(self, size: Symbolic) -> None:
        # An atom's arguments have lower numbers, so ascending order needs no recursion however deep they nest.
        needed, pending = set(), [size]
        while pending:
            for number in {n for atoms in pending.pop().terms for n in atoms}:
                if number not in needed and number not in self._atoms:
                    needed.add(number)
                    pending += [arg for arg in self._scope.atoms[number].args if isinstance(arg, Symbolic)]
        for number in sorted(needed):
            atom = self._scope.atoms[number]
            args = map(self, atom.args) if atom.kind in FUNCTIONS else atom.args
            self._atoms[number] = self._emit(atom.kind, *args)
