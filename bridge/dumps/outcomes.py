"""What happened when a graph ran, in words for its page."""

import math
from typing import Any

from ..diagnostics.printing import counted
from ..diagnostics.profiles import Profile
from ..diagnostics.reports import ClusterActivity, Report
from ..records import GraphRecord
from .crossings import describe_bytes


def describe(report: Report, status: str, graph: GraphRecord | None = None) -> dict[str, Any]:
    """`report` is of one graph. `status` says when it was made."""
    active = [each for each in report.clusters if isinstance(each, ClusterActivity)]
    return {
        "headline": report.headline(),
        "status": status,
        "clusters": [(each.name, _cluster(each)) for each in active],
        "types": [pair for each in (graph.clusters if graph else ()) for pair in each.types_seen.copy().items()],
        **(_profiled(graph.profile) if graph and graph.profile else _counted(active)),
    }


def _profiled(profile: Profile) -> dict[str, Any]:
    times = [(part.name, part.ms) for part in profile.parts]
    inner = [(node.name, node.ms) for part in profile.parts for node in part.nodes]
    return {"timing": profile.headline(), "times": times + inner}


def _counted(clusters: list[ClusterActivity]) -> dict[str, Any]:
    times = [(each.name, (each.backend_ms + each.tensorflow_ms) / each.calls) for each in clusters if each.calls]
    return {"timing": "The mean of each cluster's calls. tfbridge.profile adds the nodes' times.", "times": times}


def _cluster(cluster: ClusterActivity) -> dict[str, Any]:
    unused = cluster.engine == "tensorflow"
    engine = "TensorFlow" if unused else cluster.engine
    if not unused and cluster.precision != "exact":
        engine += f", {cluster.precision}"
    facts = [("engine", engine), *([("reason", cluster.reason)] if cluster.reason else [])]
    verdict = f"runs in {engine}" if cluster.calls else "has not run"
    if cluster.race_ms and 0 < min(cluster.race_ms) <= max(cluster.race_ms) < math.inf:
        backend, tensorflow = cluster.race_ms
        ratio = (
            f"{tensorflow / backend:.1f}× as fast" if tensorflow >= backend else f"{backend / tensorflow:.1f}× as slow"
        )
        times = f"{backend:,.3f} ms a call against {tensorflow:,.3f} ms in the last race"
        facts.append(("backend against TensorFlow", f"{ratio}: {times}"))
        verdict += "" if unused else f", {ratio}"
    facts += [
        ("calls in the backend", _calls(cluster.backend_runs, cluster.backend_ms)),
        ("calls in TensorFlow", _calls(cluster.tensorflow_runs, cluster.tensorflow_ms)),
        ("copies to the backend", _copies(cluster.copies_to_backend, cluster.bytes_to_backend)),
        ("copies to TensorFlow", _copies(cluster.copies_to_tensorflow, cluster.bytes_to_tensorflow)),
        ("compiled", f"{counted(cluster.compilations, 'time')}, in {cluster.compile_ms:,.0f} ms"),
    ]
    verdict += f" · {counted(cluster.calls, 'call')}" if cluster.calls else ""
    return {"verdict": verdict, "unused": unused, "facts": facts}


def _calls(count: int, milliseconds: float) -> str:
    return f"{count:,}, at {milliseconds / count:,.3f} ms each" if count else "none"


def _copies(count: int, size: int) -> str:
    return f"{count:,}, of {describe_bytes(size)} in all" if count else "none"
