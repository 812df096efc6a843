"""Lower precision on request: what to compile, calibration, and the watch on its error. See docs/precision.md."""
