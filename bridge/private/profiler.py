"""Reads what TensorFlow's profiler wrote. The format has no public reader."""

from collections.abc import Iterator
from pathlib import Path


def host_events(path: Path) -> Iterator[tuple[str, int, float, float]]:
    """The name, thread, start and end of each event in an `.xplane.pb` file. Times are in microseconds."""
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    for plane in XSpace.FromString(path.read_bytes()).planes:
        first = min((line.timestamp_ns for line in plane.lines), default=0)
        for thread, line in enumerate(plane.lines if plane.name == "/host:CPU" else ()):
            for event in line.events:
                start = (line.timestamp_ns - first) / 1e3 + event.offset_ps / 1e6
                yield plane.event_metadata[event.metadata_id].name, thread, start, start + event.duration_ps / 1e6
