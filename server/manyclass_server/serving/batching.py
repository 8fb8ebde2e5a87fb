"""Answers small questions together: whatever has come in while the cores were busy."""

import io
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from manyclass_core.data.rows import Rows
from manyclass_core.model.model import Model
from manyclass_core.scoring.predictions import Predictions, write_jsonl
from manyclass_server.serving.live_model import LiveModel
from manyclass_server.serving.metrics import Metrics
from manyclass_server.serving.questions import Question

BATCH_ROWS = 32

type Reply = Future[bytes]


class Batcher:
    """No question waits for company, so a lone one is answered as fast as it can be."""

    def __init__(self, live: LiveModel, threads: int, metrics: Metrics) -> None:
        self._live, self._metrics = live, metrics
        self._pool = ThreadPoolExecutor(threads, "batches")
        self._waiting: deque[tuple[Question, Reply]] = deque()
        self._taking = threading.Lock()

    def submit(self, question: Question) -> Reply:
        """Its predictions as JSON objects, with commas between them."""
        reply: Reply = Future()
        self._waiting.append((question, reply))
        self._pool.submit(self._answer_waiting)
        return reply

    def _answer_waiting(self) -> None:
        with self._taking:
            taken = list(self._take())
        model, alike = self._live.model, defaultdict(list)
        for question, reply in taken:
            try:
                rows = question.rows_for(model)
            except Exception as error:
                reply.set_exception(error)
                continue
            # Joining rows of two types would convert one, and so could change its answer.
            form = type(rows.features), getattr(rows.features, "dtype", None)
            alike[question.k, form].append((rows, reply))
        for (k, _), batch in alike.items():
            self._answer(model, k, batch)

    def _take(self) -> Iterator[tuple[Question, Reply]]:
        rows = 0
        while self._waiting and (rows := rows + len(self._waiting[0][0].rows)) <= BATCH_ROWS:
            question, reply = self._waiting.popleft()
            if reply.set_running_or_notify_cancel():
                yield question, reply

    def _answer(self, model: Model, k: int, batch: Sequence[tuple[Rows, Reply]]) -> None:
        try:
            joined = Rows.join([rows for rows, _ in batch])
            lines = iter(predictions(model, joined, k))
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            for one in batch:  # Only the question at fault may fail.
                self._answer(model, k, [one])
            return
        self._metrics.batch_rows.observe(len(joined))
        for rows, reply in batch:
            reply.set_result(b", ".join(islice(lines, len(rows))))


def predictions(model: Model, rows: Rows, k: int) -> list[bytes]:
    """A JSON object for each row."""
    lines = io.BytesIO()
    write_jsonl([Predictions.of(model, rows, k)], lines)
    return lines.getvalue().splitlines()
