"""Runs the known answers on a backend. It needs no TensorFlow: `in_onnxruntime` reaches a provider without tfbridge."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from ..diagnostics.printing import Printable, Table
from .console import CommandError, one_line
from .known_answers import Check, checks

#: Of the largest element. TF32 and half precision are well above it.
_TOLERANCE = 2e-5

#: Gives a check's result, or None if the backend does not take it.
Run = Callable[[Check], np.ndarray | None]


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # "passed", "declined", "failed", or "suspect" for a failure that tfbridge knows to avoid.
    detail: str = ""


@dataclass(frozen=True, repr=False)
class LongCheck(Printable):
    ok: bool
    backend: str
    checks: list[Outcome]

    def headline(self) -> str:
        statuses = [each.status for each in self.checks]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses), reverse=True))
        return f"Known answers on backend {self.backend}: {counts}."

    def tables(self) -> list[Table]:
        rows = [[each.name, each.status, each.detail] for each in self.checks if each.status != "passed"]
        return [Table("Checks that did not pass", ["check", "status", "detail"], rows)]


def check_all(backend: str, run: Run, excuse_suspects: bool = False) -> LongCheck:
    outcomes = []
    for check in tqdm(list(checks()), unit="check", leave=False, disable=None):
        try:
            actual = run(check)
            fault = None if actual is None else _fault(actual, check.values[check.result])
            status = "declined" if actual is None else "failed" if fault else "passed"
        except Exception as error:
            status, fault = "failed", one_line(error)
        excused = status == "failed" and check.suspect and excuse_suspects
        outcomes.append(Outcome(check.name, "suspect" if excused else status, fault or ""))
    statuses = {each.status for each in outcomes}
    return LongCheck("passed" in statuses and "failed" not in statuses, backend, outcomes)


def _fault(actual: np.ndarray, expected: np.ndarray) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"gave {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind != "f":
        wrong = np.count_nonzero(actual != expected)
        return f"{wrong} of {expected.size} elements differ" if wrong else None
    with np.errstate(all="ignore"):
        error = np.abs(actual - expected).max() / np.abs(expected).max()
    return None if error <= _TOLERANCE else f"relative error {error:.1g}"


def in_onnxruntime(backend: str) -> LongCheck:
    """Through ORT's Python package. Every kernel that the provider has is tried, whether or not tfbridge trusts it."""
    import onnxruntime

    name, _, wanted = backend.replace(" ", "").lower().partition(":")
    attach = _provider(onnxruntime, name, wanted)

    def run(check: Check) -> np.ndarray | None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if name != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            content, providers = check.model().SerializeToString(), attach(options)
            session = onnxruntime.InferenceSession(content, options, providers, enable_fallback=False)
        except Exception as error:
            if "fallback to CPU EP" in str(error) or "NOT_IMPLEMENTED" in str(error):
                return None
            raise
        return np.asarray(session.run(None, check.feeds)[0])

    if run(next(checks())) is None:  # ORT only logs that a provider failed to load.
        raise CommandError(f"provider {name} did not start, or takes not even the first check; ORT may say why above")
    return check_all(backend, run, excuse_suspects=True)


def _provider(onnxruntime: Any, name: str, wanted: str) -> Callable[[Any], Any]:
    """A function that sets a session's options up for the provider, and returns its `providers` argument."""
    settings = {"use_tf32": "0"} if name == "cuda" else {}
    if name == "cuda":
        onnxruntime.preload_dlls()
    if importlib.util.find_spec(package := f"onnxruntime_ep_{name}"):
        plugin = importlib.import_module(package)
        onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name.lower() == f"{name}executionprovider"]
        for number, device in enumerate(devices):
            if wanted in ("", str(number), device.device.type.name.lower()):
                return lambda options: options.add_provider_for_devices([device], settings)
        raise CommandError(f"the provider in {package} found no device {wanted}".strip())
    built_in = {each.lower().removesuffix("executionprovider"): each for each in onnxruntime.get_available_providers()}
    if name not in built_in:
        raise CommandError(f"this ONNX Runtime has no provider '{name}'; it has {', '.join(built_in)}")
    return lambda options: [(built_in[name], settings | ({"device_id": wanted} if wanted else {}))]
