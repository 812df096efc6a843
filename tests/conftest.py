import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Hypothesis also draws the constants of whatever modules are imported by then, which would undo the seeding.
providers._get_local_constants = lambda: providers._local_constants

# Seeded and quick. `--hypothesis-profile=soak` draws far more, and differently each time.
settings.register_profile(
    "quick", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("soak", settings.get_profile("quick"), derandomize=False, max_examples=500)
settings.load_profile("quick")
