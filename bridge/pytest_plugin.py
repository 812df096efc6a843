"""`pytest --tfbridge`: a project's own tests run in the backend, and fail where it differs from TensorFlow.

pytest loads this file in every run, so it imports nothing of the bridge until the option is given.
"""

import os
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "run TensorFlow's graphs in ONNX Runtime from their first call, and fail a test in which the two differ"
    parser.getgroup("tfbridge").addoption("--tfbridge", action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--tfbridge"):
        config.pluginmanager.register(_Checks(), "tfbridge checks")


class _Checks:
    def __init__(self) -> None:
        self._differences: list[str] = []
        self._runs = self._runs_reported = 0

    def pytest_sessionstart(self) -> None:
        """That is after the first conftest.py, which may set TensorFlow's variables."""
        from . import api, events

        os.environ["TFBRIDGE_POLICY"] = "checked"  # Unlike a keyword, it outlasts the program's own `enable(...)`.
        try:
            api.enable()
        except (ValueError, RuntimeError) as error:
            raise pytest.UsageError(f"--tfbridge: {error}") from None
        events.difference_found.listen(self._note)

    def _note(self, cluster: Any, problem: str) -> None:
        self._differences.append(f"the backend {problem}, in {cluster.name}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        """For each of a test's three phases, so that a difference in a fixture counts too."""
        from .counters import stats

        report, runs = (yield).get_result(), stats().backend_runs
        report.tfbridge_runs, self._runs = max(runs - self._runs, 0), runs  # A report also comes from an xdist worker.
        found, self._differences = self._differences, []
        if found and not report.failed:
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
            report.longrepr = "\n".join([*(f"tfbridge: {each}" for each in found), "tfbridge.verify names the node."])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._runs_reported += getattr(report, "tfbridge_runs", 0)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        note = "" if self._runs_reported else ", so nothing was checked"
        terminalreporter.write_line(f"tfbridge: the backend answered {self._runs_reported} calls{note}")
