"""How prediction is timed, for manyclass and its peers alike."""

import time
from collections.abc import Callable, Sequence
from statistics import median

ONE_BY_ONE, BATCH = 200, 1000


def prediction_times(predict: Callable[[Sequence], object], rows: Sequence) -> dict[str, float]:
    """Milliseconds a row, featurising included: the median of single rows, and in one batch."""

    def milliseconds(some: Sequence) -> float:
        started = time.perf_counter()
        predict(some)
        return 1e3 * (time.perf_counter() - started) / len(some)

    predict(rows[:100])  # Whatever is loaded on first use.
    singles = [milliseconds(rows[at : at + 1]) for at in range(min(len(rows), ONE_BY_ONE))]
    return {"one_row_ms": median(singles), "batch_ms": milliseconds(rows[:BATCH])}
