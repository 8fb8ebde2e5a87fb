import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from manyclass_core.data.objects import as_rows
from manyclass_core.data.read import read_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.work import Shard
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings
from tests.core.fitting import blobs, fit, restored, top1
from tests.core.recipes.sparse.corpus import baskets, names, topics

TRAIN, TEST = topics(3000, 60), topics(3000, 60, seed=1)


@pytest.fixture(scope="module")
def plain():
    return fit(*TRAIN)


def losses(state):
    return {milestone.name: milestone.score.log_loss for milestone in state.progress.milestones}


def overconfidence(model, X, y):
    labels, probabilities = model.top_k(X, 1)
    return probabilities.mean() - np.mean(labels[:, 0] == y)


def libsvm(tmp_path, lines):
    (tmp_path / "rows.svm").write_text(lines.replace(" / ", "\n") + "\n")
    return read_rows([tmp_path / "rows.svm"])


def test_stages_improve_on_the_closed_form_and_the_model_is_calibrated(plain):
    assert losses(plain)["projected stages"] < 0.8 * losses(plain)["closed form"]
    assert top1(plain.best, *TEST) > 0.75
    assert abs(overconfidence(plain.best, *TEST)) < 0.04


def test_two_classes_stay_calibrated_through_the_pass_that_follows_calibration():
    def noisy(seed):
        X, y = topics(3000, 2, seed)
        return X, y ^ (np.random.default_rng(seed).random(len(y)) < 0.2)

    assert abs(overconfidence(fit(*noisy(0)).best, *noisy(1))) < 0.05


def test_the_sparse_term_improves_on_the_stages(plain):
    assert losses(plain)["recovery"] < losses(plain)["projected stages"]
    assert plain.progress.kept == "recovery" and len(plain.best.encoder.term.trained)


def test_eight_shards_do_about_as_well_as_one(plain):
    assert top1(fit(*TRAIN, shards=8).best, *TEST) > top1(plain.best, *TEST) - 0.015


def test_small_sites_with_classes_of_their_own_are_served_as_on_one_shard(plain):
    rows, sites = as_rows(*TRAIN), np.digitize(TRAIN[1], [51, 57, 59])
    shards = [Shard(site, rows[np.flatnonzero(sites == site)]) for site in range(4)]
    model = run_in_process(State(Settings(), 4), shards).best
    X, y = TEST
    for chosen in (y < 51, y >= 51):
        assert top1(model, X[chosen], y[chosen]) > top1(plain.best, X[chosen], y[chosen]) - 0.04


def test_rows_present_three_times_give_the_plain_accuracy_and_calibration(plain):
    model = fit(*(np.tile(array, 3) for array in TRAIN)).best
    assert top1(model, *TEST) > top1(plain.best, *TEST) - 0.02
    assert abs(overconfidence(model, *TEST)) < 0.05


@pytest.mark.parametrize("each", [1, 3])
def test_misspelt_names_are_found_among_more_classes_than_a_step_scores(each):
    assert top1(fit(*names(1000, each)).best, *names(1000, 1, seed=1)) > 0.95


def test_a_name_is_found_from_another_script():
    model = fit(["Moskva", "Samara", "Athina", "Beijing"], ["ru1", "ru2", "gr", "cn"]).best
    assert top1(model, ["Москва", "САМАРА", "Αθήνα", "北京"], ["ru1", "ru2", "gr", "cn"]) == 1


def test_the_end_of_a_long_document_counts():
    opening = " ".join(names(100, 1)[0]) + " "
    (X, y), (queries, truth) = topics(200, 3), topics(200, 3, seed=1)
    assert top1(fit(opening + X, y).best, opening + queries, truth) > 0.85


def test_a_tiny_file_gives_a_tiny_model_even_on_more_shards_than_rows():
    model = fit(["red apple", "blue whale"], ["fruit", "animal"], shards=4).best
    assert top1(model, ["apples", "a whale"], ["fruit", "animal"]) == 1
    assert sum(array.nbytes for array in model.to_arrays().values()) < 20_000


def test_empty_texts_get_the_commonest_class():
    model = fit([""] * 100, ["a"] * 20 + ["b"] * 80).best
    assert top1(model, ["", "never seen"], ["b", "b"]) == 1


