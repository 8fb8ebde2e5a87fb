"""Exact top 5 of a million classes, against PyTorch, faiss and the matrix product alone.

    python -m benchmarks.top_k [--classes 1000000] [--width 256] [--rows 1 32 1024]

Needs torch and faiss-cpu. All use every core. The peers get rows that are already encoded, add no
bias and give no probabilities. Also times opening the model's file, and fitting digits.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import faiss
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from manyclass import ManyClassClassifier, Model
from manyclass_core.model.encoders.dense import DenseEncoder

K = 5
OPENING = (
    "import sys, time; start = time.perf_counter(); from manyclass import Model;"
    "Model.load(sys.argv[1]); print(time.perf_counter() - start)"
)


def best_of(repeats: int, job: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    time.sleep(0.2)  # The last library's threads stop spinning.
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def by_torch(X: np.ndarray, weights: np.ndarray, tile: int) -> np.ndarray:
    rows, values, places = torch.from_numpy(X), [], []
    for number, part in enumerate(torch.from_numpy(weights).split(tile)):
        best = (rows @ part.T).topk(min(K, len(part)))
        values.append(best.values)
        places.append(best.indices + number * tile)
    return torch.cat(places, 1).gather(1, torch.cat(values, 1).topk(K).indices).numpy()


def sgemm_rate() -> float:
    """Multiply-adds a second, on the shape that BLAS likes best."""
    left, right, product = np.ones((3, 2048, 2048), np.float32)
    return 2048**3 / best_of(5, lambda: np.matmul(left, right, out=product))[0]


def race(model: Model, index: faiss.Index, X: np.ndarray, rate: float) -> str:
    weights, repeats = model.weights, 2 if len(X) > 100 else 4
    ours, labels = best_of(repeats, lambda: model.top_k(X, K)[0])
    # PyTorch gets the better of tiles that fit the cache and tiles of 256 MB.
    by_tile = [
        best_of(repeats, lambda logits=logits: by_torch(X, weights, logits // len(X)))
        for logits in (1 << 22, 1 << 26)
    ]
    peers = min(by_tile, key=lambda run: run[0]), best_of(repeats, lambda: index.search(X, K)[1])
    same = min((answer == labels).all(axis=1).mean() for _, answer in peers)
    times = " | ".join(f"{1e3 * seconds:,.0f}" for seconds in (ours, peers[0][0], peers[1][0]))
    ratio, share = min(seconds for seconds, _ in peers) / ours, len(X) * weights.size / rate / ours
    return f"| {len(X):,} | {times} | {ratio:.1f}× | {share:.0%} | {same:.1%} |"


def time_opening(model: Model) -> None:
    """In a new process, with the import, while the file is in the system's cache."""
    named = replace(model, classes=np.array([f"class {n}" for n in model.classes], object))
    with tempfile.TemporaryDirectory() as folder:
        for int8 in (False, True):
            named.save(path := Path(folder, f"model{int8}"), int8)
            seconds = float(subprocess.check_output([sys.executable, "-c", OPENING, path]))
            print(f"Opening {path.stat().st_size / 1e9:.2f} GB, {int8=}: {seconds:.2f} s")


def time_digits() -> None:
    X, y = load_digits(return_X_y=True)
    for name, estimator in (
        *((f"manyclass, seed {n}", ManyClassClassifier(random_state=n)) for n in range(3)),
        ("LogisticRegression", LogisticRegression(max_iter=1000)),
        ("scaled LogisticRegression", make_pipeline(StandardScaler(), LogisticRegression())),
    ):
        with threadpool_limits(1):  # So small a fit only suffers from threads.
            folds = cross_validate(estimator, X, y)
        seconds, top1 = np.median(folds["fit_time"]), folds["test_score"].mean()
        print(f"Digits, 5 folds, {name}: top-1 {top1:.4f}, median fit {seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 32, 1024])
    arguments = parser.parse_args()
    classes, width, random = arguments.classes, arguments.width, np.random.default_rng(0)
    weights = random.standard_normal((classes, width), np.float32) / np.float32(width**0.5)
    encoder = DenseEncoder(np.zeros(width), np.eye(width, dtype=np.float32))
    model = Model(np.arange(classes), encoder, weights, *np.zeros((2, classes), np.float32))
    index = faiss.IndexFlatIP(width)
    index.add(weights)
    rate = sgemm_rate()
    print(f"sgemm: {2 * rate / 1e9:.0f} GFLOP/s\n")
    print("| Rows | manyclass, ms | PyTorch | faiss | Against the faster | Of sgemm | Same top 5 |")
    print("| ---: " * 7 + "|")
    for rows in arguments.rows:
        print(race(model, index, random.standard_normal((rows, width), np.float32), rate))
    print()
    time_opening(model)
    time_digits()


if __name__ == "__main__":
    main()
