"""`stats()` for Prometheus. It needs the extra `tfbridge[prometheus]`. See docs/serving.md."""

from collections.abc import Iterator

from .counters import stats

try:
    from prometheus_client.core import CounterMetricFamily
except ImportError as error:
    raise ImportError("tfbridge.prometheus needs prometheus_client: pip install 'tfbridge[prometheus]'") from error


class Collector:
    """Gives each field of `Stats` as a counter, such as `tfbridge_backend_runs_total`, with these labels."""

    def __init__(self, **labels: object) -> None:
        self._labels = {name: str(value) for name, value in labels.items()}

    def collect(self) -> Iterator[CounterMetricFamily]:
        for field, count in vars(stats()).items():
            name, value = (f"{field[:-3]}_seconds", count / 1e3) if field.endswith("_ms") else (field, count)
            family = CounterMetricFamily(f"tfbridge_{name}", f"tfbridge.stats().{field}", labels=list(self._labels))
            family.add_metric(list(self._labels.values()), value)
            yield family
