"""A tenth of the classes are held back, turned away as unknown, and then added from their rows.

    python -m benchmarks.new_classes glyphs tokens [--seeds 3]

Also the calibration and the exports of the model that is trained on all classes. The seed picks
the classes and seeds the runs, which have two shards. Every figure is on the test rows.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.metrics import roc_auc_score

from manyclass import ManyClassClassifier, Model
from manyclass_core.data.objects import as_rows
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.scoring.evaluation import Evaluation

DATA = Path.home() / ".cache/manyclass-data"
ONNX_ROWS = 1000


def nearness(model: Model, encoder: DenseEncoder, train: tuple, X: np.ndarray) -> np.ndarray:
    """Minus the squared distance to the nearest class mean, in the encoder's coordinates."""
    codes = model.classes.searchsorted(train[1])
    means = np.zeros((len(model.classes), train[0].shape[1]), np.float32)
    np.add.at(means, codes, train[0])
    means = encoder.encode(means / np.bincount(codes)[:, None]).vectors
    nearest = replace(model, encoder=encoder, weights=2 * means, bias=-np.vecdot(means, means))
    ranking = nearest.rank(X, 1)
    return ranking.logits[:, 0] - ranking.lengths**2


def rejection(model: Model, train: tuple, X: np.ndarray, known: np.ndarray) -> dict[str, float]:
    ranking = model.rejecting(0.05).predict(X)
    raw = DenseEncoder(model.encoder.centre, np.eye(X.shape[1], dtype=np.float32))
    signals = {
        "familiarity": ranking.familiarity,
        "top probability": ranking.logits[:, 0] - ranking.log_total,
        "nearest mean": nearness(model, raw, train, X),
        "nearest mean, encoded": nearness(model, model.encoder, train, X),
    }
    return {f"AUROC, {name}": roc_auc_score(known, signal) for name, signal in signals.items()} | {
        "known rows turned away at 0.05": ranking.rejected[known].mean(),
        "unknown rows caught at 0.05": ranking.rejected[~known].mean(),
    }


def exports(model: Model, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    evaluation = Evaluation(model)
    evaluation.add(as_rows(X, y))
    scores = evaluation.scores()
    with tempfile.TemporaryDirectory() as folder:
        whole, small, onnx = (Path(folder, name) for name in ("whole", "small", "model.onnx"))
        model.save(whole)
        model.save(small, int8=True)
        model.save_onnx(onnx)
        (labels,) = onnxruntime.InferenceSession(onnx).run(["labels"], {"features": X[:ONNX_ROWS]})
        return {
            "calibration error": scores["calibration_error"],
            "top-1": scores["top1"],
            "top-1, int8": np.mean(Model.load(small).top_k(X, 1)[0][:, 0] == y),
            "file size, int8 to float32": small.stat().st_size / whole.stat().st_size,
            "rows with the same top 5 in ONNX": np.mean(
                (labels == model.top_k(X[:ONNX_ROWS])[0]).all(axis=1)
            ),
        }


def measure(name: str, seed: int) -> dict[str, float]:
    with np.load(DATA / name / "train.npz") as train, np.load(DATA / name / "test.npz") as test:
        X, y, X_test, y_test = train["X"], train["y"], test["X"], test["y"]
    classes = np.unique(y)
    held_back = np.random.default_rng(seed).choice(classes, len(classes) // 10, replace=False)
    new, known = np.isin(y, held_back), ~np.isin(y_test, held_back)
    old_rows, new_rows = (X[~new], y[~new]), (X[new], y[new])

    trainer = ManyClassClassifier(n_jobs=1, shards=2, random_state=seed)
    models = {"full retrain": trainer.fit(X, y).model_}
    models["before"] = before = trainer.fit(*old_rows).model_
    models["add_classes"] = before.add_classes(*new_rows)
    models["--init"] = trainer.set_params(warm_start=True).fit(*new_rows).model_
    figures = {}
    for way, model in models.items():
        right = model.top_k(X_test, 1)[0][:, 0] == y_test
        figures[f"top-1 of old classes, {way}"] = right[known].mean()
        figures[f"top-1 of new classes, {way}"] = right[~known].mean()
    figures |= rejection(before, old_rows, X_test, known)
    return figures | exports(models["full retrain"], X_test, y_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.names:
        runs = [measure(name, seed) for seed in range(arguments.seeds)]
        print(f"\n| {name} | Mean | By seed |\n| --- | ---: | --- |")
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            each = " ".join(f"{value:.4f}" for value in values)
            print(f"| {figure} | {np.mean(values):.4f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
