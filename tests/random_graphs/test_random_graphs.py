"""Whole random graphs give TensorFlow's answers. `RANDOM_GRAPHS=100:400` picks other seeds, as `make soak` does."""

import dataclasses
import os
import warnings

import numpy as np
import pytest
from graph_programs import Program, distance

import tfbridge
from support.bridge import arrays, bridged, cluster_reasons, function
from tfbridge.private import onednn_enabled
from tfbridge.translators import TRANSLATORS

QUICK = "0:8" if onednn_enabled() else "8:16"  # `make test` runs both.
SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", QUICK).split(":")))


def assert_agrees(program, call, actual, expected):
    assert [(got.shape, got.dtype) for got in actual] == [(want.shape, want.dtype) for want in expected]
    if all((distance(got, want) <= program.rounding(want)).all() for got, want in zip(actual, expected)):
        return  # The uncertainty is never less, and costs seven more runs.
    limits = list(program.uncertainty(program.inputs[call], expected))
    for runs in (24, 400):
        if any((distance(got, want) > limit).any() for got, want, limit in zip(actual, expected, limits)):
            limits = list(map(np.maximum, limits, program.wider_uncertainty(program.inputs[call], expected, runs)))
    for position, (got, want, limit) in enumerate(zip(actual, expected, limits)):
        wrong = distance(got, want) > limit
        assert np.count_nonzero(wrong) == 0, (
            f"{program}; call {call}, result {position}: {wrong.sum()} of {wrong.size} elements differ, "
            f"such as {got[wrong][:3]} for {want[wrong][:3]}"
        )


def check(program, policy="strict"):
    plain = function(program, program.spec)
    expected = [arrays(plain(x)) for x in program.inputs]
    f, guarded = function(program, program.spec), program.is_guarded(program.inputs[0])
    with bridged(policy=policy), warnings.catch_warnings():
        warnings.simplefilter("error", tfbridge.BridgeWarning)
        for call, x in enumerate(program.inputs):
            actual = arrays(tfbridge.warm_up(f, x) if policy == "auto" else f(x))
            assert_agrees(program, call, actual, expected[call])
            stats = tfbridge.stats()
            if call == 0:  # A later call may meet a guard, and under `auto` TensorFlow may win the race.
                answered = stats.backend_runs and not stats.tensorflow_runs
                assert stats.compilations if policy == "auto" or guarded else answered
        assert not any("failed" in reason or "differs" in reason for reason in cluster_reasons())
        assert policy == "auto" or guarded or stats.backend_runs >= 3, cluster_reasons()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed):
    check(Program(seed), "auto" if seed % 7 == 6 else "strict")


def test_an_answer_that_rounding_alone_decides_is_recognised():
    check(Program(1339))  # It normalises rows whose elements differ only in their last bit.


@pytest.mark.parametrize(
    "spoil",
    [
        lambda b, y: y * 1.001,
        lambda b, y: b.Where(b.IsNaN(y), 0, y),  # Right on every ordinary call.
    ],
    ids=["inaccurate", "drops NaN"],
)
def test_a_sabotaged_translator_is_caught(monkeypatch, spoil):
    right = TRANSLATORS["Mul"]
    wrong = dataclasses.replace(right, function=lambda b, x, y: spoil(b, right.function(b, x, y)))
    monkeypatch.setitem(TRANSLATORS, "Mul", wrong)
    with pytest.raises(AssertionError, match="elements differ"), np.errstate(all="ignore"):
        check(Program(0, ["batch_norm"]))