@pytest.mark.parametrize(
    ("train", "query", "label"),
    [
        ("0 0:1 / 1 1:1 / 2 2:1", "1 1:1", "1"),
        ("0 1:1 / 1 9:1", "0 1:1", "0"),
        ("0 1:1 / 1 9:1", "0 1:1 12:1", "0"),
        ("0 5:1e-30 / 1 9007199254740992:1e30 / 2 9007199254740993:1", "2 9007199254740993:1", "2"),
        ("0 1:-1 / 1 1:1", "0 1:-2", "0"),
    ],
)
def test_sparse_indices_are_used_as_written(tmp_path, train, query, label):
    model = run_in_process(State(Settings(), 2), deal(libsvm(tmp_path, train), 2)).best
    best = model.rank(libsvm(tmp_path, query).features, 1).positions[0, 0]
    assert str(model.classes[best]) == label


def test_huge_indices_and_the_scale_of_values_change_nothing():
    (X, y), (queries, truth) = baskets(600, 20), baskets(300, 20, seed=1)
    model = fit(X, y).best
    assert top1(model, queries, truth) > 0.97
    far, far_queries = (baskets(rows, 20, seed, 1 << 40)[0] for rows, seed in ((600, 0), (300, 1)))
    assert top1(fit(far * 1e6, y).best, far_queries * 1e6, truth) > 0.97


def test_an_offset_in_a_feature_that_every_row_has_does_no_harm():
    (X, y), (queries, truth) = blobs(1000, 5, 8, 0.5), blobs(500, 5, 8, 0.5, seed=1)
    model = fit(sparse.csr_array(X + 1e4), y).best
    assert top1(model, sparse.csr_array(queries + 1e4), truth) > 0.95


def test_rows_that_are_dense_but_for_their_format_do_as_well_as_dense_ones(tmp_path):
    def rows(seed):
        X, y = blobs(1200, 12, 30, 2, seed)
        X = X @ (np.random.default_rng(0).normal(size=(30, 30)) / np.arange(1, 31)[:, None])
        return X, sparse.csr_array(sparse.kron(sparse.csr_array(X), [[0, 0, 1]])), y

    (dense, X, y), (dense_queries, queries, truth) = rows(0), rows(1)
    fit(X[y > 1], y[y > 1], shards=2).best.save(tmp_path / "model")
    model = Model.load(tmp_path / "model").add_classes(X[y == 1], y[y == 1])
    model = fit(X[y == 0], y[y == 0], init=model).best
    wider = sparse.hstack([queries, np.ones((1200, 1))], "csr")
    assert model.kind == "sparse"
    same = fit(dense[y > 1], y[y > 1], shards=2).best.add_classes(dense[y == 1], y[y == 1])
    same = fit(dense[y == 0], y[y == 0], init=same).best
    assert top1(model, wider, truth) > top1(same, dense_queries, truth) - 0.005
    whole = top1(fit(dense, y).best, dense_queries, truth)
    assert top1(fit(X, y).best, wider, truth) > whole - 0.02


def test_short_sparse_rows_are_told_apart_by_pairs_of_features():
    codes = np.random.default_rng(0).integers(10, size=(3000, 2))
    X, y = sparse.csr_array(np.eye(10)[codes].reshape(-1, 20)), codes.sum(axis=1) % 4
    assert top1(fit(X[:1500], y[:1500]).best, X[1500:], y[1500:]) > 0.98


def test_long_documents_with_few_to_a_class_do_as_well_as_under_logistic_regression():
    random, y = np.random.default_rng(0), np.arange(1160) % 40
    words = random.lognormal(0, 0.8, (40, 3000)) / np.arange(1, 3001)
    topics = random.dirichlet(np.full(20, 0.1), len(y)) @ random.dirichlet(np.full(3000, 0.02), 20)
    chances = 0.6 * words[y] / words.sum(axis=1)[y, None] + 0.4 * topics
    X = sparse.csr_array(random.multinomial(300, chances).astype(np.float32))
    peer = make_pipeline(TfidfTransformer(sublinear_tf=True), LogisticRegression(alpha=0.1))
    best = peer.fit(X[:160], y[:160]).score(X[160:], y[160:])
    assert top1(fit(X[:160], y[:160]).best, X[160:], y[160:]) > best - 0.03


def test_bursty_documents_are_also_judged_by_the_words_that_a_class_lacks():
    random, y = np.random.default_rng(0), np.arange(1240) % 60
    words = random.lognormal(0, 0.7, (60, 4000)) / np.arange(1, 4001)
    chances = words[y] * random.lognormal(0, 1.2, (len(y), 4000))
    lengths = (400 * random.lognormal(0, 0.5, len(y))).astype(int)
    counts = random.multinomial(lengths, chances / chances.sum(axis=1)[:, None])
    X = sparse.csr_array(counts.astype(np.float32))
    each = OneVsRestClassifier(LogisticRegression(alpha=0.1))
    peer = make_pipeline(TfidfTransformer(sublinear_tf=True), each)
    best = peer.fit(X[:240], y[:240]).score(X[240:], y[240:])
    assert top1(fit(X[:240], y[:240]).best, X[240:], y[240:]) > best - 0.03


