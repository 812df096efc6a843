"""Opens sessions on one device of one provider."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from ..native.engines import ort, own_ops
from ..native.engines.providers import Device
from ..translators import Builder, Target, Unsupported
from ..translators.basics.dtypes import FLOAT32
from ..translators.control.size_nodes import SIZES
from ..translators.ir.model import Model, fits_one_file, weights_path, without, write
from ..translators.ir.target import UNSAFE_OPTIMIZERS
from ..translators.kernels import linking
from .catalog import CPU, Description, Unavailable
from .targets import ShapedTarget, VettedTarget

_DISABLED = "optimization.disable_specified_optimizers"
#: ORT 1.23 merges a Transpose into a float64 MatMul, and then has no kernel for the node, which is named after this.
_TRANSPOSE_FUSION = "MatmulTransposeFusion"
#: ORT's search for repeated nodes is quadratic on long chains: 25 s for 30,000. Grappler has made one already.
_REPEATS, _MOST_NODES_TO_SEARCH = "CommonSubexpressionElimination", 3000
#: Host memory comes from memory.cc. On a device this would turn the provider's own arena off.
_OUR_ALLOCATOR = {"session.use_env_allocators": "1"}
#: Without this, ORT quietly runs on the CPU whatever the provider does not take.
_NO_FALLBACK = {"session.disable_cpu_ep_fallback": "1"}
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
_FALLBACK_REFUSED = "fallback to CPU EP has been explicitly disabled"


class Backend:
    def __init__(self, name: str, description: Description, device: Device) -> None:
        self.name, self.device, self._description = name, device, description
        #: Calls with a NaN or an infinity among their inputs must be left to TensorFlow.
        self.finite_only = description is not CPU
        #: It can `load` optimized models whose weights several sessions use.
        self.shares_weights = description is CPU
        if description is CPU:
            self.target = Target(name, self._loads)
            self.target.is_cpu = True
            self.target.instructions = own_ops.use_instructions()
            self.target.release = tuple(map(int, ort.version().split(".")[:2]))
        elif description.compiles:  # Asking would cost a compilation for each op: its list is of what it takes.
            self.target = VettedTarget(Target(name, lambda model: True), description)
        else:
            self.target = VettedTarget(ShapedTarget(name, self._loads), description)

    @property
    def is_software_adapter(self) -> bool:
        """A GPU that the processor imitates."""
        return self.device.kind == "cpu" and self.device.memory is not None

    @property
    def takes_precision_hint(self) -> bool:
        """The provider runs a float32 model in lower precision when asked, and picks the nodes itself."""
        return self._description.hinted is not None

    def with_precision_hint(self, precision: str) -> "Backend":
        assert self._description.hinted is not None
        options = partial(self._description.hinted, precision=precision)
        return Backend(self.name, replace(self._description, options=options), self.device)

    def open(
        self, model: Model, threads: int, optimized_path: Path | None = None, profile: Path | None = None
    ) -> ort.Session:
        """A session for the model. `optimized_path` receives the model as ORT's optimizer left it.

        With `profile`, it writes its nodes' times to a file whose path starts so, when it is released.
        Raises `Unsupported` if anything but the arithmetic of sizes would run in another provider.
        """
        if optimized_path and self._description.compiles:
            model.save(optimized_path)
            optimized_path = None
        # A model that is to be saved gets no machine code, and so its kernels cannot run.
        content, code = (model.proto.SerializeToString(), []) if optimized_path else _with_machine_code(model.proto)
        optimize = not self._description.compiles
        config = {}
        if optimized_path and not fits_one_file(model.weights):
            config[_WEIGHTS_FILE] = weights_path(optimized_path).name
        arguments = content, model.weights, threads, optimize, optimized_path, config
        session = partial(self._session, *arguments, code=code, profile=profile)
        try:
            return _with_working_optimizers(model, session)
        except ort.OrtError as error:
            if _FALLBACK_REFUSED not in str(error):
                raise
        rest = without(model.proto, SIZES)
        if rest is None or not self._loads(rest.SerializeToString()):
            raise Unsupported(f"backend {self.name} would leave part of the cluster to the CPU")
        return _with_working_optimizers(model, partial(session, fallback=True))

    def write_optimized(self, model: Model, path: Path) -> None:
        """Write the model as ORT's optimizer leaves it, with its weights in a file beside it."""
        config = {_WEIGHTS_FILE: weights_path(path).name, "session.disable_prepacking": "1"}
        content = model.proto.SerializeToString()
        _with_working_optimizers(model, partial(self._session, content, model.weights, 1, True, path, config))

    def load(
        self, optimized: Model, threads: int, packed: ort.PackedWeights, profile: Path | None = None
    ) -> ort.Session:
        """A session that uses the model's arrays themselves."""
        session = self._lend(optimized, threads, packed, profile)
        if self._shows_arrays_in_use:
            session.let_go_of_packed_arrays()
        return session

    def _lend(self, model: Model, threads: int, packed: ort.PackedWeights, profile: Path | None = None) -> ort.Session:
        # ORT insists that each weight's file exists, although it is given the weight and reads no file.
        proto = copy.deepcopy(model.proto)
        for tensor in proto.graph.initializer:
            if tensor.name in model.weights:
                tensor.ClearField("external_data")
                tensor.external_data.add(key="location", value="null")
        config = {"session.model_external_initializers_file_folder_path": "/dev"}
        content, code = _with_machine_code(proto)
        return self._session(
            content, model.weights, threads, False, config=config, packed=packed, code=code, profile=profile
        )

    @cached_property
    def _shows_arrays_in_use(self) -> bool:
        """Whether this ORT is seen to hold on to an array that it cannot pack."""
        b = Builder(self.target)
        x = b.value(FLOAT32, [1024])
        model = write({"x": x}, {"y": b.op("Add", x, b.const(np.arange(1024, dtype=FLOAT32)), shape=x.shape)})
        return len(model.weights) == 1 and not self._lend(model, 1, ort.PackedWeights()).let_go_of_packed_arrays()

    def test(self) -> None:
        """Raise unless a product with a weight comes out right: in this provider, and to float32's precision."""
        b, generator = Builder(Target(self.name, lambda model: True)), np.random.default_rng(0)
        x, weight = generator.uniform(1, 2, (2, 64, 64)).astype(FLOAT32)
        fed, expected = b.value(FLOAT32, x.shape), x.astype(np.float64) @ weight
        try:
            session = self.open(write({"x": fed}, {"y": b.matmul(fed, b.const(weight))}), 1)
        except Unsupported:
            raise Unavailable("its provider takes no matrix product") from None
        weight[:] = 0  # The session must have a copy of its own.
        error = np.abs(session.run({"x": x}, ["y"])[0] / expected - 1).max()
        if not error < 1e-5:
            raise Unavailable(f"a float32 matrix product came out with a relative error of {error:.1g}")

    def _loads(self, model: bytes) -> bool:
        try:
            self._session(model, {}, 1, optimize=False)
        except ort.OrtError:
            return False
        return True

    def _session(
        self,
        model: bytes,
        weights: dict[str, np.ndarray],
        threads: int,
        optimize: bool,
        optimized_path: Path | None = None,
        config: Mapping[str, str] = {},
        skipped_optimizers: Iterable[str] = (),
        fallback: bool = False,
        packed: ort.PackedWeights | None = None,
        code: object = None,
        profile: Path | None = None,
    ) -> ort.Session:
        is_cpu = self._description is CPU
        config = {**config, _DISABLED: ";".join([*UNSAFE_OPTIMIZERS, *skipped_optimizers])}
        if self.device.memory is None:
            config |= _OUR_ALLOCATOR
        if not (is_cpu or fallback):
            config |= _NO_FALLBACK
        with ort.session_options(threads if is_cpu else 1, config) as options:
            if not optimize:
                ort.call("SetSessionGraphOptimizationLevel", options, 0)
            if optimized_path:
                ort.call("SetOptimizedModelFilePath", options, bytes(optimized_path))
            if profile:
                ort.call("EnableProfiling", options, bytes(profile))
            if not is_cpu:
                self.device.attach(options, self._description.options(self.device, threads))
            session = ort.Session(model, weights, options, self.device.memory is not None, packed)
        session.keep(code)
        return session


def _with_machine_code(proto: onnx.ModelProto) -> tuple[bytes, object]:
    """The model as ORT is to get it, and the code that its kernels call."""
    linked, code = linking.link(proto, own_ops.use_instructions())
    return linked.SerializeToString(), code


def _with_working_optimizers(model: Model, session: Callable[[list[str]], ort.Session]) -> ort.Session:
    """`session` takes the optimizers to leave out."""
    skipped = [_REPEATS] if len(model.proto.graph.node) > _MOST_NODES_TO_SEARCH else []
    try:
        return session(skipped)
    except ort.OrtError as error:
        if _TRANSPOSE_FUSION not in str(error):
            raise
    return session([*skipped, _TRANSPOSE_FUSION])
