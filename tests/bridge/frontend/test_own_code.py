"""The program's own Python, in a model or in `accelerate`: it is traced only where nothing can tell the difference.

A case makes a function and a change. The function is called, the change is made, and it is called again. That must
give what it gives without the bridge, with each effect once in each call.
"""

import collections
import contextlib
import contextvars
import dataclasses
import datetime
import enum
import functools
import gc
import inspect
import io
import itertools
import logging
import math
import os
import random
import re
import sys
import threading
import time
import types
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfbridge
from support.bridge import assert_close, bridged, decide_call_races, decide_cluster_races
from support.cases import floats
from tfbridge import ledger
from tfbridge.frontend.traces import stand_ins, tracer

X = tf.constant(floats(4, 6))
GAIN, BIAS = 1.0, tf.Variable([1.0, 2.0])
TRACED, REFUSED = {}, {}


def traced(source, in_a_model=False):
    """The report must name `source` as what changed."""
    return lambda case: TRACED.setdefault(case.__name__, (case, source, in_a_model))[0]


def refused(reason, in_a_model=False):
    return lambda case: REFUSED.setdefault(case.__name__, (case, reason, in_a_model))[0]


def reasons():
    return "\n".join(str(each.reason) for each in tfbridge.report().functions)


def as_model(fn):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(6, kernel_initializer="identity")

        def call(self, x):
            return fn(self.dense(x))

    model = Net()
    model.dense.build(X.shape)
    model.built = True
    return model


def play(case, in_a_model):
    """The answers, what the change returns, and the backend's runs before and after it."""
    random.seed(0), np.random.seed(0)
    fn, change = case()
    fn, answers, runs = as_model(fn) if in_a_model else tfbridge.accelerate(fn), [], []
    for step in (change, change):
        tfbridge.reset_stats()
        answers += [fn(X * factor) for factor in (1.0, 1.0, -2.0, 3.0)]
        runs.append(tfbridge.stats().backend_runs)
        answers.append(step() or 0)
    return answers, runs


@traced("GAIN", in_a_model=True)
def a_global():
    globals()["GAIN"] = 1.0
    return lambda x: x * GAIN + 1, lambda: globals().update(GAIN=3.0)


@traced("gain", in_a_model=True)
def a_closure():
    gain = 2.0

    def change():
        nonlocal gain
        gain = 3.0

    return lambda x: x * gain, change


@traced("settings.sampling.temperature", in_a_model=True)
def nested_settings():
    settings = types.SimpleNamespace(sampling=types.SimpleNamespace(temperature=2.0))
    return lambda x: x / settings.sampling.temperature, lambda: setattr(settings.sampling, "temperature", 0.5)


@traced("Holder.gain", in_a_model=True)
def a_new_class_attribute():
    holder = type("Holder", (), {})()
    return lambda x: x * getattr(holder, "gain", 2.0), lambda: setattr(type(holder), "gain", 3.0)


@traced("holder.symmetric", in_a_model=True)
def a_flag():
    holder = type("Holder", (), {})()
    holder.symmetric = False
    return lambda x: tf.abs(x) if holder.symmetric else -x, lambda: setattr(holder, "symmetric", True)


@traced("mask", in_a_model=True)
def an_array():
    mask = np.ones(6, np.float32)
    return lambda x: x * mask + 1, lambda: mask.__setitem__(slice(2), 0)


@traced("Holder.apply", in_a_model=True)
def a_method():
    holder = type("Holder", (), {"apply": lambda self, x: x + 1})()
    return lambda x: holder.apply(x), lambda: setattr(type(holder), "apply", lambda self, x: -x)


@traced("local.gain", in_a_model=True)
def a_thread_s_setting():
    local = threading.local()
    return lambda x: x * getattr(local, "gain", 2.0), lambda: setattr(local, "gain", 3.0)


@traced("the defaults of")
def a_default():
    def fn(x, gain=2.0):
        return x * gain

    return fn, lambda: setattr(fn, "__defaults__", (3.0,))


@traced("the code")
def reloaded_code():
    def fn(x):
        return x * 2

    return fn, lambda: setattr(fn, "__code__", (lambda x: x * 3).__code__)


