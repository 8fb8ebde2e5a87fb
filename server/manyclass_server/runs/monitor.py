"""All that can be read of a server, for gRPC and the web alike. Safe from any thread."""

import time

from manyclass_core.process import release
from manyclass_core.status import ServerStatus, WorkerStatus
from manyclass_server.runs.driver import Driver
from manyclass_server.runs.store import Store


class Monitor:
    """Runs, with their rounds, events and model files, are read from `store`."""

    def __init__(self, store: Store, driver: Driver, embedded: bool) -> None:
        self.store = store
        self.url = ""  # known once the HTTP port is bound
        self._embedded = embedded
        self._driver = driver
        self._started = time.time()

    def status(self) -> ServerStatus:
        runs = sorted(self.store.unended(), key=lambda run: run.state != "running")
        return ServerStatus(
            version=release(),
            started=self._started,
            workers=len(self._driver.sessions()),
            run=next((run.id for run in runs if run.state != "queued"), None),
            queued=sum(run.state == "queued" for run in runs),
            url=self.url,
            embedded=self._embedded,
        )

    def workers(self) -> list[WorkerStatus]:
        return self._driver.workers()
