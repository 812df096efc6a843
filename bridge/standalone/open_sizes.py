"""Translates a function for a file, which has no kernel to check its calls and no TensorFlow to fall back to.

Each open size gets a made-up value, and the translation then holds for the calls that meet its conditions. The function
is translated again for a sample call that does not, until every sample has a *variant* or is one that TensorFlow
rejects. Most functions need one variant. The model checks the conditions of the one that it runs, so a call that no
sample foresaw fails in a node named `tfbridge_check`, and never gets a wrong answer.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import onnx

from ..logs import warn_once
from ..translators import Argument, Builder, Invalid, Subgraph, Target, Unsupported
from ..translators.basics.dtypes import INT32, INT64
from ..translators.control.clusters import translate_nodes
from ..translators.control.small_integers import only_bounds_int32
from ..translators.graphdef.subgraph import output_name
from ..translators.ir.model import Model
from ..translators.rewrites import GUARD
from ..translators.sizes.symbolic import Symbolic
from ..translators.tuning import MOST_FOLLOWED_INTEGERS
from .open_operands import is_read
from .pure_functions import PureFunction
from .samples import SMALL, USUAL, Samples, parts
from .size_variables import Condition, SizeVariables, Variable
from .variant_trees import Fork, Joiner, Leaf

_MOST_VARIANTS, _MOST_TRANSLATIONS = 16, 80
_OPPOSITES = {"==": "!=", "!=": "==", ">=": "<"}


@dataclass(eq=False)
class _Attempt:
    """A translation for one sample. Unless it has an `error`, it is a variant."""

    conditions: list[Condition] = field(default_factory=list)
    askers: list[str] = field(default_factory=list)  # The node behind each condition.
    bounds: list[Condition] = field(default_factory=list)  # Against overflow. They are checked, but get no variants.
    window_counts: list[Symbolic] = field(default_factory=list)
    outputs: dict[str, tuple[str, onnx.TypeProto]] = field(default_factory=dict)
    error: Unsupported | None = None

    def size(self, position: int) -> str:
        return self.outputs[_condition_name(position)][0]


def translate_for_any_size(function: PureFunction, target: Target) -> Model:
    """Raises `Unsupported`, naming the node, if no size translates or each would need a variant of its own."""
    return _Search(function, target).model()


class _Search:
    def __init__(self, function: PureFunction, target: Target) -> None:
        self._function, self._target = function, target
        self._samples, self._joiner = Samples(len(function.subgraph.inputs)), Joiner()
        self._sources: dict[str, int] = {}
        self._attempts: list[_Attempt] = []
        self._samples.add(_example_values(function))

    @property
    def _variants(self) -> list[_Attempt]:
        return [each for each in self._attempts if each.error is None]

    def model(self) -> Model:
        missed = self._explore()
        if not self._variants:
            has_variables = any(each.conditions for each in self._attempts)
            note = f" (with {USUAL} for each open size; no other sizes that were tried fit either)" * has_variables
            raise Unsupported(f"{self._attempts[0].error}{note}")
        if len(missed):
            self._report(missed)
        for attempt in self._attempts:
            if attempt.error is not None and not isinstance(attempt.error, Invalid):
                warn_once(f"the exported model fails for some sizes that TensorFlow accepts: {attempt.error}")
        used: list[_Attempt] = []
        tree = self._tree(self._shares(), used)
        names = map(output_name, range(len(self._function.subgraph.outputs)))
        return self._joiner.join(tree, {name: [each.outputs[name][1] for each in used] for name in names})

    def _explore(self) -> np.ndarray:
        """Translate until each sample is accounted for, or the limits are reached. Returns those that are not."""
        samples = self._samples
        rows, given = np.arange(len(samples)), len(samples) - 1  # The call that `export` was given must get a variant.
        while len(rows) and len(self._attempts) < _MOST_TRANSLATIONS and len(self._variants) < _MOST_VARIANTS:
            row, count = given if self._attempts and given in rows else samples.most_general(rows), len(samples)
            self._attempts.append(attempt := self._translate(row))
            samples.vary(row, [size for _, size in attempt.conditions])
            added = np.arange(count, len(samples))
            for earlier in self._attempts[:-1]:
                added = self._unaccounted(earlier, added)
            rows = self._unaccounted(attempt, np.concatenate([rows[rows != row], added]))
        return rows

    def _translate(self, row: int) -> _Attempt:
        function, b, attempt = self._function, Builder(self._target), _Attempt()
        b.can_fall_back = False
        variables = SizeVariables(
            b, function.subgraph, lambda variable: self._samples.value(row, variable), self._sources
        )
        arguments = []
        for index, (parameter, example) in enumerate(zip(function.parameters, function.examples)):
            shape = list(parameter.shape or ())
            changing = frozenset(axis for axis, known in enumerate(shape) if known is None)
            sizes = [self._samples.value(row, Variable("size", index, axis)) for axis in range(len(shape))]
            sizes = [made_up if known is None else known for made_up, known in zip(sizes, shape)]
            arguments.append(Argument(example.dtype, tuple(sizes), changing_axes=changing))
        arguments += [Argument(weight.dtype, weight.shape, weight, frozen=True) for weight in function.weights]

        def note_conditions(ignored: Collection[Condition]) -> None:
            needed = {each: node for each, node in b.scope.conditions.items() if each not in ignored}
            bounds = {each: None for each in needed if each[0] == ">=" and only_bounds_int32(each[1])}
            attempt.conditions = [each for each in needed if each not in bounds]
            attempt.bounds = [each for each in bounds if is_read(each[1])]
            attempt.askers = [needed[each] for each in attempt.conditions]

        unread = Subgraph(function.subgraph.graph)
        unread.needed_at_compile_time = frozenset()  # `follow` works out shape operands itself.
        try:
            graph, _ = translate_nodes(unread, arguments, b, variables.step)
            variables.rewrite(graph)
            note_conditions(b.scope.preferences)
            checked = enumerate([*attempt.conditions, *attempt.bounds])
            graph.outputs |= {_condition_name(at): b.dims([size]) for at, (_, size) in checked}
            attempt.outputs = self._joiner.add(variables.write(graph))
        except Unsupported as error:
            note_conditions(())  # A preference may be the cause, as for a tensor that would not fit in memory.
            attempt.error = type(error)(str(error))  # Its traceback would hold the weights.
        finally:
            b.release()
        attempt.window_counts = list(variables.window_counts)
        return attempt

    def _unaccounted(self, attempt: _Attempt, rows: np.ndarray) -> np.ndarray:
        """The rows that `attempt` does not hold for, less the two kinds of call that a file need not take."""
        samples = self._samples
        failures = samples.first_failures(attempt.conditions, rows)
        keep = failures < len(attempt.conditions)
        if attempt.error is not None:
            for relation, size in attempt.conditions[-1:]:
                # An axis is rejected for its one value, but so would any other be that is as large.
                if relation == "==" and (value := -size.terms.get((), 0)) > SMALL:
                    last = failures == len(attempt.conditions) - 1
                    keep &= ~last | (samples.evaluator(size.scope, rows)(size) + value <= SMALL)
            return rows[keep]
        for count in attempt.window_counts:  # An image that is smaller than a window.
            if all(map(samples.is_argument_size, parts([count])[0])):
                keep &= samples.evaluator(count.scope, rows)(count) > 0
        for position in np.unique(failures[keep]):  # One argument's open size of 1, broadcast against another's.
            relation, size = attempt.conditions[position]
            variables = parts([size])[0]
            if relation == "==" and len(variables) > 1 and all(map(samples.is_argument_size, variables)):
                keep &= (failures != position) | ~samples.with_a_one(variables, rows)
        return rows[keep]

    def _report(self, missed: np.ndarray) -> None:
        """Raise if a node's translation is tied to one value of a size, and otherwise warn."""
        nodes, first = self._function.subgraph.nodes, self._variants[0]
        position = int(np.bincount(self._samples.first_failures(first.conditions, missed)).argmax())
        (relation, size), name = first.conditions[position], first.askers[position]
        node = f"{name} ({nodes[name].op})" if name in nodes else name
        if relation == "==" and len(self._variants) == _MOST_VARIANTS:
            if all(map(self._samples.is_argument_size, parts([size])[0])):
                cure = "a dynamic size; give that size in the tf.TensorSpec"
            else:
                cure = "an operand that is not constant; pass it as a Python value"
            raise Unsupported(f"{node}: its translation holds for only one value of {cure}")
        warn_once(f"the exported model may fail in tfbridge_check for unusual sizes or operands of {node}")

    def _shares(self) -> dict[_Attempt, np.ndarray]:
        """The samples that each variant is to answer. One that adds nothing to more general ones gets none."""
        everything = np.arange(len(self._samples))
        covered = {
            each: everything[self._samples.first_failures(each.conditions, everything) == len(each.conditions)]
            for each in self._variants
        }
        shares = {}
        while covered:
            best = max(covered, key=lambda each: len(covered[each]))
            shares[best] = taken = covered.pop(best)
            covered = {each: left for each, rows in covered.items() if len(left := np.setdiff1d(rows, taken))}
        return shares

    def _tree(self, shares: dict[_Attempt, np.ndarray], used: list[_Attempt]) -> Leaf | Fork:
        """Choose by the first variant's earliest condition that a sample of another breaks."""
        (first, _), *others = shares.items()
        joiner, samples = self._joiner, self._samples
        if not others:
            used.append(first)
            checked = enumerate([*first.conditions, *first.bounds])
            failures = [joiner.test(_OPPOSITES[relation], first.size(at)) for at, (relation, _) in checked]
            failures += [joiner.is_positive(first.outputs[GUARD][0])] if GUARD in first.outputs else []
            results = [first.outputs[output_name(at)][0] for at in range(len(self._function.subgraph.outputs))]
            return Leaf(results, list(dict.fromkeys(failures)))
        position = int(min(samples.first_failures(first.conditions, rows).min() for _, rows in others))
        condition = first.conditions[position]
        holds = {each: samples.first_failures([condition], rows) == 1 for each, rows in shares.items()}
        sides = (
            {a: rows[holds[a] == side] for a, rows in shares.items() if side in holds[a]} for side in (True, False)
        )
        return Fork(joiner.test(condition[0], first.size(position)), *(self._tree(side, used) for side in sides))


def _condition_name(position: int) -> str:
    return f"tfbridge_condition_{position}"


def _example_values(function: PureFunction) -> dict[Variable, int]:
    """The sizes and small operands of the arguments given, which are likely to be ones that TensorFlow accepts."""
    values: dict[Variable, int] = {}
    for index, (parameter, example) in enumerate(zip(function.parameters, function.examples)):
        open_axes = [axis for axis, size in enumerate(parameter.shape or ()) if size is None]
        values |= {Variable("size", index, axis): example.shape[axis] for axis in open_axes}
        if example.dtype in (INT32, INT64) and example.size <= MOST_FOLLOWED_INTEGERS and example.any():
            values |= {Variable("element", index, at): item for at, item in enumerate(example.ravel().tolist())}
    return values