@traced("rates['a']")
def an_item():
    rates = {"a": [1.0, 2.0]}
    return lambda x: x * sum(each for each in rates["a"]), lambda: rates["a"].__setitem__(0, 5.0)


@traced("steps")
def an_order():
    steps = collections.OrderedDict(a=tf.sin, b=tf.exp)
    return lambda x: functools.reduce(lambda y, f: f(y), steps.values(), x), lambda: steps.move_to_end("a")


@traced("holder.part1.gain")
def a_computed_name():
    holder = type("Holder", (), {})()
    holder.part1 = type("Part", (), {})()
    holder.part1.gain = 2.0
    return lambda x: x * getattr(holder, f"part{x.shape.rank - 1}").gain, lambda: setattr(holder.part1, "gain", 3.0)


@traced("holder")
def a_slot():
    holder = type("Holder", (), {"__slots__": ("gain",)})()
    holder.gain = 2.0
    return lambda x: x * holder.gain, lambda: setattr(holder, "gain", 3.0)


@traced("the class of holder")
def another_class():
    holder = type("A", (), {"gain": property(lambda self: 2.0)})()
    return lambda x: x * holder.gain, lambda: setattr(holder, "__class__", type("B", (), {"gain": 3.0}))


@traced("the class of holder")
def another_dict():
    holder = type("Holder", (), {})()
    holder.gain = 2.0
    return lambda x: x * holder.gain, lambda: setattr(holder, "__dict__", {"gain": 3.0})


@traced("config.mode")
def a_dataclass_and_an_enum():
    Mode = enum.Enum("Mode", "SIN COS")
    config = dataclasses.make_dataclass("Config", ["mode"])(Mode.SIN)
    return lambda x: tf.sin(x) if config.mode is Mode.SIN else tf.cos(x), lambda: setattr(config, "mode", Mode.COS)


@traced("_data")
def the_environment():
    os.environ.pop("A_GAIN", None)
    return lambda x: x * float(os.environ.get("A_GAIN", "2")), lambda: os.environ.update(A_GAIN="3")


@traced("scaled")
def a_partial():
    scaled = functools.partial(tf.multiply, y=2.0)
    return lambda x: scaled(x), lambda: scaled.keywords.update(y=3.0)


@traced("the cache of table")
def a_cache():
    sizes = [2.0]
    table = functools.lru_cache(lambda: np.full(6, sizes[0], np.float32))
    table()
    return lambda x: x * table(), lambda: sizes.insert(0, 3.0) or table.cache_clear() or [table()]


@traced(None)
def a_variable_and_something_unread():
    module = tf.Module()
    module.weight, module.steps = tf.Variable(2.0), 0
    return lambda x: x * module.weight, lambda: setattr(module, "steps", 1) or [module.weight.assign(3.0).numpy()]


@traced(None)
def a_quiet_logger_and_local_stores():
    logger = logging.Logger("quiet", logging.ERROR)
    logger.debug("")

    def fn(x):
        logger.debug("called")
        parts, total = {}, []
        parts["y"] = x * math.sqrt(x.shape[-1])
        total.append(parts["y"])
        return tf.add_n(total)

    return fn, lambda: None


@traced(None, in_a_model=True)
def asking_if_it_is_eager():
    return lambda x: x * (2.0 if tf.executing_eagerly() else 3.0), lambda: None


@traced(None)
def a_branch_and_a_loop_of_tensorflow_s():
    def fn(x):
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: x * 2)
        return tf.while_loop(lambda at, _: at < 3, lambda at, y: (at + 1, tf.tanh(y)), (0, x))[1]

    return fn, lambda: None


@pytest.mark.parametrize("name", TRACED)
def test_what_it_reads_is_guarded(name):
    case, source, in_a_model = TRACED[name]
    expected, _ = play(case, in_a_model)
    with bridged():
        actual, runs = play(case, in_a_model)
        assert_close(actual, expected)
        assert min(runs) >= 2, reasons()
        assert re.search(f"{re.escape(source)}.* has changed", reasons()) if source else "changed" not in reasons()


@refused("changes count", in_a_model=True)
def a_counter():
    count = [0]

    def fn(x):
        count[0] += 1
        return x + 1

    return fn, lambda: count[0]


