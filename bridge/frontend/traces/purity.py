"""What code may do and touch, if a trace is to stand in for it. Whatever is not known to be harmless is refused."""

import os
import re
from functools import cache
from types import CodeType, MemberDescriptorType, ModuleType
from typing import Any

import tensorflow as tf

from ... import effects
from ...private import cpython, keras
from . import origins
from .origins import Origin

_PURE_MODULES = frozenset(
    [
        "builtins",
        "math",
        "cmath",
        "operator",
        "_operator",
        "functools",
        "_functools",
        "itertools",
        "collections",
        "_collections",
        "_abc",
        "_bisect",
        "_heapq",
        "types",
        "typing",
        "_typing",
        "re",
        "_sre",
        "_string",
        "_struct",
        "unicodedata",
        "numpy",
        "ml_dtypes",
        "tensorflow",
        "keras",
        "tf_keras",
        "optree",
    ]
)
_IMPURE_BUILTINS = re.compile(r"print|open|input|eval|exec|globals|locals|breakpoint|__import__|memoryview")
_IMPURE_IN_NUMPY = re.compile(
    r"(save|load|genfrom).*|from(file|regex|_dlpack|buffer)|set(err|_|buf).*|memmap|empty.*|datetime64"
)

#: Methods that reach outside, of objects that are otherwise harmless.
IMPURE_METHODS = frozenset(
    ["tofile", "dump", "ctypes", "currentframe", "f_back", "f_globals", "f_locals", "__globals__", "__closure__"]
)

#: The built-in classes whose instances never change.
_CONSTANT = re.compile(
    r"builtins\.(.*(Error|Exception|Warning)|.*descriptor|range|slice|ellipsis|NotImplementedType|code|int|float|str|bytes"
    r"|complex)|re\.Pattern|types\.(GenericAlias|UnionType)|typing\..*|.*\._tuplegetter|operator\.itemgetter"
)

#: Libraries' code that has an effect, or takes a value from outside: the end of its path, its name, and what it does.
_EFFECTS = {
    Origin.KERAS: keras.EFFECTS,
    Origin.TENSORFLOW: (
        (r"ops/summary_ops_v2\.py", ".*", "writes a summary"),
        (r"ops/variables\.py", "_variable_call", "makes a variable"),
        (r"ops/resource_variable_ops\.py", "_init_from_args", "makes a variable"),
        (r"ops/resource_variable_ops\.py", "assign.*|scatter_.*", "has side effects: it assigns to a variable"),
        (r"framework/random_seed\.py", "set_seed|set_random_seed|get_seed", "draws random numbers"),
        (r"framework/config\.py", "(set|reset|enable|disable|get)_.*", "uses TensorFlow's configuration"),
        (r"lib/io/.*|(checkpoint|saved_model)/(checkpoint|save|load)\.py", ".*", "uses files"),
        (r"data/ops/(dataset|iterator)_ops?\.py", "__init__|__iter__|__next__|get_next.*", "uses a dataset"),
        (r"ops/script_ops\.py", ".*", "calls Python from an op"),
    ),
    Origin.SYSTEM: (
        (r"/random\.py", ".*", "draws random numbers in Python"),
        (r"warnings\.py", "_showwarnmsg", "warns"),
    ),
}

#: TensorFlow's functions that tell Python what a tensor holds, or whether it is being traced.
VALUE_READS = frozenset(
    "numpy _numpy __bool__ __int__ __float__ __complex__ __index__ __array__ __dlpack__ __reduce__ constant_value "  # noqa: SIM905
    "constant_value_as_shape make_tensor_proto to_dlpack to_list __format__ __str__ __repr__ init_scope "
    "inside_function get_default_graph".split()
)


#: TensorFlow's objects whose methods change them in Python.
KEEP_PYTHON_STATE = (tf.TensorArray, tf.GradientTape, tf.autodiff.ForwardAccumulator, tf.Graph)

TF_FUNCTION = type(tf.function(lambda: None))


def retraces(item: Any) -> bool:
    """Whether it is a `tf.function` of the program's, which runs its Python again for a new shape."""
    if not issubclass(type(item), TF_FUNCTION) or item.input_signature is not None:
        return False
    return not keras.is_own(item.python_function)


def effect_of_library(code: CodeType, origin: Origin) -> str | None:
    if origin is Origin.TENSORFLOW and os.path.basename(code.co_filename).startswith("gen_"):  # It runs one op.
        for op in (each for each in code.co_consts if type(each) is str and each.isidentifier() and each[0].isupper()):
            if not effects.may_repeat(op) and effects.effect_of(op) is not effects.Effect.CALLS:
                return f"has side effects ({op})"
    for names, effect in _effects_in(code.co_filename, origin):
        if names.fullmatch(code.co_name):
            return effect
    return None


@cache
def _effects_in(path: str, origin: Origin) -> list[tuple[re.Pattern[str], str]]:
    rows = _EFFECTS.get(origin, ())
    return [(re.compile(names), effect) for ending, names, effect in rows if re.search(f"({ending})$", path)]


def slots_of(kind: type) -> list[MemberDescriptorType]:
    own = [each for each in kind.__mro__ if "__slots__" in vars(each)]
    return [slot for each in own for slot in vars(each).values() if type(slot) is MemberDescriptorType]


def storage_of(kind: type) -> type:
    """The built-in class in which an instance holds what is neither in its dict nor in its slots."""
    while kind.__base__ and ("__slots__" in vars(kind) or cpython.own_bytes(kind) <= 0):
        kind = kind.__base__
    return kind


def is_constant(kind: type) -> bool:
    """Whether what `storage_of` holds for an instance never changes, or is TensorFlow's business."""
    storage = storage_of(kind)
    name = f"{storage.__module__}.{storage.__name__}"
    if name.startswith(("numpy.", "ml_dtypes.")):
        return not re.search("random|iter|broadcast", name)
    is_tensorflows = any(origins.of_module(each.__module__) is Origin.TENSORFLOW for each in kind.__mro__)
    return storage is object or is_tensorflows or bool(_CONSTANT.fullmatch(name))


def is_pure(item: Any) -> bool:
    """Whether to call this class, or this function that is not the program's, only computes."""
    if issubclass(type(item), type):
        if any(str(each.__module__).startswith("numpy.random") for each in item.__mro__):
            return False
        if cpython.class_dict(item) is not None and (is_constant(item) or storage_of(item) is not item):
            item = storage_of(item) if not is_constant(item) else object
    owner = getattr(item, "__self__", None)
    module = str(getattr(item, "__module__", None) or (owner.__name__ if type(owner) is ModuleType else "builtins"))
    package, name = module.partition(".")[0], str(getattr(item, "__name__", ""))
    if package == "numpy":
        return not module.startswith("numpy.random") and not _IMPURE_IN_NUMPY.fullmatch(name)
    return package in _PURE_MODULES and not (package == "builtins" and _IMPURE_BUILTINS.fullmatch(name))
