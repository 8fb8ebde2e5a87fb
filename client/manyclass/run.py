"""A handle on one run. The run lives on the server, and does not need the handle to stay."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path

from manyclass_core.data.rows import Rows
from manyclass_core.errors import InputError, TrainingError, UnreachableError
from manyclass_core.io.replacing import replacing
from manyclass_core.model.model import Model
from manyclass_core.status import RoundRecord, RunEvent, RunStatus, from_json
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle
from manyclass_proto.connection import Connection

_RETRY_SECONDS = 0.25


def parsed[T](kind: type[T], reply: bytes) -> T:
    return from_json(kind, pb.Json.FromString(reply).text)


class Run:
    """From `Client.train` or `Client.run`."""

    def __init__(self, id: str, connection: Connection, patience: float) -> None:
        self.id = id
        # Gives the first row that this process submitted. It is no part of the run object.
        self.first_row: Callable[[], Rows | None] = lambda: None
        self._request = pb.RunId(id=id)
        self._connection = connection
        self._patience = patience

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def status(self) -> RunStatus:
        return parsed(RunStatus, self._connection.call("Get", self._request))

    def rounds(self) -> list[RoundRecord]:
        """Each finished round's schedule, losses and traffic, and how the workers spent it."""
        replies = self._connection.receive("ListRounds", self._request)
        return [parsed(RoundRecord, reply) for reply in replies]

    def events(self) -> list[RunEvent]:
        """What has befallen the run, such as workers that joined or were lost."""
        replies = self._connection.receive("ListEvents", self._request)
        return [parsed(RunEvent, reply) for reply in replies]

    def watch(self) -> Iterator[RunStatus]:
        """The run now and as it changes, up to ten times a second; the last one is its end.

        A restart of the server is waited out, for as long as the client's `patience`.
        """
        silent_since = None
        while True:
            try:
                for reply in self._connection.receive("Watch", self._request):
                    silent_since = None
                    yield (status := parsed(RunStatus, reply))
                    if status.ended:
                        return
            except UnreachableError as error:
                silent_since = self._bide(error, silent_since)

    def wait(self) -> RunStatus:
        """The run at its end. If it failed, raises InputError for bad input or TrainingError."""
        for status in self.watch():
            if status.state == "failed":
                raise (
                    InputError(status.reason) if status.bad_input else TrainingError(status.reason)
                )
        return status

    def result(self) -> Model:
        """Wait for the model. A cancelled run gives the best that it had reached."""
        self.wait()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            self._fetch(path)
            # Nobody else can write to it, and on POSIX it stays mapped once it is gone.
            return Model.load(path, mapped=os.name == "posix")

    def download(self, path: str | PathLike[str]) -> None:
        """Save an ended run's model, whole or not at all. A failed run may have kept one too."""
        with replacing(Path(path)) as draft:
            self._fetch(draft)

    def report(self, path: str | PathLike[str]) -> None:
        """Save the dashboard's view of the run as one HTML file."""
        from manyclass_server.web.page import report

        with replacing(Path(path)) as draft:
            draft.write_text(report(self.status(), self.rounds(), self.events()), "utf-8")

    def cancel(self) -> RunStatus:
        """End the run, keeping the best model so far. A run that has ended stays as it is."""
        return parsed(RunStatus, self._connection.call("Cancel", self._request))

    def delete(self) -> None:
        """Remove an ended run and its model from the server."""
        self._connection.call("Delete", self._request)

    def _fetch(self, path: Path) -> None:
        silent_since = None
        while True:
            try:
                with path.open("wb") as file:
                    Bundle(self._connection.receive("Download", self._request)).write_to(file)
                return
            except UnreachableError as error:
                silent_since = self._bide(error, silent_since)

    def _bide(self, error: UnreachableError, silent_since: float | None) -> float:
        """Pause before trying again, or give up."""
        silent_since = silent_since or time.monotonic()
        if time.monotonic() - silent_since >= self._patience or self._connection.closed:
            raise error
        time.sleep(_RETRY_SECONDS)
        return silent_since
