"""Pretrained encoders, descriptions and images, against sentence-transformers and scikit-learn.

python -m benchmarks.encoders score TRAIN TEST [--seeds N] [--unknown DATA] [FLAG ...]
python -m benchmarks.encoders peer TRAIN TEST ENCODER [--alpha A ...]
python -m benchmarks.encoders fashion FOLDER
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def score(train: str, test: str, seeds: int, unknown: str | None, flags: list[str]) -> None:
    """Whole commands. Other flags go to `train`."""

    def run(*words: object) -> str:
        command = [sys.executable, "-m", "manyclass", *map(str, words)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        for seed in range(seeds):
            started = time.perf_counter()
            run("train", train, "--out", model, "--seed", seed, *flags)
            seconds = time.perf_counter() - started
            top1 = json.loads(run("evaluate", model, test, "--json"))["top1"]
            print(f"seed {seed}: top-1 {top1:.2%}, trained in {seconds:.1f} s", flush=True)
            for rate in (0.02, 0.05, 0.1) if unknown else ():
                found = run("evaluate", model, test, unknown, "--reject", rate, "--json")
                print(" ", json.loads(found)["rejection"])


def peer(train: str, test: str, name: str, alphas: list[float]) -> None:
    """The encoder under logistic regression, for some strengths of its penalty."""
    started = time.perf_counter()
    from sklearn.linear_model import LogisticRegression

    from manyclass_core.data.options import ReadOptions
    from manyclass_core.data.read import read_rows
    from manyclass_core.model.pretrained.encoder import Pretrained

    if Path(train).is_dir():
        rows = [read_rows(path, ReadOptions(kind="image")) for path in (train, test)]
        X, test_X = (Pretrained.named(name).vectors(own.features.images) for own in rows)
    else:
        from sentence_transformers import SentenceTransformer

        rows, encoder = [read_rows(path) for path in (train, test)], SentenceTransformer(name)
        X, test_X = (encoder.encode(own.features.tolist()) for own in rows)
    print(f"encoded in {time.perf_counter() - started:.1f} s", flush=True)
    y, test_y = (own.labels.names[own.labels.codes.values] for own in rows)
    for alpha in alphas:
        started = time.perf_counter()
        fitted = LogisticRegression(alpha=alpha, max_iter=1000).fit(X, y)
        seconds = time.perf_counter() - started
        top1 = fitted.score(test_X, test_y)
        print(f"alpha {alpha}: top-1 {top1:.2%} in {seconds:.1f} s", flush=True)


def fashion(folder: Path) -> None:
    """The first 100 images of each class, of both splits."""
    from PIL import Image

    for split, prefix in (("train", "train"), ("test", "t10k")):
        images, labels = (
            np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8)
            for name in (f"{prefix}-images-idx3-ubyte.gz", f"{prefix}-labels-idx1-ubyte.gz")
        )
        images = images[16:].reshape(-1, 28, 28)
        for label in range(10):
            (own := folder / split / str(label)).mkdir(parents=True, exist_ok=True)
            for row in np.flatnonzero(labels[8:] == label)[:100]:
                Image.fromarray(images[row]).save(own / f"{row}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=["score", "peer", "fashion"])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--unknown", help="rows of no class, to be rejected")
    parser.add_argument("--alpha", type=float, nargs="+", default=[1])
    arguments, others = parser.parse_known_args()
    if arguments.job == "score":
        score(*arguments.names, arguments.seeds, arguments.unknown, others)
    elif arguments.job == "peer":
        peer(*arguments.names, arguments.alpha)
    else:
        fashion(Path(*arguments.names))
