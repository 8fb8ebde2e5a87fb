"""What a user of PyTorch, scikit-learn or NumPy would write, for a folder's train.npz and test.npz.

    python -m benchmarks.dense_peers torch DIR --sample 0.1 --epochs 2 --lr 3e-3
    python -m benchmarks.dense_peers lda DIR

Prints one JSON line. Seconds run from the start of `main` to the trained model, with imports and
loading, and without saving or scoring.
"""

import argparse
import json
import math
import time
from pathlib import Path

from benchmarks.timing import prediction_times

BATCH = 1024


def train_torch(X, codes, options):
    """Standardised rows, a log-prior bias, Adam and cosine decay. Classes sampled as in Partial FC.

    Given `--steps`, it takes only those, and returns the seconds that all would have taken.
    """
    import torch
    from torch.nn import functional

    torch.manual_seed(options.seed)
    torch.set_flush_denormal(True)
    x, y = torch.from_numpy(X), torch.from_numpy(codes)
    mean, spread = x.mean(0), x.std(0).clamp(min=1e-12)
    x.sub_(mean).div_(spread)
    bias = (y.bincount() / len(y)).log()
    weight = torch.zeros(len(bias), x.shape[1], requires_grad=True)
    sample, lr = options.sample, options.lr
    if sample < 1:
        optimiser = torch.optim.SparseAdam([weight], lr=lr)
    else:
        optimiser = torch.optim.Adam([weight], lr=lr, fused=True)
    batches = [rows for _ in range(options.epochs) for rows in torch.randperm(len(y)).split(BATCH)]
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))

    def loss(rows):
        if sample == 1:
            return functional.cross_entropy(functional.linear(x[rows], weight, bias), y[rows])
        drawn = torch.randperm(len(bias))[: int(sample * len(bias))]
        ids, places = torch.cat([y[rows], drawn]).unique(return_inverse=True)
        chosen, targets = functional.embedding(ids, weight, sparse=True), places[: len(rows)]
        # Dividing by each class's chance of being drawn keeps probabilities right.
        log_chance = (1 - (1 - sample) * (1 - bias[ids].exp()) ** BATCH).log()
        logits = functional.linear(x[rows], chosen, bias[ids] - log_chance)
        logits[torch.arange(len(rows)), targets] += log_chance[targets]
        return functional.cross_entropy(logits, targets)

    ends = []
    for rows in batches[: options.steps]:
        optimiser.zero_grad()
        loss(rows).backward()
        optimiser.step()
        decay.step()
        ends.append(time.perf_counter())
    if options.steps:  # The first step also allocates the optimiser's state.
        return (ends[-1] - ends[0]) / (len(ends) - 1) * len(batches)
    raw = weight.detach() / spread
    return raw.numpy(), (bias - raw @ mean).numpy()


def train_lda(X, codes, options):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    model = LinearDiscriminantAnalysis().fit(X, codes)
    return model.coef_, model.intercept_


def train_logistic(X, codes, options):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(X)
    model = LogisticRegression(alpha=1 / options.c).fit(scaler.transform(X), codes)
    raw = model.coef_ / scaler.scale_
    return raw, model.intercept_ - raw @ scaler.mean_


def train_means(X, codes, options):
    """The nearest class mean, after whitening by the within-class covariance."""
    import numpy as np
    from scipy.sparse import csr_array

    counts = np.bincount(codes).astype(np.float32)
    membership = csr_array((np.ones(len(X), np.float32), (codes, np.arange(len(X)))))
    sums = membership @ X
    means = sums / counts[:, None]
    within = (X.T @ X - sums.T @ means) / (len(X) - len(counts))
    weights = means @ np.linalg.inv(within + 1e-6 * np.eye(len(within))).astype(np.float32)
    return weights, -np.einsum("ij,ij->i", weights, means) / 2


PEERS = {"torch": train_torch, "lda": train_lda, "logistic": train_logistic, "means": train_means}


def best_classes(weights, bias, X):
    """With no probabilities, which would only slow the peer down."""
    step = 2**26 // len(bias) + 1
    return [(X[at : at + step] @ weights.T + bias).argmax(axis=1) for at in range(0, len(X), step)]


def score(weights, bias, X, codes) -> dict[str, float]:
    import numpy as np
    from scipy.special import logsumexp

    hits = loss = 0.0
    for rows in np.array_split(np.arange(len(X)), math.ceil(len(X) * len(bias) / 2**26)):
        logits = X[rows] @ weights.T + bias
        hits += np.sum(logits.argmax(axis=1) == codes[rows])
        loss += np.sum(logsumexp(logits, axis=1) - logits[np.arange(len(rows)), codes[rows]])
    return {"top1": float(hits / len(X)), "log_loss": float(loss / len(X))}


def main() -> None:
    started = time.perf_counter()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--test-rows", type=int, help="score only the first so many")
    parser.add_argument("--sample", type=float, default=1.0, help="PyTorch's share of classes")
    parser.add_argument("--epochs", type=int, default=3, help="PyTorch's")
    parser.add_argument("--lr", type=float, default=1e-3, help="PyTorch's")
    parser.add_argument("--c", type=float, default=1.0, help="LogisticRegression's C")
    parser.add_argument("--steps", type=int, help="extrapolate PyTorch's time from so many")
    options = parser.parse_args()

    import numpy as np

    train = np.load(options.folder / "train.npz")
    classes, codes = np.unique(train["y"], return_inverse=True)
    result = PEERS[options.peer](train["X"], codes, options)
    seconds = time.perf_counter() - started
    if options.steps:
        print(json.dumps({"seconds": result}))
        return
    test = np.load(options.folder / "test.npz")
    X, y = (test[name][: options.test_rows] for name in "Xy")
    times = prediction_times(lambda rows: best_classes(*result, rows), X)
    print(json.dumps(score(*result, X, classes.searchsorted(y)) | times | {"seconds": seconds}))


if __name__ == "__main__":
    main()
