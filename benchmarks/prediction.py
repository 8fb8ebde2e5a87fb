"""How fast a model file answers the top 5, and how near its index comes to exact scoring.

    python -m benchmarks.prediction MODEL TEST [--agreement]

TEST is a data set's test.txt or test.npz. Prints one JSON line. Without `--agreement`, which takes
all the test rows and times nothing, it also runs on release 0.1.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.text_peers import read
from benchmarks.timing import prediction_times
from manyclass import Model


def read_test(path: Path):
    """The rows, and the first label of each as text."""
    if path.suffix == ".npz":
        return np.load(path)["X"], np.load(path)["y"].astype(str)
    texts, labels = read(path)
    return texts, np.array([own[0].removeprefix("__label__") for own in labels])


def agreement(model: Model, X, y) -> dict[str, float]:
    found, exact = model.predict(X), model.predict(X, exact=True)
    return {
        "rows": len(y),
        "top1": np.mean(found.labels[:, 0].astype(str) == y),
        "exact_top1": np.mean(exact.labels[:, 0].astype(str) == y),
        "same_best": np.mean(found.labels[:, 0] == exact.labels[:, 0]),
        "same_of_top5": (found.labels[:, :, None] == exact.labels[:, None]).any(axis=1).mean(),
        "probability_error": float(np.abs(found.probabilities - exact.probabilities)[:, 0].mean()),
        "familiarity_error": np.abs(found.familiarity - exact.familiarity).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--agreement", action="store_true")
    options = parser.parse_args()
    (X, y), started = read_test(options.test), time.perf_counter()
    (model := Model.load(options.model)).top_k(X[:1])
    costs = {"first_s": time.perf_counter() - started, "mb": options.model.stat().st_size / 1e6}
    found = (
        agreement(model, X, y) if options.agreement else costs | prediction_times(model.top_k, X)
    )
    print(json.dumps({name: round(value, 4) for name, value in found.items()}))


if __name__ == "__main__":
    main()
