"""The index against faiss's 4-bit product quantiser of the same size, on one thread.

    python -m benchmarks.faiss_index MODEL TEST

Needs faiss-cpu, and a model with an index. faiss gets encoded rows, and the bias as one more
coordinate. It only makes a shortlist of the same length; manyclass also scores its own, and gives
probabilities. "Holds" is the share of rows whose exact best class is listed.
"""

import sys
import time
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.prediction import read_test
from benchmarks.timing import prediction_times
from manyclass import Model
from manyclass_core.data.objects import as_rows


def report(name: str, seconds: float, search, rows, best) -> None:
    times = prediction_times(search, rows)
    holds = (search(rows) == best).any(axis=1).mean()
    figures = " | ".join(f"{own:.2f}" for own in (seconds, *times.values()))
    print(f"| {name} | {figures} | {holds:.1%} |")


def main() -> None:
    model, X = Model.load(sys.argv[1]), read_test(Path(sys.argv[2]))[0][:1000]
    best, agreement = model.predict(X, 1, exact=True).positions, model.weights.agreement
    threadpool_limits(1)
    print("| | Building, s | One row, ms | In a batch, ms | Holds |\n| --- |" + " ---: |" * 4)
    started = time.perf_counter()
    model.weights.indexed(agreement)
    report(
        "manyclass", time.perf_counter() - started, lambda X: model.predict(X).positions, X, best
    )

    vectors, weights = model.encoder.encode(as_rows(X).features).vectors, model.weights[:]
    unit = np.sqrt(np.mean(vectors**2))  # The bias's coordinate is as large as a row's others.
    weights = np.column_stack([weights, (model.bias - model.bias.mean()) / unit])
    vectors = np.column_stack([vectors, np.full(len(X), unit)])
    width, started = weights.shape[1] + 7, time.perf_counter()
    recipe = f"RR{width},PQ{width // 4}x4fs"
    index = faiss.index_factory(weights.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(weights[:: len(weights) // 10_000])
    index.add(weights)
    seconds = time.perf_counter() - started
    report(recipe, seconds, lambda rows: index.search(rows, agreement.shortlist)[1], vectors, best)


if __name__ == "__main__":
    main()
