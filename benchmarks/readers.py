"""Every reader on a small and a large input, beside the usual way to load the same file.

    python -m benchmarks.readers [--megabytes 60]

Times are CPU seconds, the best of three, with libraries imported and kernels compiled. The
inputs are synthetic. A second table times whole `manyclass predict` commands by the clock.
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

from manyclass_core.data.read import ReadOptions, read_rows
from manyclass_core.model.dense_encoder import DenseEncoder
from manyclass_core.model.model import Model

WIDTH = 128
PAIRS = 40
CLASSES = 1000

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
            print(label, *map("{}:{}".format, row, cells), file=file)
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
        "".join(map("__label__{} {}\n".format, labels, texts))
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
    table.to_pandas().to_json(path := folder / "text.jsonl", orient="records", lines=True)
    yield "JSON Lines text", path, plain, "pandas", read_json


def read_json(path: Path) -> pd.DataFrame:
    return pd.read_json(path, lines=True)


def split_lines(content: bytes) -> list[list[str]]:
    return [line.split(" ", 1) for line in content.decode().splitlines()]


def best_time(job: Callable[..., Any], *arguments: Any, clock: Any = time.process_time) -> float:
    times = []
    for _ in range(3):
        started = clock()
        job(*arguments)
        times.append(clock() - started)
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


def time_predict(folder: Path) -> None:
    random, width = np.random.default_rng(0), 16
    encoder = DenseEncoder(np.zeros(width), np.eye(width, dtype=np.float32))
    weights = random.standard_normal((CLASSES, width), np.float32)
    bias, counts = np.zeros(CLASSES, np.float32), np.ones(CLASSES, np.float32)
    Model(np.arange(CLASSES), encoder, weights, bias, counts).save(model := folder / "model")
    print(f"\n| `predict`, top 5 of {CLASSES:,} classes | Output | Seconds |\n| --- | --- | ---: |")
    for rows in (1, 1_000_000):
        np.save(data := folder / "asked.npy", random.standard_normal((rows, width), np.float32))
        for suffix in ("jsonl", "csv", "parquet"):
            out = folder / f"answers.{suffix}"
            command = [sys.executable, "-m", "manyclass", "predict", model, data, "--out", out]
            seconds = best_time(subprocess.check_call, command, clock=time.perf_counter)
            print(f"| {rows:,} rows | {suffix} | {seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=60, help="size of the large inputs")
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        time_readers(Path(folder), megabytes)
        time_predict(Path(folder))


if __name__ == "__main__":
    main()
