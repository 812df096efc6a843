"""Translators that users register with `tfbridge.translates`."""

import runpy
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, compare, declined, function
from support.cases import floats
from tfbridge.translators import TRANSLATORS, user_fingerprint

X = floats(3, 4)
EXAMPLE = Path(__file__).parents[3] / "examples" / "own_op.py"


@pytest.fixture(autouse=True)
def forget_translators():
    known = set(TRANSLATORS)
    yield
    for op in set(TRANSLATORS) - known:
        del TRANSLATORS[op]


def program(x):
    return tf.math.bessel_i0(x * 2) + 1


def test_registering_after_enable_applies_to_new_graphs():
    expected, far = program(X), program(X * 9)
    with bridged():
        function(program)(X)
        assert [op for _, op, _ in declined()] == ["BesselI0"]
        tfbridge.translates("BesselI0")(runpy.run_path(EXAMPLE)["bessel_i0"])
        tfbridge.reset_stats()
        assert_close((f := function(program))(X), expected)
        assert_offloaded()
        assert_close(f(X * 9), far)
        assert tfbridge.stats().tensorflow_runs == 1  # The translator's guard.
    assert "BesselI0" in tfbridge.supported_ops()


def test_an_op_from_a_library_that_is_loaded_later(tmp_path):
    @tfbridge.translates("ScaledNegate")
    def scaled_negate(b, *inputs, **attributes):
        return inputs[0] * -attributes["scale"]

    source, library = Path(__file__).with_name("negate_op.c"), tmp_path / "negate.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, *tf.sysconfig.get_link_flags()], check=True)
    ops = tf.load_op_library(str(library))
    assert compare(lambda x: tf.sin(ops.scaled_negate(x + 1, scale=2.5)), X).clusters == 1


def test_a_wrong_translator_is_caught():
    tfbridge.translates("BesselI0")(lambda b, x: x * x / 4 + 1)
    assert "BesselI0" in str(result := tfbridge.verify(program, X)) and not result
    expected = program(X)
    with bridged(policy="auto"), pytest.warns(tfbridge.BridgeWarning, match="differs from TensorFlow"):
        assert_close(tfbridge.warm_up(function(program), X), expected)


def test_a_translator_that_returns_nothing_costs_only_its_node():
    tfbridge.translates("BesselI0")(lambda b, x: None)
    with bridged(policy="always"), pytest.warns(tfbridge.BridgeWarning, match="BesselI0 returned None"):
        function(program)(X)
        assert [op for _, op, _ in declined()] == ["BesselI0"] and tfbridge.stats().backend_runs == 2


@pytest.mark.parametrize(
    ("ops", "translator", "error", "message"),
    [
        ([program], None, TypeError, "names of op types"),
        (["bessel_i0"], None, ValueError, "no op type"),
        (["BesselI0", "Sin"], lambda b, x: x, ValueError, "Sin has a translator already"),
        (["Zeta"], lambda b, x: x, TypeError, r"\(b, x, q, \*, T\)"),
        (["BesselI0"], lambda b, x, *, order: x, TypeError, "order"),
    ],
)
def test_mistakes_are_named_and_register_nothing(ops, translator, error, message):
    with pytest.raises(error, match=message):
        tfbridge.translates(*ops)(translator)
    assert user_fingerprint() == "" and "BesselI0" not in TRANSLATORS


SOURCE = """
import numpy as np
TABLE = np.arange(3)
class Scale:
    def apply(self, x): return x * 5
def helper(x, power=7): return Scale().apply(x) if power else helper(x, power - 1)
def make(shift):
    def translator(b, x): return [helper(each) + shift + TABLE + tools.offset() for each in (x,)][0] - 11
    return translator
translator = make(13)
"""


def fingerprint(source, offset=0):
    tools = types.ModuleType("tools")
    tools.offset = lambda: offset
    exec(source, names := {"__name__": "__main__", "tools": tools})
    tfbridge.translates("BesselI0")(names["translator"])
    result = user_fingerprint()
    del TRANSLATORS["BesselI0"]
    return result


def test_the_fingerprint_follows_all_that_a_translator_uses():
    assert fingerprint(SOURCE) == fingerprint(SOURCE) == fingerprint("# A comment.\n" + SOURCE)
    edits = [SOURCE.replace(f"{number}", "2") for number in (3, 5, 7, 11, 13)] + [SOURCE.replace("- 11", "+ 11")]
    prints = [fingerprint(SOURCE), fingerprint(SOURCE, offset=np.float32(1)), *map(fingerprint, edits)]
    assert len(set(prints)) == len(prints)
