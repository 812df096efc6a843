"""Watches Python run: first a real call, to learn what it reads and whether it has an effect, and then its trace.

The program's own code is followed instruction by instruction, so that the trace can be held to the same path.
"""

import enum
import gc
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from ... import threads
from ...private import graph_mode, keras
from . import instructions, origins, purity
from .guards import ABSENT
from .origins import Origin
from .reach import Reach, Refusal

Tracer = Callable[[FrameType, str, Any], Any] | None
Path = dict[int, Counter[tuple[int, int]]]  # For each code: how often one instruction followed another.

_COPIERS = frozenset(["copy", "deepcopy", "asdict", "astuple", "replace"])  # They read every attribute.
_QUESTIONS = purity.VALUE_READS | {"executing_eagerly"}


class _Look(enum.Enum):
    """When to look at code as it starts, after the first time."""

    ALWAYS = enum.auto()
    UNLESS_A_LIBRARY_CALLS = enum.auto()


class Stop(BaseException):
    """Ends a trace, before it does what the real call did not. The program's `except Exception` lets it pass."""


class Watcher:
    def __init__(self, reach: Reach, arrays: list[np.ndarray]) -> None:
        self.refusal: str | None = None
        self.asks_if_eager = False
        self.stores: dict[tuple[CodeType, int | None], None] = {}  # Their lines, in order.
        self._reach, self._arrays = reach, arrays
        self._codes: dict[int, CodeType] = {}  # All that has run. This keeps their ids apart.
        self._programs: dict[int, CodeType] = {}
        self._globals: dict[int, dict[str, Any]] = {}
        self._tensorflows: list[tuple[dict[str, Any], CodeType]] = []
        self._libraries: set[int] = set()  # TensorFlow's and Keras's.
        self._looks: dict[int, _Look | None] = {}
        self._path: Path = {}
        self._real_path: Path | None = None
        self._has_control_flow = False
        self._pauses: set[str] = set()  # Why what runs now is no part of the call.
        self._thread = threads.get_ident()

    @contextmanager
    def real_call(self) -> Iterator[None]:
        """Nothing that happens here disturbs the call. At the first sign of an effect, the watching ends."""
        with self._watching():
            yield
        self._real_path = self._path

    def guard_tensorflow(self) -> None:
        """After the real call, in which TensorFlow may have loaded some of its modules."""
        for entries, code in self._tensorflows:
            self._reach.add_surface(entries, code.co_names)

    @contextmanager
    def trace(self) -> Iterator[None]:
        self.refusal, self._path, self._has_control_flow = None, {}, False
        with self._watching():
            yield
        for key, real in (self._real_path or {}).items():
            traced = self._path.get(key, Counter())
            # A loop's body runs once in a trace, and a branch runs whether it is taken or not.
            skipped = real.keys() - traced.keys() if self._has_control_flow else (real - traced) + (traced - real)
            if skipped and origins.of_code(code := self._codes[key]) is Origin.PROGRAM:
                where = origins.place(code, instructions.line_at(code, min(skipped)[1]))
                self.refusal = self.refusal or f"{where} takes another path when it is traced"

    def unreached_closure(self) -> str | None:
        """The place of a function that ran, whose closure nothing guards."""
        made = {id(each) for code in self._codes.values() for each in code.co_consts if type(each) is CodeType}
        for key, code in self._programs.items():
            if set(code.co_freevars) - {"__class__"} and key not in made and not self._reach.has_function(code):
                return origins.place(code, code.co_firstlineno)
        return None

    def place_of_change(self, source: str) -> str:
        """A line that names what has changed, if there is one: of a store, if possible."""
        stores = list(reversed(self.stores))
        for name in reversed(re.findall(r"[^\W\d]\w*", source)):
            lines = [(code, line) for code in self._programs.values() for line in instructions.lines_with(code, name)]
            if lines:
                return origins.place(*next((each for each in stores if each in lines), lines[0]))
        return origins.place(*stores[0]) if stores else "it"

    def has_checked_a_shape(self) -> bool:
        """Whether one of TensorFlow's functions may have done so in Python. Its loops check in a graph too."""
        own = ("tensor_shape.py", "tensor_array_ops.py", "while_loop.py")
        codes = (code for _, code in self._tensorflows if not code.co_filename.endswith(own))
        return any("assert_is_compatible_with" in code.co_names for code in codes)

    def has_run(self, name: str, path_endings: tuple[str, ...]) -> bool:
        return any(code.co_name == name and code.co_filename.endswith(path_endings) for code in self._codes.values())

    @contextmanager
    def _watching(self) -> Iterator[None]:
        looks, libraries, always = self._looks, self._libraries, _Look.ALWAYS

        def on_call(frame: FrameType, event: str, _: Any) -> Tracer:
            look = looks.get(id(frame.f_code), always)
            if look is None or self._pauses:
                return None
            if look is not always and frame.f_back and id(frame.f_back.f_code) in libraries:
                return None
            return self._safely(self._enter, frame)

        def pause(phase: str, _: Any) -> None:
            if phase == "start" and threads.get_ident() == self._thread:
                self._pauses.add("garbage")

        def resume(phase: str, _: Any) -> None:
            if phase == "stop":
                self._pauses.discard("garbage")

        gc.callbacks.append(resume)  # In this order, or a collection in between would pause for good.
        gc.callbacks.insert(0, pause)
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked before.
        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(None)
            else:
                self.refusal = self.refusal or "something else took over Python's tracing"
            gc.callbacks.remove(pause)
            gc.callbacks.remove(resume)
            if self._pauses:
                self.refusal = self.refusal or "a part of it was not watched"

    def _safely(self, step: Callable[..., Tracer], frame: FrameType, *args: Any) -> Tracer:
        if self.refusal is None:
            try:
                return step(frame, *args)
            except Refusal as refusal:
                self.refusal = f"{origins.place_in_the_program(frame)} {refusal}"
            except Exception as error:
                self.refusal = f"{origins.place_in_the_program(frame)} cannot be watched ({error!r})"
        if self._real_path is not None:
            raise Stop
        sys.settrace(None)
        return None

    def _enter(self, frame: FrameType) -> Tracer:
        code, caller = frame.f_code, frame.f_back
        while caller is not None and origins.of_frame(caller) is Origin.PURE:
            caller = caller.f_back
        origin = origins.of_frame(frame)
        by_the_program = caller is not None and caller.f_trace is not None and caller.f_trace_opcodes
        if id(code) not in self._codes:
            is_dispatcher = origin is Origin.BRIDGE and code.co_filename.endswith("dispatcher.py")
            if is_dispatcher or (origin in (Origin.PROGRAM, Origin.SYSTEM) and _handles_a_signal(frame)):
                self._pauses.add("frame")
                return self._until_it_returns
            self._meet(frame, origin)
        if origin is Origin.PROGRAM or (origin is Origin.SYSTEM and by_the_program):
            return self._follow(frame, by_the_program and caller is frame.f_back)
        if by_the_program and _is_a_question(code, origin):
            self._check_question(code, caller)
        elif origin is Origin.KERAS and code.co_name == keras.READS_SETTING:
            self._reach.add_setting(frame.f_locals[code.co_varnames[0]])
        elif by_the_program and _is_a_copier(code, origin):
            self._reach.add_all_names()
        return self._on_line_that_may_warn if origin is Origin.KERAS and "warn" in code.co_names else None

    def _meet(self, frame: FrameType, origin: Origin) -> None:
        code, is_real = frame.f_code, self._real_path is None
        effect = purity.effect_of_library(code, origin)
        if effect and (is_real or origin is not Origin.TENSORFLOW):  # What TensorFlow does in a graph shows in its ops.
            raise Refusal(effect)
        self._codes[id(code)] = code
        if origin is Origin.TENSORFLOW and is_real:
            self._tensorflows.append((frame.f_globals, code))
        if origin in (Origin.KERAS, Origin.PURE) and (is_real or origin is Origin.KERAS):
            self._reach.add_names([*code.co_names, *instructions.texts_in(code.co_consts)], False)
        if origin is Origin.KERAS:
            self._reach.add_globals(frame, code.co_names, False)
        if origin is not Origin.SYSTEM:
            self._reach.add_code(code)
        if origin in (Origin.TENSORFLOW, Origin.KERAS):
            self._libraries.add(id(code))
        if origin is Origin.PROGRAM or (origin is Origin.KERAS and _may_warn_or_read_a_setting(code)):
            self._looks[id(code)] = _Look.ALWAYS
        elif origin is Origin.SYSTEM or _is_a_question(code, origin) or _is_a_copier(code, origin):
            self._looks[id(code)] = _Look.UNLESS_A_LIBRARY_CALLS
        else:
            self._looks[id(code)] = None

    def _until_it_returns(self, frame: FrameType, event: str, _: Any) -> Tracer:
        if event == "return":
            self._pauses.discard("frame")
        return self._until_it_returns

    def _on_line_that_may_warn(self, frame: FrameType, event: str, _: Any) -> Tracer:
        """Python shows a warning once. Under other filters, it would show this one again."""
        if event == "line" and frame.f_lineno in instructions.lines_with(frame.f_code, "warn"):
            self._reach.add_surface(vars(warnings), ["filters"])
            self._reach.add(warnings.filters, "warnings.filters", False)
        return self._on_line_that_may_warn

    def _check_question(self, code: CodeType, caller: Any) -> None:
        if code.co_name == "executing_eagerly":
            self.asks_if_eager = True
        elif code.co_name in ("init_scope", "inside_function", "get_default_graph"):
            raise Refusal("depends on TensorFlow's graph")
        elif code.co_name not in ("__format__", "__str__") or not instructions.is_in_an_assertion(
            caller.f_code, caller.f_lasti
        ):
            raise Refusal("reads a tensor's value in Python")

    def _follow(self, frame: FrameType, by_the_program: bool) -> Tracer:
        code = frame.f_code
        if id(code) not in self._programs:
            self._programs[id(code)] = code
            self._reach.add_code(code)
        if self._globals.setdefault(id(code), frame.f_globals) is not frame.f_globals:
            raise Refusal("runs with two sets of globals")
        if not by_the_program:  # A library hands over what it holds for the program.
            for name, value in frame.f_locals.items():
                self._adopt(value, name)
        edges, previous = self._path.setdefault(id(code), Counter()), -1
        listing = instructions.listing(code)
        every_time = listing.every_time

        def step(frame: FrameType, event: str, _: Any) -> Tracer:
            nonlocal previous
            if event == "opcode":
                edge = previous, (previous := frame.f_lasti)
                if edge not in edges or previous in every_time:
                    self._safely(self._execute, frame, listing, edge)
                edges[edge] += 1
            elif event == "return" and previous < 0 and not code.co_flags & instructions.SUSPENDS:
                self.refusal = self.refusal or "this Python does not report its instructions"
            return step

        frame.f_trace = step
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return step

    def _adopt(self, value: Any, source: str) -> None:
        if self._reach.has(value):
            self._reach.add(value, source, True)
        elif type(value) in (tuple, list, dict):
            for item in value.values() if type(value) is dict else value:
                self._adopt(item, source)

    def _execute(self, frame: FrameType, listing: instructions.Listing, edge: tuple[int, int]) -> None:
        """The instruction is about to run."""
        instruction, reach = listing.at[edge[1]], self._reach
        operation, name = instruction.opname, instruction.argval
        if self._real_path is not None:
            in_control_flow = graph_mode.is_branch_or_loop(tf.compat.v1.get_default_graph())
            self._has_control_flow |= in_control_flow
            is_new = edge not in self._real_path.get(id(frame.f_code), ())
            if is_new and not in_control_flow:
                raise Refusal("takes another path when it is traced")
            if in_control_flow and instructions.may_store(instruction):
                raise Refusal("stores something within a branch or a loop, which a trace runs just once")
        elif instructions.may_store(instruction):
            self.stores[frame.f_code, instructions.line_at(frame.f_code, instruction.offset)] = None
        if operation.endswith(("_ATTR", "_METHOD")) or operation == "IMPORT_FROM":
            if name in purity.IMPURE_METHODS:
                raise Refusal(f"uses {name}")
            reach.add_names([name], True)
        elif operation.endswith(("_GLOBAL", "_NAME")) and operation != "IMPORT_NAME":
            is_only_compared = instruction.offset in listing.in_isinstance and type(frame.f_globals.get(name)) is type
            reach.add_globals(frame, [name], not is_only_compared)
        elif operation == "IMPORT_NAME":
            if name not in sys.modules or listing.is_relative_import(instruction):
                raise Refusal("imports a module")
            for module in {name, name.partition(".")[0]}:
                reach.add(sys.modules[module], module, True)
        elif operation == "LOAD_CONST":
            reach.add_names(instructions.texts_in([name]), False)
        if instruction.offset in listing.literal_names:
            reach.add_names([listing.literal_names[instruction.offset]], True)
        elif instruction.offset in listing.computed_names:
            variables = listing.computed_names[instruction.offset]
            for owner in [frame.f_locals.get(each, ABSENT) for each in variables] or [ABSENT]:
                reach.add_all_names(owner)
        elif instructions.is_in_place(instruction):  # To an array, but not to the tensor that stands for it.
            for value in frame.f_locals.values() if self._arrays or reach.arrays else ():
                if type(value) is np.ndarray and any(
                    np.may_share_memory(value, a) for a in self._arrays + reach.arrays
                ):
                    raise Refusal("may change an array in place")


def _may_warn_or_read_a_setting(code: CodeType) -> bool:
    return "warn" in code.co_names or code.co_name == keras.READS_SETTING


def _is_a_question(code: CodeType, origin: Origin) -> bool:
    is_of_a_tensor = not code.co_filename.endswith(("tensor_shape.py", "dtypes.py"))
    return origin is Origin.TENSORFLOW and code.co_name in _QUESTIONS and is_of_a_tensor


def _is_a_copier(code: CodeType, origin: Origin) -> bool:
    return origin is Origin.PURE and code.co_name in _COPIERS


def _handles_a_signal(frame: FrameType) -> bool:
    return frame.f_code.co_argcount > 1 and any(each is frame.f_back for each in frame.f_locals.values())