@refused("changes holder.seen", in_a_model=True)
def kept_activations():
    holder = type("Holder", (), {})()
    return lambda x: setattr(holder, "seen", x) or x + 1, lambda: [holder.seen.numpy()]


@refused("changes .*calls")
def a_function_s_attribute():
    def fn(x):
        fn.calls += 1
        return x + 1

    fn.calls = 0
    return fn, lambda: fn.calls


@refused("uses out", in_a_model=True)
def printing():
    out = io.StringIO()
    return lambda x: print("called", file=out) or x + 1, lambda: len(out.getvalue())


@refused("uses random.random", in_a_model=True)
def python_s_random_numbers():
    return lambda x: x * random.random(), lambda: None


@refused("uses numpy.random.rand", in_a_model=True)
def numpy_s_random_numbers():
    return lambda x: x * np.random.rand(), lambda: None


@refused("uses generator")
def a_generator_of_numpy_s():
    generator = np.random.default_rng(0)
    return lambda x: x * generator.normal(), lambda: None


@refused("draws random numbers", in_a_model=True)
def tensorflow_s_random_numbers():
    tf.random.set_seed(0)
    return lambda x: x + tf.random.normal(x.shape), lambda: tf.random.set_seed(None) or tf.random.set_seed(1)


@refused("reads a tensor's value", in_a_model=True)
def a_branch_on_a_value():
    return lambda x: x + 1 if not hasattr(x, "numpy") or x.numpy().sum() > 0 else -x, lambda: None


@refused("cannot be traced|reads a tensor's value")
def a_value_read_by_numpy():
    return lambda x: x * np.asarray(x).max(), lambda: None


@refused("takes another path")
def a_branch_on_the_kind_of_tensor():
    return lambda x: x + 1 if tf.is_symbolic_tensor(x) else x + 1.0000001, lambda: None


@refused("within a branch")
def a_note_of_the_branch_taken():
    def fn(x):
        taken = []
        return tf.cond(x[0, 0] * X[0, 0] > 0, lambda: taken.append(1) or x, lambda: -x) + len(taken)

    return fn, lambda: None


@refused("within a branch")
def an_effect_in_the_other_branch():
    seen = []
    return lambda x: tf.cond(x[0, 0] < 99, lambda: x, lambda: seen.append(1) or x), lambda: len(seen)


@refused("uses time.time")
def a_clock():
    return lambda x: x + (time.time() > 0), lambda: None


@refused("uses datetime.datetime")
def a_date():
    return lambda x: x + (datetime.datetime.now().year > 0), lambda: None


@refused("uses ticks")
def an_iterator():
    ticks = itertools.count()
    return lambda x: x + next(ticks), lambda: None


@refused("uses gain")
def a_context_variable():
    gain = contextvars.ContextVar("gain", default=2.0)
    return lambda x: x * gain.get(), lambda: gain.set(3.0) and None


@refused("in place|changes total")
def an_array_that_it_adds_to():
    total = np.zeros(6, np.float32)
    return lambda x: x + np.add(total, 1, out=total), lambda: None


@refused("assigns to a variable")
def an_assignment():
    steps = tf.Variable(0.0)
    return lambda x: x + steps.assign_add(1.0), lambda: None


@refused(r"side effects \(LookupTableInsert")
def an_op_with_an_effect():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    one = tf.constant(1, tf.int64)
    return lambda x: (table.insert(one, table[one] + 1), x + 1)[1], lambda: [table[one]]


@refused("uses warnings.warn")
def a_warning():
    return lambda x: warnings.warn("careful", stacklevel=1) or x + 1, lambda: None


@pytest.mark.filterwarnings("ignore:careful")
@pytest.mark.parametrize("name", REFUSED)
def test_an_effect_happens_once_in_each_call(name):
    case, reason, in_a_model = REFUSED[name]
    try:
        expected, _ = play(case, in_a_model)
        with bridged():
            actual, runs = play(case, in_a_model)
            assert_close(actual, expected)
            place = "" if "cannot be traced" in reason else r"test_own_code\.py:\d+ .*"
            assert runs == [0, 0] and re.search(f"{place}({reason})", reasons()), reasons()
    finally:
        tf.random.set_seed(None)


