"""Every use of a private part of Keras 3 and of `tf_keras`. It imports neither."""

import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

_STATE = "keras.src.backend.common.global_state"
_OLD_CONTEXT, _OLD_BACKEND = "tf_keras.src.engine.base_layer_utils", "tf_keras.src.backend"
_OLD_AUTOCAST = "tf_keras.src.mixed_precision.autocast_variable"
_SCOPES = ("stateless_scope", "symbolic_scope", "distribution", "in_tf_graph_scope", "remat_scope_stack")

#: What Keras notes in passing, on layers and for each thread. No later call's answer depends on any of it, but for what
#: `call_context` and `loss_probe` cover.
BOOKKEEPING = re.compile(
    r"_called|_saved_model_(inputs|arg)_spec|_thread_local|_tracker|_metrics_lock|_compiled_trainable_state"
    r"|_(in|out)bound_nodes(_value)?|_keras_history"
    r"|_obj_reference_counts.*|_self_(?!tracked_trackables).*|_(attribute|sentinel).*sentinel|_name_scope.*"
    r"|current_call_ctx|name_scope_stack|object_name_uids|autocast_scope|tracking_on|_?parent_path"
)

#: The function that reads one of `thread_settings`, whose name is its first argument.
READS_SETTING = "get_global_attribute"

#: The attributes that Keras puts on tensors.
TENSOR_ATTRIBUTES = frozenset(["_keras_mask", "_keras_logits"])

#: Keras's code with an effect that no attribute need show: the end of its file's path, its name, and the effect.
EFFECTS = (
    (r"(layers/|engine/base_)layer\.py", "add_loss|add_metric", "adds a loss or a metric"),
    (r"layers/layer\.py|utils/version_utils\.py", "__new__", "makes a layer"),
    (r"ops/node\.py|engine/node\.py", "__init__", "builds a model"),
    (r"utils/io_utils\.py", "print_msg", "prints"),
    (r"saving/saving_(api|lib)\.py", "(save|load).*", "saves or loads"),
    (r"trainer\.py|engine/training\.py", "fit|evaluate|predict|.*_on_batch", "runs one of Keras's loops"),
)


def call_context() -> Hashable | None:
    """What the layers that are running on this thread hand down to the next one. None in a scope that changes more."""
    new: tuple[Any, ...] = ()
    old: tuple[Any, ...] = ()
    if module := sys.modules.get(_STATE):
        state = module.GLOBAL_STATE_TRACKER.__dict__
        if any(map(state.get, _SCOPES)):
            return None
        running, autocast = state.get("current_call_ctx"), state.get("autocast_scope")
        if running or autocast:
            handed = running and tuple(each for each in vars(running).items() if each[0] != "entry_layer")
            if not _are_flags(handed or ()):
                return None
            new = handed, autocast and (autocast.dtype,)
    if module := sys.modules.get(_OLD_CONTEXT):
        running = module.call_context()
        if sys.modules[_OLD_BACKEND].global_learning_phase_is_set() or running.saving:
            return None
        autocast = getattr(sys.modules[_OLD_AUTOCAST]._autocast_dtype, "dtype", None)
        if running.in_call or autocast:
            handed = (("training", running.training), *getattr(running, "call_context_args", {}).items())
            if not _are_flags(handed):
                return None
            old = handed, running.frozen, autocast
    return new, old


def _are_flags(items: Iterable[tuple[str, Any]]) -> bool:
    return all(value is None or type(value) in (bool, int, str) for _, value in items)


def set_call_context(context: Any) -> None:
    """In Keras 3, what one layer is told stays in force for the layers after it."""
    if context[0] and context[0][0] is not None:
        values = vars(sys.modules[_STATE].GLOBAL_STATE_TRACKER.current_call_ctx)
        entry = values["entry_layer"]
        values.clear()
        values.update(context[0][0], entry_layer=entry)


def thread_settings() -> list[Any]:
    """The `threading.local` objects that hold Keras's settings."""
    return [sys.modules[_STATE].GLOBAL_STATE_TRACKER] if _STATE in sys.modules else []


def loss_probe(attributes_of_objects: Iterable[dict[str, Any]]) -> Callable[[], bool] | None:
    """A test of whether a layer of `tf_keras` among these objects holds losses that its next call would clear."""
    states = [each["_thread_local"] for each in attributes_of_objects if "_thread_local" in each]
    return (lambda: any(map(getattr, states, repeat("_eager_losses"), repeat(None)))) if states else None


@contextmanager
def shapes_standardized_with(kind: type) -> Iterator[None]:
    """Keras 3 passes each size of a layer's input through `int`. In this block, one of this class stays as it is."""

    class Int(type):
        def __call__(cls, *args: Any) -> Any:
            return args[0] if args and type(args[0]) is kind else int(*args)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, int)

    standardize = getattr(sys.modules.get("keras.src.backend.common"), "standardize_shape", None)
    names = standardize.__globals__ if standardize else {}
    names["int"] = Int("int", (), {"__module__": __name__})
    if is_int := names.get("is_int_dtype"):  # Older releases ask this of the size's class.
        names["is_int_dtype"] = lambda dtype: dtype is kind or is_int(dtype)
    try:
        yield
    finally:
        del names["int"]
        names.update({"is_int_dtype": is_int} if is_int else {})


def layer_name(attributes: dict[str, Any]) -> str | None:
    """If these are the attributes of a layer."""
    is_layer = "_trainable" in attributes and "_dtype_policy" in attributes
    return attributes.get("name") or attributes.get("_name") if is_layer else None


def layer_count(model: Any) -> int:
    return sum(1 for _ in model._flatten_layers())


def is_own(method: Any) -> bool:
    """Whether it is Keras's own code, however Keras has decorated it."""
    while method is not None:
        if not re.search(
            r"[/\\](tf_)?keras[/\\]src[/\\]", getattr(getattr(method, "__code__", None), "co_filename", "")
        ):
            return False
        method = getattr(method, "__wrapped__", None)
    return True


# What follows is read, changed or checked by `predict`.


def predicts_batch_by_batch(model: Any, is_old: bool) -> bool:
    """With no limit on the steps, one step for each call of its function, and no layout or coordinator."""
    if is_old:
        steps = model._steps_per_execution
        plain = not (model._cluster_coordinator or getattr(model, "autotune_steps_per_execution", False))
        return plain and (steps is None or bool(steps.numpy() == 1))
    limit = getattr(sys.modules["keras.src.backend.config"], "max_steps_per_epoch", lambda: None)
    distribution = getattr(sys.modules[_STATE].GLOBAL_STATE_TRACKER, "distribution", None)
    return bool(model.steps_per_execution == 1 and not limit() and distribution is None)


def check_old_predict(model: Any, method: str) -> None:
    model._check_call_args(method)


def restart_old_counter(model: Any) -> None:
    model._predict_counter.assign(0)


def joined(batches: list[Any], is_old: bool) -> Any:
    """One output of all batches, as one tensor, which is ragged if it has to be."""
    module = sys.modules["tf_keras.src.engine.training" if is_old else "keras.src.backend.tensorflow.trainer"]
    return module.potentially_ragged_concat(batches)


def old_result(outputs: Any) -> Any:
    return sys.modules["tf_keras.src.utils.tf_utils"].sync_to_numpy_or_python_type(outputs)
