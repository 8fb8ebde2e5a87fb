from collections import Counter
from functools import cache

import numpy as np
import pytest

from tests.core.fitting import fit_all, of_each_kind


@cache
def model_of(kind):
    return fit_all(*of_each_kind(kind, 600, seed=0))


def shares_of(explanation):
    return Counter({own["name"]: own["share"] for own in explanation["shares"]})


@pytest.mark.parametrize("seed", [0, 1], ids=["training rows", "new rows"])
@pytest.mark.parametrize("kind", ["closed form", "text", "sparse", "mixed"])
def test_the_shares_and_the_parts_each_add_up_to_the_margin(kind, seed):
    model, (X, _) = model_of(kind), of_each_kind(kind, 600, seed)
    ranking, found = model.predict(X, 2), model.explain(X)
    assert [[own["label"], own["against"]] for own in found] == ranking.labels.astype(str).tolist()
    sums = [(own["margin"], shares_of(own).total(), sum(own["parts"].values())) for own in found]
    np.testing.assert_allclose(sums, np.tile(-np.diff(ranking.logits), 3), atol=1e-3)


def test_the_telling_word_leads_and_a_long_text_is_summed_up():
    long = " ".join(f"noise{n}" for n in range(30))
    texts = ["noise3 Topic7 unheard", "", long, "分类 topic2"]
    told, empty, summed, unspaced = model_of("text").explain(texts)
    assert (told["label"], told["shares"][0]["name"]) == ("7", "Topic7")
    assert [own["name"] for own in empty["shares"]] == ["bias"]
    assert summed["shares"][-1]["kind"] == "rest"
    assert shares_of(summed).total() == pytest.approx(summed["margin"], abs=1e-4)
    assert unspaced["shares"][0]["name"] == "topic2"


def test_columns_go_by_their_names_and_a_useless_one_counts_for_little():
    totals = Counter()
    for own in model_of("mixed").explain(of_each_kind("mixed", 200, seed=1)[0]):
        totals.update(shares_of(own))
    assert min(totals["brand"], totals["vector"], totals["size"]) > abs(totals["noise"])
