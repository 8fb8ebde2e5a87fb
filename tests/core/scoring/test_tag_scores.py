"""Against scikit-learn, and against the propensity model written out row by row."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score, ndcg_score

from manyclass_core.data.objects import as_rows
from manyclass_core.model.tags import Tagger
from manyclass_core.scoring.evaluation import Evaluation
from tests.core.known_answers import model_of

CLASSES, UNSEEN = 12, 2


@pytest.mark.parametrize("gives_tags", [True, False])
def test_the_scores_of_tags_are_the_usual_ones(gives_tags):
    random = np.random.default_rng(0)
    logits = random.normal(size=(300, CLASSES + UNSEEN)).astype(np.float32)
    truth = logits + random.normal(size=logits.shape) > 1.2
    logits, truth = logits[truth.any(axis=1)], truth[truth.any(axis=1)]
    logits[:, CLASSES:] = -99
    weights, counts = random.uniform(0.5, 2, len(truth)), random.integers(1, 300, CLASSES)
    # It gives the classes whose logit is above 1.
    tagger = Tagger(np.empty((2, 0)), np.array([-1, 0, 1]), 0.5, CLASSES, 2) if gives_tags else None
    model = replace(model_of(range(CLASSES)), counts=counts.astype("f4"), tagger=tagger)
    evaluation, rows = Evaluation(model), as_rows(logits[:, :CLASSES], truth, weights)
    for block in (slice(100), slice(100, None)):
        evaluation.add(rows[block])
    scores = evaluation.scores()

    given = logits > 1 if gives_tags else logits == logits.max(axis=1, keepdims=True)
    for average in ("micro", "macro"):
        expected = f1_score(truth, given, average=average, sample_weight=weights)
        assert scores[f"{average}_f1"] == pytest.approx(expected)
    factor = (np.log(counts.sum() / (2 if gives_tags else 1)) - 1) * 2.5**0.55
    propensities = 1 / (1 + factor * np.exp(-0.55 * np.log(np.pad(counts, (0, UNSEEN)) + 1.5)))
    for k in (1, 3, 5):
        expected = ndcg_score(truth, logits, k=k, sample_weight=weights)
        assert scores["ndcg_at"][str(k)] == pytest.approx(expected)
        gains = truth / propensities
        reached = [
            gain[np.argsort(-own)[:k]].sum() for gain, own in zip(gains, logits, strict=True)
        ]
        best = [sum(sorted(gain)[-k:]) for gain in gains]
        assert scores["psp_at"][str(k)] == pytest.approx(weights @ reached / (weights @ best))
