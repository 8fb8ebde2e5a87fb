"""The figures of `serve`, in Prometheus's terms."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from manyclass_server.serving.live_model import LiveModel
from manyclass_server.serving.load import Load

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_ROWS = (1, 2, 4, 8, 16, 32, 256)


class Metrics:
    def __init__(self, live: LiveModel, load: Load) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "manyclass_serve", "registry": self.registry}
        self.requests = Counter("requests", "Requests for top-k.", ["status"], **own)
        self.seconds = Histogram("seconds", "Time to answer one.", buckets=_SECONDS, **own)
        self.batch_rows = Histogram("batch_rows", "Rows scored together.", buckets=_ROWS, **own)
        for name, about, read in (
            ("requests_open", "Requests under way.", lambda: load.requests),
            ("reserved_bytes", "Bytes reserved by large requests.", lambda: load.bytes),
            ("model_classes", "Classes of the model.", lambda: len(live.model.classes)),
            ("model_loaded_timestamp_seconds", "When it was loaded.", lambda: live.loaded),
            ("model_stale", "1 while its file is one that does not open.", lambda: live.stale),
        ):
            Gauge(name, about, **own).set_function(read)
