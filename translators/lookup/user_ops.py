"""Translators that users register: checks of what they wrote, and a fingerprint of it for the keys of caches."""

import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..basics import registry
from ..basics.registry import TRANSLATORS, F
from ..graphdef import nodes

#: Code in these packages counts by its name alone. A cache's key has the versions of those that matter.
_LIBRARIES = sys.stdlib_module_names | {"tfbridge", "tensorflow", "numpy", "ml_dtypes", "onnx"}

_user_ops: set[str] = set()


def translates(*ops: str, sized_by_data: bool = False, widens: bool = True) -> Callable[[F], F]:
    """Register `function(b, *inputs, **attributes)` as the translator of these TensorFlow op types.

    It applies to graphs that have not run yet. See docs/adding-an-op.md.

    Args:
        ops: Op types such as "Zeta", of TensorFlow's own or from `tf.load_op_library`.
        sized_by_data: An output's shape depends on the data, so its consumers go to another cluster.
        widens: float16 and bfloat16 inputs and type attributes arrive as float32. Turn it off for ops on bits.

    Raises:
        ValueError: A name is no op type, or the op has a translator already.
        TypeError: The function's parameters do not fit the op.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise TypeError(f'translates takes the names of op types, as in @tfbridge.translates("Zeta"); got {ops!r}')
    for op in ops:
        if not re.fullmatch(r"_?[A-Z][\w>]*", op):
            raise ValueError(f"{op!r} is no op type; use the name that a node's op has, such as 'ZeroOut' for zero_out")

    def register(function: F) -> F:
        for op in ops:
            if op not in TRANSLATORS:
                _check_parameters(op, function)
        registry.translates(*ops, sized_by_data=sized_by_data, widens=widens)(function)
        _user_ops.update(ops)
        return function

    return register


def user_fingerprint() -> str:
    """A hash of the users' translators, with the functions and values that they refer to. Empty if there are none.

    It is the same in every process that has the same code.
    """
    translators = {op: vars(TRANSLATORS[op]) for op in sorted(_user_ops) if op in TRANSLATORS}
    return hashlib.sha256("\n".join(_describe(translators, {})).encode()).hexdigest() if translators else ""


def _check_parameters(op: str, function: Callable[..., Any]) -> None:
    signature, definition = inspect.signature(function), nodes.op_def(op)
    if not signature.parameters:
        raise TypeError(f"the translator of {op} must take the builder as its first parameter")
    if definition is None:  # Its library may be loaded later.
        return
    inputs, attributes = [each.name for each in definition.input_arg], [each.name for each in definition.attr]
    named = [p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY and p.name in attributes]
    try:
        signature.bind("b", *inputs, **dict.fromkeys(named))
    except TypeError as error:
        form = ", ".join(["b", *inputs, *["*"] * bool(attributes), *attributes])
        raise TypeError(f"the translator of {op} must take ({form}), less unused attributes: {error}") from None


def _describe(item: Any, seen: dict[int, Any], names: frozenset[str] = frozenset()) -> Iterator[str]:
    """Text that changes with whatever `item` does. Of a user's module, only the attributes in `names` count."""
    if item is None or isinstance(item, (str, bytes, int, float, complex, np.dtype, np.generic)):
        yield repr(item)
    elif isinstance(item, np.ndarray) and item.dtype != object:
        yield f"{item.dtype}{item.shape}{hashlib.sha256(item.tobytes()).hexdigest()}"
    elif isinstance(item, (set, frozenset)):
        yield repr(sorted("".join(_describe(each, dict(seen), names)) for each in item))
    elif isinstance(item, (ModuleType, FunctionType, type)) and _is_library(item):
        yield getattr(item, "__qualname__", item.__name__)
        yield from _describe(getattr(item, "__wrapped__", None), seen, names)
    elif id(item) in seen:
        yield "..."
    else:
        seen[id(item)] = item
        yield f"{type(item).__name__}("
        for part in _parts(item, names):
            yield from _describe(part, seen, _names(item.__code__) if isinstance(item, FunctionType) else names)
        yield ")"
        if not isinstance(item, (FunctionType, type)):  # Only recursion has to be cut: it may count elsewhere too.
            del seen[id(item)]


def _parts(item: Any, names: frozenset[str]) -> list[Any]:
    if isinstance(item, (list, tuple)):
        return list(item)
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
    if isinstance(item, FunctionType):
        variables = inspect.getclosurevars(item).nonlocals
        used = {name: item.__globals__[name] for name in sorted(_names(item.__code__)) if name in item.__globals__}
        return [item.__code__, item.__defaults__, item.__kwdefaults__, variables, used]
    if isinstance(item, ModuleType):
        return [(name, value) for name, value in sorted(vars(item).items()) if name in names]
    if isinstance(item, type):
        return [item.__bases__, {name: value for name, value in vars(item).items() if not name.startswith("__d")}]
    if isinstance(item, (MethodType, staticmethod, classmethod)):
        return [item.__func__, getattr(item, "__self__", None)]
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if not _is_library(type(item)) and hasattr(item, "__dict__"):
        return [type(item), vars(item)]
    try:
        return [inspect.unwrap(item)] if hasattr(item, "__wrapped__") else [pickle.dumps(item)]
    except Exception:
        return [repr(item)]  # If that has an address, other processes compile anew, which is safe.


def _names(code: CodeType) -> frozenset[str]:
    """The globals and attributes that the code names, in its nested functions too."""
    return frozenset(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_library(item: Any) -> bool:
    if isinstance(item, FunctionType):  # A decorator may have given it another function's `__module__`.
        module = item.__globals__.get("__name__", "")
    else:
        module = item.__name__ if isinstance(item, ModuleType) else item.__module__
    return str(module).partition(".")[0] in _LIBRARIES