def test_garbage_collection_hides_nothing_and_is_no_effect(monkeypatch):
    """One collection comes at each point in turn while the watching begins."""
    real_call, phases = tracer.Watcher.real_call, []

    def collect_soon(watcher):
        gc.collect(0)
        gc.set_threshold(gc.get_count()[0] + delay)
        return real_call(watcher)

    monkeypatch.setattr(tracer.Watcher, "real_call", collect_soon)
    with bridged(), contextlib.ExitStack() as stack:
        gc.callbacks.append(lambda phase, _: phases.append(phase) or gc.set_threshold(10**7))
        stack.callback(gc.callbacks.pop), stack.callback(gc.set_threshold, *gc.get_threshold())
        for delay in range(1, 50):  # noqa: B007
            counting, count = a_counter()
            tfbridge.accelerate(counting)(X)
            assert count() == 1
        assert check(lambda x: tf.tanh(x) + 1, X, X, X) == [1] and "changes phases" not in reasons()


def outcome(fn, *args, **kwargs):
    try:
        return fn(*args, **kwargs)
    except Exception as error:
        return type(error).__name__.encode()


def check(fn, *arguments):
    """Warm it with the first two, and compare every answer. Returns 1 for each of the others that the backend ran."""
    fast, runs = tfbridge.accelerate(fn), []
    for at, x in enumerate(arguments):
        expected = outcome(fn, x)
        tfbridge.reset_stats()
        assert_close(outcome(tfbridge.warm_up, fast, x) if at < 2 else outcome(fast, x), expected)
        runs.append(min(tfbridge.stats().backend_runs, 1))
    return runs[2:]


def checked_shape(x):
    x = x + 1
    x.set_shape([x.shape[1] - 2 if x.shape[0] > 9 else None, None])
    return x


def raising(x):
    if x.shape[0] % 5 == 0:
        raise KeyError
    return x + 1


SIZES = {
    "branch": (lambda x: x * 2 if x.shape[0] == 1 else x + 1, [1, 0]),
    "arithmetic": (lambda x: tf.reshape(x + 1, (x.shape[0] * 2, -1))[: x.shape[0] - 1] / x.shape[0], [1, 1]),
    "shape": (lambda x: tf.ones(x.shape) + tf.zeros(x.shape[:1] + [1]) + x, [1, 1]),  # noqa: RUF005
    "integer": (lambda x: x + (1 if isinstance(keras.ops.shape(x)[0], int) else 2), [1, 1]),
    "range": (lambda x: tf.add_n([x[at] for at in range(len(x))]) + 1, [0, 0]),
    "float": (lambda x: x / math.sqrt(x.shape[0]), [0, 0]),
    "result": (lambda x: (x + 1, x.shape[0]), [0, 0]),
    "computed": (lambda x: x + (1 if tf.concat([x, x], 0).shape[0] > 3 else 2), [1, 1]),
    "error": (raising, [0, 1]),
    "ensure_shape": (lambda x: tf.ensure_shape(x[:4] + 1, x.shape), [0, 0]),
    "mask": (lambda x: tf.boolean_mask(x + 1, tf.ones_like(x[:4, 0], tf.bool)), [0, 0]),
    "rank": (lambda x: x + (1 if tf.squeeze(x).ndim == 1 else 2), [0, 0]),
    "set_shape": (checked_shape, [1, 1]),
}


@pytest.mark.parametrize("name", SIZES)
def test_a_size_is_open_where_python_does_the_same(name):
    fn, runs = SIZES[name]
    with bridged():
        assert check(fn, *(tf.constant(floats(rows, 6)) for rows in (2, 3, 10, 1))) == runs, reasons()


def test_a_size_that_depends_on_values():
    def fn(x):
        kept = tf.boolean_mask(x, x > 0)
        return tf.reduce_max(kept) + 1 if kept.shape[0] else tf.constant(7.0)

    with bridged():
        assert check(fn, *map(tf.constant, ([1.0, -1], [1.0, 2], [3.0, 4], [-1.0, -2])))[0] >= 1


def caught(x):
    try:
        return tf.debugging.check_numerics(x, "") + 1
    except tf.errors.InvalidArgumentError:
        return tf.zeros_like(x)


def asserting(x):
    tf.debugging.assert_less(x, 50.0, message=f"it is {tf.reduce_max(x)}")
    return x + 1


