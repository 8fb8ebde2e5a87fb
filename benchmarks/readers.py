"""Every reader on a small and a large input, beside the usual way to load the same file.

    python -m benchmarks.readers [--megabytes 40] [--readers-only]

Times are by the clock, the best of three, with libraries imported and kernels compiled. The
inputs are synthetic. A second table times whole `predict` and `evaluate` commands.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.settings import Settings

WIDTH = 128
PAIRS = 40
CLASSES = 1000
SCORED_ROWS = 200_000

# A name, a file, how to read it, the peer's name and the peer.
Case = tuple[str, Path, ReadOptions, str, Callable[[Path], Any]]


def dense_cases(folder: Path, rows: int) -> Iterator[Case]:
    random, plain = np.random.default_rng(0), ReadOptions()
    X, y = random.standard_normal((rows, WIDTH), np.float32), random.integers(0, CLASSES, rows)
    np.savez(path := folder / "dense.npz", X=X, y=y)
    yield ".npz", path, plain, "np.load", lambda path: dict(np.load(path))
    np.save(path := folder / "dense.npy", X)
    np.save(labels := folder / "labels.npy", y)
    yield ".npy", path, ReadOptions(labels_file=str(labels)), "np.load", np.load

    vectors = pa.table({"v": pa.FixedSizeListArray.from_arrays(X.ravel(), WIDTH), "label": y})
    pyarrow.parquet.write_table(vectors, path := folder / "vectors.parquet")
    yield "Parquet vectors", path, plain, "pandas", lambda path: np.stack(pd.read_parquet(path).v)
    columns = pa.table({**{f"f{place}": X[:, place] for place in range(WIDTH)}, "label": y})
    pyarrow.parquet.write_table(columns, path := folder / "columns.parquet")
    yield "Parquet columns", path, plain, "pandas", lambda path: pd.read_parquet(path).to_numpy()

    few = rows // 3  # Numbers take about three times the room as text.
    pyarrow.csv.write_csv(columns[:few], path := folder / "numbers.csv")
    yield "CSV numbers", path, plain, "pandas", lambda path: pd.read_csv(path).to_numpy()
    frame = vectors[:few].to_pandas()
    frame.to_json(
        path := folder / "vectors.jsonl", orient="records", lines=True, double_precision=7
    )
    yield "JSON Lines vectors", path, plain, "pandas", lambda path: np.stack(read_json(path).v)


def sparse_cases(folder: Path, rows: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    indices = random.integers(1, 5000, (rows, PAIRS)).cumsum(axis=1)
    values, y = random.random((rows, PAIRS)).round(6), random.integers(0, CLASSES, rows)
    with (path := folder / "rows.svm").open("w") as file:
        for label, row, cells in zip(y, indices.tolist(), values.tolist(), strict=True):
            print(label, *map("{}:{}".format, row, cells, strict=True), file=file)
    yield "LIBSVM", path, ReadOptions(), "scikit-learn", lambda path: load_svmlight_file(str(path))
    matrix = sparse.csr_array((values.ravel(), indices.ravel(), np.arange(rows + 1) * PAIRS))
    sparse.save_npz(path := folder / "sparse.npz", matrix, compressed=False)
    yield "SciPy .npz", path, ReadOptions(labelled=False), "SciPy", sparse.load_npz


def text_cases(folder: Path, rows: int) -> Iterator[Case]:
    random, plain = np.random.default_rng(0), ReadOptions()
    words = np.array(
        [f"word{number}{'é,'[number % 2] * (number % 7 == 0)}" for number in range(999)]
    )
    texts = list(map(" ".join, random.choice(words, (rows, 12)).tolist()))
    labels = [f"class-{number}" for number in random.integers(0, 1 + rows // 10, rows)]
    (path := folder / "lines.txt").write_text(
        "".join(map("__label__{} {}\n".format, labels, texts, strict=True))
    )
    yield "fastText lines", path, plain, "str.split", lambda path: split_lines(path.read_bytes())
    (zipped := folder / "lines.txt.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    yield (
        "fastText, gzipped",
        zipped,
        plain,
        "str.split",
        lambda path: split_lines(gzip.decompress(path.read_bytes())),
    )
    table = pa.table({"text": texts, "label": labels})
    pyarrow.csv.write_csv(table, path := folder / "text.csv")
    yield "CSV text", path, plain, "pandas", pd.read_csv
    pyarrow.parquet.write_table(table, path := folder / "text.parquet")
    yield "Parquet text", path, plain, "pandas", pd.read_parquet
    table.to_pandas().to_json(path := folder / "text.jsonl", orient="records", lines=True)
    yield "JSON Lines text", path, plain, "pandas", read_json


def read_json(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True)


def split_lines(content: bytes) -> list[list[str]]:
    return [line.split(" ", 1) for line in content.decode().splitlines()]


def best_time(job: Callable[..., Any], *arguments: Any) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        job(*arguments)
        times.append(time.perf_counter() - started)
    return min(times)


def time_readers(folder: Path, megabytes: int) -> None:
    print("| Input | Rows | MB | manyclass, s | MB/s | Peer | Peer, s | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | --- | ---: | ---: |")
    for cases, row_bytes in (
        (dense_cases, 4 * WIDTH),
        (sparse_cases, 15 * PAIRS),
        (text_cases, 120),
    ):
        for rows in (1000, megabytes * 10**6 // row_bytes):
            for name, path, options, peer_name, peer in cases(folder, rows):
                ours, theirs = best_time(read_rows, path, options), best_time(peer, path)
                count, size = len(read_rows(path, options)), path.stat().st_size / 1e6
                cells = f"{count:,} | {size:.1f} | {ours:.4f} | {size / ours:.0f} | {peer_name}"
                print(f"| {name} | {cells} | {theirs:.4f} | {theirs / ours:.1f} |", flush=True)


def time_scoring(folder: Path) -> None:
    """Whole commands, beside `Model.top_k` on the same rows already in memory."""
    random = np.random.default_rng(0)
    y = np.arange(SCORED_ROWS) % CLASSES
    vectors = random.standard_normal((CLASSES, 64), np.float32)[y]
    vectors += random.standard_normal(vectors.shape, np.float32)
    words = 5 * y[:, None] + random.integers(0, 10, (SCORED_ROWS, 6))
    texts = [" ".join(map("w{}".format, row)) for row in words.tolist()]
    ids, labels = [f"row-{n}" for n in range(SCORED_ROWS)], [f"class-{n}" for n in y]
    print("\n| Model | Rows | `top_k` alone | To JSON Lines | To CSV | To Parquet | `evaluate` |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for kind, X, column in (
        ("dense", vectors, pa.FixedSizeListArray.from_arrays(vectors.ravel(), 64)),
        ("text", texts, texts),
    ):
        taught = as_rows(X[: 5 * CLASSES], labels[: 5 * CLASSES])
        model = run_in_process(State(Settings(), 1), deal(taught, 1)).best
        model.save(saved := folder / "model")
        table = pa.table({"id": ids, "features": column, "label": labels})
        for rows in (1, SCORED_ROWS):
            pyarrow.parquet.write_table(table[:rows], data := folder / "asked.parquet")
            outputs = [folder / f"answers.{suffix}" for suffix in ("jsonl", "csv", "parquet")]
            jobs = [
                (model.top_k, X[:rows]),
                *((command, "predict", saved, data, "--out", out) for out in outputs),
                (command, "evaluate", saved, data),
            ]
            cells = (f"{best_time(*job):.2f}" for job in jobs)
            print(f"| {kind} | {rows:,} | {' | '.join(cells)} |", flush=True)


def command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "manyclass", *arguments], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=40, help="size of the large inputs")
    parser.add_argument("--readers-only", action="store_true", help="leave out the second table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_readers(Path(folder), arguments.megabytes)
        if not arguments.readers_only:
            time_scoring(Path(folder))


if __name__ == "__main__":
    main()
