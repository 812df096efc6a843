"""Speed and memory: `python -m benchmarks`. docs/performance.md has the method and the figures."""

import os
from pathlib import Path

# The baseline is TensorFlow at its best. That is with oneDNN, except without AVX-512: there TensorFlow 2.22's oneDNN
# falls back to a reference convolution that is hundreds of times slower, and would flatter every contestant.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int("avx512f" in Path("/proc/cpuinfo").read_text())))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