@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        (caught, np.nan),
        (asserting, 99),
        (lambda x: (tf.gather([1, 2], tf.cast(x, "int32")), x + 1)[1], 9),
        (lambda x: tf.zeros_like(tf.gather([1.0, 2], tf.cast(x, "int32"))) + x * x, 9),
        (lambda x: x * np.zeros(2, np.float32) + 1, np.nan),
        (lambda x: tf.argmax(tf.sigmoid(x + [20.0, 0])), 99),  # noqa: RUF005
        (lambda x: tf.nn.bias_add(tf.stack([x, x]), BIAS) + np.ones((2, 1), np.float32), 2),
        (lambda x: tf.math.log(tf.nn.softmax(x)), 999),
    ],
)
def test_a_graph_drops_no_error_and_no_nan(fn, bad):
    with bridged():
        assert check(fn, *(tf.constant([0.0, each]) for each in (1, 1, 0.5, bad)))[0] >= 1


def test_a_trace_that_mostly_raises_is_dropped():
    with bridged():
        check(caught, X, *[X * np.nan] * 7)
        assert "mostly raises" in reasons()


def test_arguments_and_results_keep_their_structure():
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass(slots=True)
    class Result:
        total: object
        extra: object

    class Owner:
        gain = 2.0

        @tfbridge.accelerate
        def fn(self, pair, *, scale=1, names=()):
            y = tf.tanh(pair.left["x"] * self.gain) + pair.right * scale
            return Result(y, collections.OrderedDict(same=y, owner=self, names=[*names], none=None))

    owner = Owner()
    with bridged():
        for gain, scale in ((2.0, 1), (2.0, 3), (5.0, 3)):
            owner.gain = gain
            tfbridge.reset_stats()
            for _ in range(3):
                result = owner.fn(Pair({"x": X}, X.numpy()), scale=scale, names=("a",))
            assert_close(result.total, np.tanh(X * gain) + X * scale)
            assert type(result) is Result and result.extra.pop("same") is result.total and tfbridge.stats().backend_runs
            assert result.extra == collections.OrderedDict(owner=owner, names=["a"], none=None)


def test_classes_like_those_of_transformers():
    class Encoding(collections.UserDict):
        def __init__(self, data):
            super().__init__(data)
            self.offsets = object()

    @dataclasses.dataclass
    class Output(collections.OrderedDict):
        logits: object = None
        loss: object = None

        def __post_init__(self):
            for field in dataclasses.fields(self):
                if (value := getattr(self, field.name)) is not None:
                    self[field.name] = value

    def fn(inputs, **options):
        names = list(inspect.signature(fn).parameters)
        return Output(tf.tanh(inputs[names[0]]) * options.pop("gain"))

    fast = tfbridge.accelerate(fn)
    with bridged():
        result = [fast(Encoding({"inputs": X * each}), gain=2.0) for each in (1.0, 2.0, 3.0)][-1]
        assert type(result) is Output and list(result) == ["logits"] and tfbridge.stats().backend_runs, reasons()
        assert result["logits"] is result.logits and result.loss is None
        assert_close(result.logits, np.tanh(X * 3) * 2)


def test_a_result_does_not_share_an_argument_s_memory():
    fast, array = tfbridge.accelerate(lambda x: (tf.reshape(x, [-1]), tf.tanh(x))), np.ones((64, 64), np.float32)
    with bridged():
        results = [fast(array) for _ in range(5)]
        array[:] = 0
        assert all(np.all(each[0] == 1) for each in results) and tfbridge.stats().backend_runs


def test_a_change_of_the_arguments_is_an_effect():
    def add(x, y):
        x += y
        return tf.tanh(x)

    with bridged():
        popping, adding, array = tfbridge.accelerate(lambda xs: xs.pop() + 1), tfbridge.accelerate(add), np.zeros(2)
        for at in range(4):
            popping(items := [X])
            adding(array, np.full(2, float(at > 1)))
            assert not items
        assert array.tolist() == [2, 2] and not tfbridge.stats().backend_runs


