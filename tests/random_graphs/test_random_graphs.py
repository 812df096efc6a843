"""Whole random graphs give TensorFlow's answers. `RANDOM_GRAPHS=100:400` picks other seeds, as `make soak` does."""

import dataclasses
import os
import warnings

import numpy as np
import pytest
from graph_programs import Program, distance
from graph_steps import STEPS

import tfbridge
from support.bridge import arrays, bridged, cluster_reasons, function
from tfbridge.translators import TRANSLATORS

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", f"0:{len(STEPS)}").split(":")))


def check(program, policy="strict"):
    plain = function(program, program.spec)
    expected = [arrays(plain(x)) for x in program.inputs]
    allowed = [list(program.uncertainty(x, want)) for x, want in zip(program.inputs, expected)]
    f = function(program, program.spec)
    with bridged(policy=policy), warnings.catch_warnings():
        warnings.simplefilter("error", tfbridge.BridgeWarning)
        for call, x in enumerate(program.inputs):
            actual = arrays(tfbridge.warm_up(f, x) if policy == "auto" else f(x))
            for position, (got, want, limit) in enumerate(zip(actual, expected[call], allowed[call], strict=True)):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                wrong = distance(got, want) > limit
                assert np.count_nonzero(wrong) == 0, (
                    f"{program}; call {call}, result {position}: {wrong.sum()} of {wrong.size} elements differ, "
                    f"such as {got[wrong][:3]} for {want[wrong][:3]}"
                )
            stats = tfbridge.stats()
            if call == 0:  # A later call may meet a guard, and under `auto` TensorFlow may win the race.
                assert stats.compilations if policy == "auto" else stats.backend_runs and not stats.tensorflow_runs
        assert not any("failed" in reason or "differs" in reason for reason in cluster_reasons())
        assert policy == "auto" or stats.backend_runs >= 3, cluster_reasons()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed):
    check(Program(seed), "auto" if seed % 7 == 6 else "strict")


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