def test_a_word_that_meets_too_many_classes_still_speaks_for_its_main_ones():
    X, y = names(1100, 1)
    X, y = np.r_[X, X[:300] + "s"] + " common", np.r_[y, np.full(300, 1100)]
    encoder = fit(X, y).best.encoder
    columns = encoder.vocabulary.columns[encoder.vocabulary.rows == len(X)]
    entries = encoder.term.sums[columns]
    assert len(columns) > 10 and entries[:, [1100]].nnz == len(columns)
    assert entries.nnz < 100 * len(columns) and not encoder.term.covered[columns].any()


@pytest.mark.parametrize(("agreeing", "recalls"), [(0, False), (200, True)])
def test_seen_texts_are_recalled_unless_they_mostly_recur_with_another_label(agreeing, recalls):
    X, y = topics(8000, 5)
    X = X + np.arange(8000).astype(str)
    X, y = np.r_[X, X[: 120 + agreeing]], np.r_[y, (y[:120] + 1) % 5, y[120 : 120 + agreeing]]
    assert (fit(X, y).best.encoder.memory is not None) == recalls


def test_a_row_with_several_labels_teaches_each():
    (first, a), (second, b) = names(30, 20), names(30, 20, seed=1)
    order = np.random.default_rng(0).permutation(600)
    texts = first + " " + second[order]
    model = fit(
        texts, [sorted({*pair}) for pair in zip(a.tolist(), b[order].tolist(), strict=True)]
    ).best
    queries, _ = names(30, 1, seed=2)
    assert sorted(model.top_k([f"{queries[3]} {queries[7]}"], 2)[0][0]) == [3, 7]


def test_weights_and_balancing_settle_a_disputed_text():
    texts = [f"bank {word}" for word in names(400, 1)[0]]
    y = np.array(["river"] * 300 + ["money"] * 100)

    def chance_of_money(**options):
        labels, probabilities = fit(texts, y, **options).best.top_k(["bank"], 2)
        return probabilities[labels == "money"][0]

    assert chance_of_money() < 0.4 < chance_of_money(class_weight="balanced") < 0.6
    assert chance_of_money(weights=np.where(y == "money", 10, 1)) > 0.6


def test_a_balanced_model_rejects_what_was_asked():
    def skewed(rows, seed):
        X, y = topics(rows, 20, seed)
        kept = np.random.default_rng(seed).random(rows) < 1 / (1 + y)
        return X[kept], y[kept]

    model = fit(*skewed(10_000, 0), class_weight="balanced").best.rejecting(0.05)
    assert 0.02 < model.predict(skewed(10_000, 1)[0]).rejected.mean() < 0.1


def test_the_users_own_validation_rows_are_scored_and_never_learnt():
    X, y = topics(600, 10)
    state = fit(X, y, valid=(X[:50] + " zzz", y[:50]))
    assert state.progress.milestones[-1].score.rows == 50
    assert state.best.counts.sum() == 600


def test_a_time_limit_ends_with_the_best_model_so_far():
    state = fit(*TRAIN, time_limit=1e-6)
    assert list(losses(state)) == ["closed form"]
    assert top1(state.best, *TEST) > 0.4


def test_a_run_resumed_from_any_checkpoint_gives_the_same_model():
    rows, checkpoints = as_rows(*topics(400, 50)), []

    def keep(state):
        checkpoints.append(restored(state))

    whole = run_in_process(State(Settings(), 2), deal(rows, 2), keep).best.to_arrays()
    for checkpoint in checkpoints[:3] + checkpoints[-3:]:
        resumed = run_in_process(checkpoint, deal(rows, 2)).best.to_arrays()
        assert all(np.array_equal(resumed[name], whole[name]) for name in whole)


def test_many_weak_clues_add_up_as_they_do_for_naive_bayes():
    def moods(seed):
        random = np.random.default_rng(seed)
        y, leanings = random.integers(2, size=3000), np.random.default_rng(9).normal(0, 0.5, 3000)
        counts = random.multinomial(12, softmax(np.outer([1, -1], leanings), axis=1)[y])
        return sparse.csr_array(counts.astype(np.float32)), y

    best = MultinomialNB().fit(*moods(0)).score(*moods(1))
    assert top1(fit(*moods(0)).best, *moods(1)) > best - 0.01
