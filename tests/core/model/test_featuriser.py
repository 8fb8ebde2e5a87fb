from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyclass_core.data.ragged import Strings
from manyclass_core.model.encoders.featuriser import Featuriser
from manyclass_core.model.encoders.tally import CONSTANT, tallies

WORDS, PAIRS, GRAMS = {0}, {1}, {2, 3}


def counts(texts, featuriser=None):
    """Each text's keys and how often they occur."""
    found = []
    for tally in tallies(Strings.of(texts), featuriser or Featuriser(), False):
        matrix = tally.values.tocsr().astype(int)
        for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
            keys = tally.keys[matrix.indices[start:stop]].tolist()
            found.append(Counter(dict(zip(keys, matrix.data[start:stop].tolist(), strict=True))))
    return found


def family(text, families, featuriser=None):
    return Counter({k: n for k, n in counts([text], featuriser)[0].items() if k >> 46 in families})


def grams(text, featuriser=None):
    keys = family(text, GRAMS, featuriser).elements()
    return sorted((key % 2**32).to_bytes(4).lstrip(b"\0").decode() for key in keys)


def test_character_grams_stay_within_a_word_and_its_spaces():
    assert grams("ab, c") == [" a", " ab", " ab ", " c", " c ", "ab", "ab ", "b ", "c "]


@pytest.mark.parametrize(("length", "spelt"), [(255, 255), (511, 128), (4095, 16)])
def test_the_longer_a_text_the_less_of_it_has_character_grams(length, spelt):
    assert grams("a" * length) == grams("a" * spelt)
    assert grams("a" * length).count("aa") == spelt - 1


def test_words_and_pairs_are_counted_in_order():
    assert sorted(family("to be or not to be", WORDS).values()) == [1, 1, 2, 2]
    assert sorted(family("to be or not to be", PAIRS).values()) == [1, 1, 1, 2]
    assert family("dog bites", PAIRS) != family("bites dog", PAIRS)
    assert family("dog", WORDS) != family("god", WORDS)


@pytest.mark.parametrize(
    "typed", ["CAFÉ Straße", "cafe\u0301 strasse", "ｃａｆé\u00a0strasse", " café \t\0strasse\r\n"]
)
def test_case_spacing_and_unicode_form_do_not_matter(typed):
    assert counts([typed]) == counts(["café strasse"])


def test_curly_quotes_are_straight_ones():
    assert counts(["what’s a “roux”"]) == counts(['what\'s a "roux"'])


def test_scripts_share_grams_but_not_words():
    assert grams("Москва") == grams("moskva")
    assert not family("Москва", WORDS) & family("moskva", WORDS)


@pytest.mark.parametrize(("text", "words"), [("北京大学", 4), ("ไทย", 3), ("दिल्ली", 1), ("c++", 3)])
def test_scripts_without_spaces_and_punctuation_count_by_the_character(text, words):
    assert family(text, WORDS).total() == words


def test_a_stored_spelling_outranks_the_librarys():
    stored = Featuriser(np.array([ord("ж")], np.uint32), Strings.of(["j"]))
    assert grams("жук", stored.knowing(np.array([ord("ж"), ord("у")]))) == grams("juk")


def test_keys_stay_what_saved_models_know():
    assert sorted(family("hi 北", WORDS | PAIRS)) == [2803411229569, 28152704697553, 88507488198904]


def test_more_rows_than_a_block_holds_keep_their_places():
    found = counts(["", "a"] * 40_000)
    assert len(found) == 80_000
    assert found[-2] == {CONSTANT: 1} and found[-1] == found[1] != found[0]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=12), max_size=4))
def test_a_texts_features_do_not_depend_on_its_neighbours(texts):
    assert counts(texts) == [counts([text])[0] for text in texts]


def test_marked_ends_tell_the_first_and_the_last_word_and_are_saved():
    marked = Featuriser(ends=np.array([True])).knowing(np.array([ord("a")]))
    marked = Featuriser.from_arrays(marked.to_arrays())

    def ends(text):
        return family(text, PAIRS, marked) - family(text, PAIRS)

    assert ends("dog bites man") == ends("dog and man") and ends("dog").total() == 2
    assert not ends("dog bites man") & ends("man bites dog")
    assert counts(["", "dog", " ", "a man"], marked)[1::2] == counts(["dog", "a man"], marked)
    assert counts([""], marked) == [{CONSTANT: 1}]
