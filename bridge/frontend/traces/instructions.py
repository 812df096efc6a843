"""What the watcher needs to know of bytecode, whichever Python from 3.10 on has made it."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_TAKE_A_NAME = frozenset(["getattr", "hasattr", "setattr", "delattr"])
_METHODS_THAT_TAKE_A_NAME = frozenset(["__getattribute__", "__getattr__", "__setattr__", "__delattr__"])
_READ_ANY_NAME = frozenset(["vars", "dir", "attrgetter", "methodcaller", "getmembers", "getattr_static", "__dict__"])
_STORES = frozenset(
    """setattr delattr __setattr__ __delattr__ __setitem__ __delitem__ __iadd__ append appendleft extend extendleft
    insert pop popleft popitem remove discard clear sort reverse rotate update setdefault move_to_end fill put copyto
    setitem cache_clear""".split()  # noqa: SIM905
)
_FILLERS = ("PRECALL", "PUSH_NULL", "EXTENDED_ARG", "NOP")
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF")


class Listing:
    """One code object's instructions, by offset."""

    def __init__(self, code: CodeType) -> None:
        self.at: dict[int, dis.Instruction] = {}
        self.literal_names: dict[int, str] = {}  # Of attributes, as in `getattr(x, "name")`.
        #: Where the name is computed, the variables that hold the object. There are none if it could be any.
        self.computed_names: dict[int, tuple[str, ...]] = {}
        self.in_isinstance: set[int] = set()  # Among the arguments of such a call, where nothing else is called.
        everything = list(dis.get_instructions(code))
        for each in reversed(everything):
            self.at[each.offset] = self.at[each.offset + 2] if each.opname == "EXTENDED_ARG" else each
        self.steps = [each for each in everything if each.opname not in _FILLERS]
        for at, each in enumerate(self.steps):
            if each.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                self._note_names(code, at, each)
        self.every_time = {
            at
            for at, each in self.at.items()
            if each.offset in self.computed_names or is_in_place(each) or may_store(each)
        }

    def is_relative_import(self, instruction: dis.Instruction) -> bool:
        return bool(self.steps[self.steps.index(instruction) - 2].argval)

    def _note_names(self, code: CodeType, at: int, instruction: dis.Instruction) -> None:
        name, offset = instruction.argval, instruction.offset
        if name in _TAKE_A_NAME or name == "vars":
            arguments = _simple_arguments(self.steps[at + 1 :])
            if name != "vars" and len(arguments) > 1 and arguments[1][0] == "constant":
                self.literal_names[offset] = arguments[1][1]
            else:
                self.computed_names[offset] = (arguments[0][1],) if arguments and arguments[0][0] == "variable" else ()
        elif name == "isinstance" and _simple_arguments(self.steps[at + 1 :]):
            loads = takewhile(lambda each: not each.opname.startswith("CALL"), self.steps[at + 1 :])
            self.in_isinstance.update(each.offset for each in loads)
        elif name in _METHODS_THAT_TAKE_A_NAME:
            is_of_self = "super" in code.co_names or code.co_name in _METHODS_THAT_TAKE_A_NAME
            self.computed_names[offset] = code.co_varnames[:1] if is_of_self else ()
        elif name in _READ_ANY_NAME:
            before = self.steps[at - 1]
            is_simple = name == "__dict__" and before.opname in _VARIABLES and not instruction.is_jump_target
            self.computed_names[offset] = (before.argval,) if is_simple else ()


def _simple_arguments(steps: list[dis.Instruction]) -> list[tuple[str, Any]]:
    """What kind of thing each argument of the call that these begin is. Nothing, if that is not plain to see."""
    stack: list[tuple[str, Any]] = []
    for each in steps:
        operation, value = each.opname, each.argval
        if operation in ("CALL", "CALL_FUNCTION", "CALL_METHOD"):
            return stack if len(stack) == each.arg else []
        if operation.startswith(_VARIABLES):
            stack += [("variable", name) for name in (value if type(value) is tuple else [value])]
        elif operation in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL"):
            stack.append(("other" if operation == "LOAD_GLOBAL" else "constant", value))
        elif operation in ("LOAD_ATTR", "FORMAT_SIMPLE", "FORMAT_VALUE") and stack and not each.argrepr.count("format"):
            stack[-1] = "other", None
        elif operation.startswith("BINARY_") and operation != "BINARY_SLICE" and len(stack) > 1:
            stack[-2:] = [("other", None)]
        elif operation in ("BUILD_LIST", "BUILD_TUPLE", "BUILD_STRING") and (each.arg or 0) <= len(stack):
            stack[len(stack) - (each.arg or 0) :] = [("other", None)]
        else:
            break
    return []


@lru_cache(maxsize=1024)
def listing(code: CodeType) -> Listing:
    return Listing(code)


def is_in_place(instruction: dis.Instruction) -> bool:
    operation = instruction.opname
    return operation.startswith("INPLACE_") or (operation == "BINARY_OP" and instruction.argrepr.endswith("="))


def may_store(instruction: dis.Instruction) -> bool:
    """Whether it may change something other than a local variable."""
    operation = instruction.opname
    if operation.startswith(("STORE_", "DELETE_")):
        return "_FAST" not in operation
    return operation.startswith("LOAD_") and type(instruction.argval) is str and instruction.argval in _STORES


def is_in_an_assertion(code: CodeType, offset: int) -> bool:
    """Whether the statement is a call of one of `tf.debugging`'s assertions, which use texts only when they fail."""
    before = [each for each in listing(code).steps if each.offset < offset]
    for each in reversed(before):
        if each.opname.startswith(("STORE_", "POP_", "JUMP", "RETURN")):
            break
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval.startswith(("assert_", "Assert", "check_num")):
            return True
    return False


def line_at(code: CodeType, offset: int) -> int | None:
    return next((line for start, end, line in code.co_lines() if start <= offset < end), None) or code.co_firstlineno


@lru_cache(maxsize=256)
def lines_with(code: CodeType, name: str) -> list[int | None]:
    return [
        line_at(code, each.offset) for each in listing(code).steps if type(each.argval) is str and each.argval == name
    ]


def texts_in(constants: Iterable[Any]) -> Iterator[str]:
    """Those that could be names."""
    for each in constants:
        if type(each) is str and each.isidentifier():
            yield each
        elif type(each) in (tuple, frozenset):
            yield from texts_in(each)
