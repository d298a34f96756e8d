"""What the server tells Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.1, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900)


class ServiceMetrics:
    def __init__(self, judges: Callable[[], int], pending: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        Gauge("kernelgrove_judges", "Judges that are up", registry=registry).set_function(judges)
        Gauge("kernelgrove_pending", "Candidates waiting or being judged", registry=registry).set_function(pending)
        self.verdicts = Counter("kernelgrove_verdicts", "Verdicts given", ["status"], registry=registry)
        self.reused = Counter("kernelgrove_reused", "Requests that shared another's verdict", registry=registry)
        self.turned_away = Counter("kernelgrove_turned_away", "Requests that met a full queue", registry=registry)
        self.overdue = Counter("kernelgrove_overdue", "Requests whose deadline passed", registry=registry)
        self.device_seconds = Counter("kernelgrove_device_seconds", "Time that judges worked", registry=registry)
        self.latency = Histogram(
            "kernelgrove_request_seconds", "From a request to its verdict", buckets=_SECONDS, registry=registry
        )