def test_nothing_of_a_trace_stays_in_the_program():
    holder = types.SimpleNamespace(x=X, rows=4)

    def keep(x):
        holder.x = x
        return x + 1

    def note(x):
        holder.rows = max(x.shape[0], 0)
        return x + 1

    with bridged():
        check(keep, X, X, X)
        assert holder.x is X
        fast = tfbridge.accelerate(note)
        for rows in (4, 3, 3, 3, 2, 3, 3):
            tfbridge.warm_up(fast, X[:rows])
            assert type(holder.rows) is int and holder.rows == rows


def test_a_tf_function_within_is_traced_no_more_often():
    shapes = []
    inner = tf.function(lambda x: shapes.append(x.shape[0]) or x * 2 + 1, autograph=False)
    with bridged():
        fast = tfbridge.accelerate(lambda x: tf.tanh(inner(x)))
        for rows in (1, 1, 1, 2, 2, 2, 3):
            assert_close(tfbridge.warm_up(fast, X[:rows]), np.tanh(X[:rows] * 2 + 1))
    assert shapes == [1, 2, 3]


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_a_layer_found_by_a_computed_name(k):
    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.part0, self.part1, self.order = k.layers.Dense(6), k.layers.Dense(6), {"parts": [0, 1]}

        def call(self, x, gain=1.0):
            for at in self.order["parts"]:
                x = getattr(self, f"part{at}")(x)
            return {"y": x * gain}

    model = Net()
    model(X)
    with bridged():
        for change in (lambda: None, model.order["parts"].reverse, lambda: setattr(model, "part1", model.part0)):
            change()
            with tfbridge.disabled():
                expected = model(X, gain=2.0)
            tfbridge.reset_stats()
            assert_close([tfbridge.warm_up(model, X, gain=2.0), model(X, gain=2.0)], [expected, expected])
            assert tfbridge.stats().backend_runs == 2, reasons()


def test_a_wrong_trace_is_found_out(monkeypatch):
    monkeypatch.setattr(tracer.graphs, "keep_from_grappler", lambda _, results, __: results.append(results.pop() + 1))
    with bridged():
        assert check(lambda x: x * 2, X, X, X) == [0] and "another answer" in reasons()


@pytest.mark.parametrize(("install", "current"), [(sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile)])
def test_a_debugger_or_a_profiler_sees_every_call(install, current):
    def fn(x):
        return x * 2 + 1

    seen, fast = [], tfbridge.accelerate(fn)

    def observer(frame, event, _):
        seen.extend([1] * (event == "call" and frame.f_code is fn.__code__))

    with bridged(), contextlib.ExitStack() as stack:
        tfbridge.warm_up(fast, X)
        stack.callback(install, current())
        install(observer)
        fast(X), fast(X)
        assert current() is observer
    assert len(seen) == 2


@pytest.fixture
def seeded(monkeypatch):
    """No clock decides when a trace takes over."""
    monkeypatch.setattr(ledger, "is_seeded", lambda: True)
    decide_call_races(monkeypatch), decide_cluster_races(monkeypatch)


def watched_call(calls):
    """The number of the call that is watched."""
    last = [None]
    fn = tfbridge.accelerate(lambda x: tf.tanh(x) + 1)
    with pytest.MonkeyPatch.context() as patch:
        attempt = stand_ins.Attempt
        patch.setattr(stand_ins, "Attempt", lambda *args: last.append(at) or attempt(*args))
        for at in range(calls):  # noqa: B007
            fn(X)
    return last[-1]


def test_a_few_calls_are_never_watched_and_many_always_at_the_same_one(seeded):
    with bridged(policy="auto"):
        assert watched_call(7) is None and "too little" in reasons()
        assert watched_call(200) == watched_call(200) > 7


def test_a_slower_trace_is_dropped(seeded, monkeypatch):
    fast, ticks = tfbridge.accelerate(lambda x: tf.tanh(x) + 1), itertools.count()
    monkeypatch.setattr(stand_ins, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(stand_ins, "_seconds", lambda call: 0.5)
    with bridged(policy="auto"):
        tfbridge.warm_up(fast, X)
        for _ in range(20):
            assert_close(fast(X), np.tanh(X) + 1)
        assert "slower" in reasons()


def test_accelerate_without_the_bridge():
    assert tfbridge.accelerate(tf.tanh).__name__ == "tanh" and tfbridge.accelerate(abs)(-1) == 1
    with pytest.raises(TypeError, match="not int"):
        tfbridge.accelerate(3)
