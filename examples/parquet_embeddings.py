"""Embeddings in Parquet: train, evaluate and predict with no conversion step.

    python examples/parquet_embeddings.py [FOLDER]

The data is synthetic, and stands for photos of products passed through an image model. A listing
has several near-identical photos, so `--group listing` keeps them from flattering validation.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

PRODUCTS, WIDTH, PHOTOS = 2000, 64, 2


def write_photos(path: Path, looks: np.ndarray, listings_each: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    products = np.repeat(np.arange(PRODUCTS), listings_each)
    scenes = looks[products] + random.normal(size=(len(products), WIDTH))
    listings = np.repeat(np.arange(len(products)), PHOTOS)
    photos = scenes[listings] + 0.2 * random.normal(size=(len(listings), WIDTH))
    columns = {
        "photo": [f"{path.stem}-{number}.jpg" for number in range(len(photos))],
        "listing": listings,
        "embedding": pa.FixedSizeListArray.from_arrays(photos.astype(np.float32).ravel(), WIDTH),
        "sku": [f"SKU-{product:05}" for product in products[listings]],
    }
    pq.write_table(pa.table(columns), path)


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "parquet-example")
    folder.mkdir(parents=True, exist_ok=True)
    looks = np.random.default_rng(0).normal(size=(PRODUCTS, WIDTH))
    write_photos(folder / "train.parquet", looks, listings_each=4, seed=1)
    write_photos(folder / "test.parquet", looks, listings_each=1, seed=2)

    for command in (
        "train train.parquet --label sku --group listing --out model.safetensors",
        "evaluate model.safetensors test.parquet --label sku",
        "predict model.safetensors test.parquet --id photo --top 3 --out predictions.parquet",
    ):
        print(f"\n$ manyclass {command}", flush=True)
        manyclass = [sys.executable, "-m", "manyclass"]
        subprocess.run([*manyclass, *shlex.split(command)], cwd=folder, check=True)
    print(*pq.read_table(folder / "predictions.parquet")[:3].to_pylist(), sep="\n")


if __name__ == "__main__":
    main()
