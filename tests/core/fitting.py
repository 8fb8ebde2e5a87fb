"""Small data sets, and a way to train on them with no server."""

import copy
import json
from dataclasses import replace

import numpy as np
from scipy import sparse

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State, transitions
from manyclass_core.engine.records import flatten, rebuild
from manyclass_core.engine.store import ParameterStore
from manyclass_core.settings import Settings


def blobs(rows, classes, width, noise=1.0, seed=0):
    """Gaussian classes, on which class means are the best there is. The seed picks the rows."""
    centres = np.random.default_rng(99).normal(size=(classes, width))
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    return (centres[y] + noise * random.normal(size=(rows, width))).astype(np.float32), y


def streaks(rows, classes, width, seed=0):
    """Each class is drawn out along a line of its own, so that training beats class means."""
    X, y = blobs(rows, classes, width, 0.8, seed)
    lines = np.random.default_rng(98).normal(size=(classes, width))
    lengths = np.random.default_rng([seed, 1]).exponential(1.5, (rows, 1))
    return (X + lengths * lines[y]).astype(np.float32), y


def fit(X, y, shards=1, weights=None, groups=None, valid=None, init=None, **settings):
    rows = deal(as_rows(X, y, weights, groups), shards, valid and as_rows(*valid))
    return run_in_process(State(Settings(**settings), shards, init), rows)


def top1(model, X, y):
    return np.mean(model.top_k(X, 1)[0][:, 0] == y)


def log_loss(model, X, y):
    truth = (rows := as_rows(X, y)).labels.coded_as(model.classes)
    return -model.rank(rows.features, 1, truth).true_log_probabilities.mean()


def restored(run):
    """A copy of the run, with only what a checkpoint would keep of its recipe's state."""
    then = run.next
    if then is not None:
        plain, arrays = flatten(then.state)
        kind = transitions[then.transition].state_type
        then = replace(then, state=rebuild(kind, json.loads(json.dumps(plain)), arrays))
    return replace(run, next=then, progress=copy.deepcopy(run.progress), store=ParameterStore())


def tagged(make, rows, classes, seed=0):
    """Each row is one, two or three of `make`'s put together, and has all their labels."""
    X, y = make(3 * rows, classes, seed=seed)
    used = np.random.default_rng(seed).random((rows, 3)) < [1, 0.6, 0.3]
    labels = [
        sorted(set(own[kept].tolist())) for own, kept in zip(y.reshape(-1, 3), used, strict=True)
    ]
    if X.dtype == object:
        return np.where(used, X.reshape(-1, 3) + " ", "").sum(axis=1), labels
    places = np.nonzero(used)[0], np.flatnonzero(used)
    return sparse.csr_array((np.ones(used.sum()), places), (rows, 3 * rows)) @ X, labels


def fit_all(X, y, **settings):
    """The model of all of a data frame's columns, or of any other rows."""
    return fit(as_rows(X, y, columns=list(getattr(X, "columns", ()))), None, **settings).best


def of_each_kind(kind, rows, seed):
    """Twelve classes. Of a text's three words, and a table's columns, "noise" tells nothing."""
    X, y = (streaks if kind == "trained" else blobs)(rows, 12, 6, seed=seed)
    random = np.random.default_rng(seed)
    told = np.where(random.random((2, rows)) < 0.8, y, random.integers(12, size=(2, rows)))
    noise = random.integers(30, size=rows)
    texts = [*map("topic{} noise{} sort{}".format, told[0], noise, told[1], strict=True)]
    if kind == "mixed":
        import pandas as pd

        columns = {"text": texts, "brand": pd.Categorical(y // 2), "size": X[:, 0], "noise": noise}
        return pd.DataFrame(columns | {"vector": list(X[:, 1:])}), y
    if kind == "sparse":
        from scipy import sparse

        return sparse.csr_array(np.hstack([np.eye(12)[told[0]], np.eye(30)[noise]])), y
    return texts if kind == "text" else X, y
