"""Tests of backends that not every machine has."""

import os
from pathlib import Path

import pytest

from tfbridge import backends

#: The backend with memory of its own that tests/bridge/backends/test_devices.py runs on.
DEVICE_BACKEND = os.environ.get("TEST_BACKEND") or "webgpu"


def require(name):
    """The backend. Without it the test skips, unless REQUIRE_DEVICES=1 says that this machine should have it."""
    try:
        return backends.resolve(name)[0]
    except ValueError as error:
        problem = str(error)
    if name == "openvino" and "GenuineIntel" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("OpenVINO's plugin offers no device on a processor that is not Intel's")
    if os.environ.get("REQUIRE_DEVICES") == "1":
        pytest.fail(f"REQUIRE_DEVICES=1, but {problem}", pytrace=False)
    pytest.skip(problem)
