"""The scikit-learn estimator."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Literal, Self, cast

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import csr_array, issparse
from scipy.special import log_expit, log_softmax, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from manyclass.additions import Additions
from manyclass.estimator_inputs import holds_cells, targets
from manyclass.multilabel import Indicators
from manyclass_core.data.labels import UNKNOWN, positions
from manyclass_core.data.objects import as_labels, as_rows, as_sequence
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features, Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.limits import check_shards
from manyclass_core.model.model import Model
from manyclass_core.model.ranking import Ranking
from manyclass_core.numerics.arrays import Array
from manyclass_core.process import threads_each
from manyclass_core.settings import Settings

# Below about this many multiply-adds a pass, starting a cluster costs more time than it saves.
SMALL_FIT = 2e10
# `predict_proba` and `decision_function` return rows × classes, as scikit-learn demands.
MAX_SCORES = 1 << 30


class ManyClassClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A softmax classifier for up to millions of classes, on dense rows, sparse rows or text.

    Parameters
    ----------
    method : "auto" or "paper"
        The tuned recipe, or the published one.
    encoder : str or None
        A pretrained text or image encoder: a folder, or a name on the Hugging Face hub.
    classes : mapping, data frame, path or None
        Names or descriptions of classes, by label. Those classes need no rows.
    time_limit : float or None
        Finish in about this many seconds.
    class_weight : "balanced", dict or None
        Weigh all classes equally, or each as the dict says.
    precision : float or None
        Have `model_.predict` mark rows as `accepted`, so that this share of those are right.
    warm_start : bool
        Let `fit` continue the fitted model. Classes match by label, and old ones are kept.
    n_jobs : int or None
        Worker processes for a large fit; a small one stays in this process, as does any with 1.
        None is one for each core that this process may use, up to eight.
    shards : int or None
        Parts of the data. Fix it to get the same model from any number of workers.
    server : str or None
        Train on the cluster at HOST:PORT, with the token in MANYCLASS_TOKEN.
    random_state : int, RandomState or None
        The seed of all random choices.

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    model_ : Model
        For saving, exporting, rejection and adding classes.
    """

    _indicators: Indicators | None  # the form of `y`, if it had several labels a row

    def __init__(
        self,
        *,
        method: Literal["auto", "paper"] = "auto",
        encoder: str | None = None,
        classes: Any = None,
        time_limit: float | None = None,
        class_weight: Any = None,
        precision: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        shards: int | None = None,
        server: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.classes = classes
        self.time_limit = time_limit
        self.class_weight = class_weight
        self.precision = precision
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.shards = shards
        self.server = server
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows of equal `groups` stay on one side of the validation split."""
        init = self.model_ if self.warm_start and hasattr(self, "model_") else None
        additions = Additions.of(self.encoder, self.classes, init)
        options = additions.reading(init.read_options() if init else ReadOptions())
        X, matrix = self._validated(X, options, reset=init is None), Indicators.of(y)
        if matrix and (self._indicators if init else (matrix[1].codes.lengths != 1).any()):
            rows = self._rows(X, options, matrix[1], sample_weight, groups)
            return self._fit_tags(additions.to(rows), matrix[0], init)
        if init and self._indicators:
            raise InputError("y: the model was fitted on a 0/1 matrix, and must be given another")
        y, self._indicators = targets(y), None
        # Each label thrice, or scikit-learn would warn that there are many classes for the rows.
        known = np.unique(y)
        check_classification_targets(
            np.repeat(known.astype(str) if y.dtype == object else known, 3)
        )
        if additions.descriptions and (described := additions.descriptions.labels):
            names = described.names if y.dtype.kind in "iuf" else described.names.astype(str)
            known = unique_labels(known, names)
        if init is not None:
            known = unique_labels(known, self.classes_)
        elif len(known) == 1:
            raise InputError("there is only one class; two classes are needed")
        rows = self._rows(X, options, as_labels(y), sample_weight, groups)
        if isinstance(self.class_weight, dict):
            weights = compute_sample_weight(self.class_weight, y).astype(np.float32)
            rows = replace(
                rows, weights=weights if rows.weights is None else weights * rows.weights
            )
        if rows.weights is not None and not rows.weights.any():
            raise InputError("every row's weight is zero")

        model = self._train(additions.to(rows), init)
        labels = as_labels(known)
        places = positions(labels.names, model.classes)[labels.codes.values]
        # A class whose rows all weigh nothing is not in the model.
        self.classes_: Array = known[places != UNKNOWN]
        self.model_: Model = model
        self._places = places[places != UNKNOWN]
        return self

    def _fit_tags(self, rows: Rows, form: Indicators, init: Model | None) -> Self:
        if isinstance(self.class_weight, dict):
            raise InputError('with several labels a row, class_weight is "balanced" or None')
        if init and form.columns < len(self.classes_):
            raise InputError(f"y: expected {len(self.classes_)} columns, not {form.columns}")
        assert rows.labels is not None
        if (positions(rows.labels.names, np.arange(form.columns)) == UNKNOWN).any():
            raise InputError("classes: with a 0/1 matrix as y, a label is the number of a column")
        self.model_ = self._train(rows, init)
        self.classes_, self._indicators = np.arange(form.columns), form
        return self

    def predict(self, X: Any) -> Any:
        """Each row's best label; or its tags as a 0/1 matrix, if it was fitted on several a row."""
        ranking = self._ranking(X, 1)
        if self._indicators is None:
            return self._labels(ranking)[:, 0]
        tags = ranking.tag_positions or Ragged.singles(ranking.positions[:, 0])
        return self._indicators.matrix(self.model_, tags)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, with labels taken as `fit` takes them."""
        predicted = self.predict(X)
        y = y if self._indicators else targets(y)
        if not self._indicators and object in (y.dtype, predicted.dtype):
            predicted, y = predicted.astype(str), y.astype(str)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def top_k(self, X: Any, k: int = 5, exact: bool = False) -> tuple[Array, Array]:
        """Each row's k likeliest labels and their probabilities, without rows × classes."""
        ranking = self._ranking(X, k, exact)
        return self._labels(ranking), ranking.probabilities

    def predict_proba(self, X: Any) -> Array:
        """With several labels a row, the chance that each tag applies."""
        probabilities: Array = np.exp(self.predict_log_proba(X))
        return probabilities

    def predict_log_proba(self, X: Any) -> Array:
        logits = self._logits(X)
        logs: Array = log_expit(logits) if self._indicators else log_softmax(logits, axis=1)
        return logs

    def decision_function(self, X: Any) -> Array:
        """The logits; with two classes, the log-odds of the second.

        With several labels a row, each tag's log-odds less those from which it is given.
        """
        logits = self._logits(X)
        if self._indicators:
            return logits - float(logit(tagger.threshold) if (tagger := self.model_.tagger) else 0)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags

    def _rows(self, X: Any, options: ReadOptions, *others: Any) -> Rows:
        """X is already validated. Unlike in a file, every column of a data frame is a feature."""
        columns = tuple(getattr(self, "feature_names_in_", ()))
        rows = as_rows(X, *others, options=replace(options, columns=columns or options.columns))
        return replace(rows, columns=rows.columns or columns)

    def _validated(self, X: Any, options: ReadOptions, reset: bool) -> Any:
        # scikit-learn's checks would refuse text, and a column of vectors.
        X = as_sequence(X)
        if options.kind in ("image", "mixed") or holds_cells(X):
            if reset and hasattr(self, "n_features_in_"):
                del self.n_features_in_
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, accept_sparse="csr")
        if reset or issparse(X) == (self.model_.kind == "sparse"):
            return X
        return X.toarray() if issparse(X) else csr_array(X)

    def _features(self, X: Any) -> Features:
        check_is_fitted(self)
        options = self.model_.read_options()
        return self._rows(self._validated(X, options, reset=False), options).features

    def _ranking(self, X: Any, k: int, exact: bool = False) -> Ranking:
        features = self._features(X)
        return self.model_.rank(features, k, exact=exact)

    def _labels(self, ranking: Ranking) -> Array:
        labels: Array = ranking.labels
        if self._indicators is None:
            labels = self.classes_[np.argsort(self._places)[ranking.positions]]
        return labels

    def _logits(self, X: Any) -> Array:
        features = self._features(X)
        if len(features) * len(self.classes_) > MAX_SCORES:
            raise InputError(
                f"{len(features):,} rows × {len(self.classes_):,} classes is too many scores to "
                "hold: use top_k, or fewer rows at a time"
            )
        logits = self.model_.logits(features)
        if self._indicators:
            return self._indicators.log_odds(self.model_, logits)
        ordered: Array = logits.take(self._places, axis=1)
        return ordered

    def _settings(self) -> Settings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        balanced = self.class_weight if isinstance(self.class_weight, str) else None
        chosen = self.time_limit, cast(Any, balanced), self.precision
        return Settings(self.method, int(seed), *chosen)

    def _train(self, rows: Rows, init: Model | None) -> Model:
        settings = self._settings()
        if self.shards is not None:
            check_shards(self.shards)
        workers = min(8, threads_each()) if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        if self.server is None and (workers == 1 or _is_small(rows)):
            shards = self.shards or 1
            model = run_in_process(State(settings, shards, init), deal(rows, shards)).best
            assert model is not None
            return model

        from manyclass.client import Client
        from manyclass.local_cluster import LocalCluster

        with ExitStack() as exits:
            server = self.server or exits.enter_context(LocalCluster(workers))
            client = exits.enter_context(Client(server))
            run = client.train(rows, shards=self.shards, init=init, **asdict(settings))
            try:
                return run.result()
            except KeyboardInterrupt:
                run.cancel()
                raise


def _is_small(rows: Rows) -> bool:
    assert rows.labels is not None
    width = rows.features.shape[1] if isinstance(rows.features, np.ndarray) else 256
    # Beyond a thousand or so, classes are sampled; the survey squares the width.
    return len(rows) * width * (min(len(rows.labels.names), 1000) + width) < SMALL_FIT
