"""Whose code something is, which decides how closely it is watched."""

import enum
import os
import sys
import sysconfig
from functools import cache
from types import CodeType, FrameType


class Origin(enum.Enum):
    BRIDGE = enum.auto()
    TENSORFLOW = enum.auto()  # With what it is built on. It means the same in a graph as it does eagerly.
    KERAS = enum.auto()  # So does this, given the same sizes. But what it reads may change.
    PURE = enum.auto()  # NumPy, and the parts of Python's library that only compute.
    SYSTEM = enum.auto()  # The rest of that library. It is the program's code when the program calls it.
    PROGRAM = enum.auto()  # Everything else, such as transformers and keras-hub.


_PACKAGES = {
    name: origin
    for origin, names in {
        Origin.PROGRAM: "tfbridge.tensor tfbridge.numeric tfbridge.linalg",  # They compute for it.
        Origin.BRIDGE: "tfbridge tfbridge.passes tfbridge.translators",
        Origin.TENSORFLOW: "tensorflow google.protobuf wrapt opt_einsum ml_dtypes gast astunparse",
        Origin.KERAS: "keras tf_keras",
        Origin.PURE: "numpy optree packaging abc _py_abc collections _collections_abc contextlib copy copyreg "
        "dataclasses enum fractions functools inspect keyword numbers operator re sre_compile sre_parse string types "
        "typing typing_extensions weakref _weakrefset",
        Origin.SYSTEM: "absl six",
    }.items()
    for name in names.split()
}
_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def of_module(name: object) -> Origin:
    parts = str(name).split(".")
    package = ".".join(parts[:2]) if ".".join(parts[:2]) in _PACKAGES else parts[0]
    is_pythons = package in sys.stdlib_module_names and package != "__main__"
    return _PACKAGES.get(package) or (Origin.SYSTEM if is_pythons else Origin.PROGRAM)


def of_code(code: CodeType) -> Origin:
    """By its file: a function that Keras has loaded has Keras's globals, whoever wrote it."""
    return _of_file(code.co_filename)


def of_frame(frame: FrameType) -> Origin:
    """Generated code, such as a dataclass's or AutoGraph's, belongs to its module."""
    path = frame.f_code.co_filename
    if path != "<string>" and "__autograph_generated_file" not in path:
        return _of_file(path)
    module = str(frame.f_globals.get("__name__"))
    return Origin.PURE if module.startswith("namedtuple_") else of_module(module)


@cache
def _of_file(path: str) -> Origin:
    if path.startswith("<frozen "):
        return of_module(path.removeprefix("<frozen ").removesuffix(">"))
    for package, origin in _PACKAGES.items():
        module = vars(sys.modules[package]) if package in sys.modules else {}
        folders = [folder + os.sep for folder in module.get("__path__", ())]
        if path == module.get("__file__") or path.startswith(tuple(folders)):
            return origin
    return Origin.SYSTEM if path.startswith(_LIBRARY) and "-packages" not in path else Origin.PROGRAM


def place(code: CodeType, line: int | None) -> str:
    return f"{code.co_filename}:{line}"


def place_in_the_program(frame: FrameType) -> str:
    """The innermost line of the program's own code within the call, or else of the frame's."""
    each: FrameType | None = frame
    while each is not None and not each.f_code.co_filename.endswith("tracer.py"):
        if of_frame(each) is Origin.PROGRAM:
            return place(each.f_code, each.f_lineno)
        each = each.f_back
    return place(frame.f_code, frame.f_lineno)
