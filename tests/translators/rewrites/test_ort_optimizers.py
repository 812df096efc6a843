"""ORT's optimizers that stay on change no answer, and each one that this release has is in the docs with a verdict."""

import re
from pathlib import Path

import onnx
import onnxruntime
import optimizer_probes as probes
import pytest

from tfbridge.translators.ir.target import UNSAFE_OPTIMIZERS

VERDICTS = Path(__file__).parents[3] / "docs/internals/ort-optimizers.md"


def test_those_that_stay_on_change_no_answer():
    expected = {name: probes.run(case) for name, case in probes.SAFE.items()}
    assert not [name for name, results in expected.items() if results is None]
    actual = {name: probes.run(case, UNSAFE_OPTIMIZERS) for name, case in probes.SAFE.items()}
    assert not [name for name in expected if not probes.agree(actual[name], expected[name])]


@pytest.mark.parametrize("name", probes.UNSAFE)
def test_an_unsafe_one_is_off(name):
    case = probes.UNSAFE[name]
    assert probes.agree(probes.run(case, UNSAFE_OPTIMIZERS), probes.run(case))


def test_the_probes_can_fail():
    """Some only do in certain releases."""
    assert sum(not probes.agree(probes.run(case, []), probes.run(case)) for case in probes.UNSAFE.values()) >= 8


@pytest.mark.skipif(not VERDICTS.exists(), reason="the docs are not beside the tests")
def test_each_has_a_verdict(capfd):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 0
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g (float x) => (float y) {y = Neg(x)}')
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    applied = set(re.findall(r"GraphTransformer (\w+) modified", capfd.readouterr().err))
    off, on = (set(re.findall(r"`(\w+)`", part)) for part in VERDICTS.read_text().split("## Left on"))
    assert "ConstantFolding" in applied
    assert applied - set(UNSAFE_OPTIMIZERS) <= on and set(UNSAFE_OPTIMIZERS) <= off
