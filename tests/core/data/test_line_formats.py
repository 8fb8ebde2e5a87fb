import io
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyclass_core.data.readers import libsvm
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels

quick = settings(max_examples=80, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", params=["plain", "compiled"])
def both_ways(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libsvm, "SHORT_BYTES", 0 if request.param == "compiled" else 1 << 30)
        yield


@pytest.mark.parametrize(
    ("line", "names", "pairs"),
    [
        ("0 5:1 2:1 5:1", ["0"], [(2, 1), (5, 2)]),
        ("545, 32 8:1", ["545", "32"], [(8, 1)]),
        ("+1 qid:7 3:6e-05 # note 4:1", ["1"], [(3, np.float32(6e-05))]),
        ("-1.0\t0:-.5   ", ["-1"], [(0, -0.5)]),
        ("c#,cat,c# 9007199254740993:1.E2", ["c#", "cat"], [(9007199254740993, 100)]),
        ("9007199254740993", ["9007199254740993"], []),
    ],
)
def test_libsvm_lines_as_people_write_them(read, both_ways, line, names, pairs):
    rows = read(f"\ufeff# a comment\r\n\r\n{line}", ".svm")
    assert (labels(rows), features(rows)) == ([names], [pairs])


def test_the_extreme_classification_header_is_no_row(read, both_ways):
    rows = read("4 4 2\n0 0:1\n 1:1 2:1\n1 3:1\n \n\n  \n", ".txt")
    assert labels(rows) == [["0"], [], ["1"], []]
    assert features(rows) == [[(0, 1)], [(1, 1), (2, 1)], [(3, 1)], []]
    with pytest.raises(InputError, match="promises 3 rows, but there are 1"):
        read("3 4 2\n0 0:1\n", ".txt")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 4:nan", "line 3, feature 4: 'nan' is not a finite number"),
        ("1 4:1e39", "line 3, feature 4: '1e39' is not a finite number"),
        ("1 4:3e38 4:3e38", "row 3, feature 4: inf"),
        *((f"1 4:{value}", "line 3, feature 4") for value in ("", ".", "-", "1e", "1,5", "1:2")),
        *((f"1 {word}", "line 3: expected INDEX:VALUE") for word in ("2 3:1", "-4:1", "a:1", ":1")),
        ("1 2 3", "line 3: expected INDEX:VALUE, not '2'"),
        (f"1 {10**19}:1", "line 3: expected INDEX:VALUE"),
    ],
)
def test_a_bad_libsvm_word_is_named_with_its_line(read, both_ways, tiny_blocks, line, message):
    with pytest.raises(InputError, match=f"data.svm: {message}"):
        read(f"0 1:1\n0 2:1\n{line}\n", ".svm")


def test_libsvm_agrees_with_scikit_learn(read, both_ways):
    from sklearn.datasets import dump_svmlight_file, load_svmlight_file

    random = np.random.default_rng(0)
    values = random.normal(size=(300, 40)) * 10.0 ** random.integers(-30, 30, (300, 40))
    dump_svmlight_file(values, random.integers(-5, 5, 300), file := io.BytesIO())
    X, y = load_svmlight_file(io.BytesIO(file.getvalue()), dtype=np.float32, zero_based=True)
    rows = read(file.getvalue(), ".svm")
    assert np.array_equal(rows.features.values, X.data)
    assert np.array_equal(rows.features.indices.values, X.indices)
    assert np.array_equal(rows.labels.names[rows.labels.codes.values], y)


numbers = st.from_regex(
    r"[-+]?([0-9]{1,22}(\.[0-9]{0,22})?|\.[0-9]{1,22})([eE][-+]?[0-9])?", fullmatch=True
)
sparse_rows = st.tuples(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=3, unique=True),
    st.lists(st.tuples(st.integers(0, 4) | st.integers(0, 10**18 - 1), numbers), max_size=2),
)


@quick
@given(st.lists(sparse_rows, min_size=1, max_size=3), st.sampled_from([" ", "\t", "  "]))
def test_any_libsvm_file_reads_as_python_would(read, both_ways, written, gap):
    lines = [
        gap.join([",".join(map(str, names)), *(f"{index}:{value}" for index, value in pairs)])
        for names, pairs in written
    ]
    rows = read("\n".join(lines), ".svm")
    assert labels(rows) == [list(map(str, names)) for names, _ in written]
    for found, (_, pairs) in zip(features(rows), written, strict=True):
        sums = Counter()
        for index, value in pairs:
            sums[index] += np.float32(value)
        assert found == sorted(sums.items())


@pytest.mark.parametrize(
    "content",
    [
        "__label__a __label__b two words\n__label__c\n",
        "two\u3000words __label__a\xa0__label__b\n\n__label__c \n \n",
        "\ufeff__label__a\ttwo  __label__b words __label__a\r\n__label__c\r\n",
    ],
)
def test_fasttext_labels_may_stand_anywhere_and_text_may_be_empty(read, content):
    rows = read(content, ".txt")
    assert (labels(rows), features(rows)) == ([["a", "b"], ["c"]], ["two words", ""])


def test_every_line_of_plain_text_is_a_row(read):
    assert features(read("a, b\n\n3 4:5\n", ".txt", kind="text", labelled=False)) == [
        "a, b",
        "",
        "3 4:5",
    ]


words = st.lists(
    st.sampled_from(["__label__", "__label_", "_", "a", "é", "字", "7", "0", " ", "\t"])
)


@quick
@given(st.lists(words.map("".join), min_size=1, max_size=4))
def test_any_fasttext_file_reads_as_python_would(read, lines):
    rows = read("".join(f"{line}\n" for line in [*lines, "end"]), ".txt", format="fasttext")
    lines = [line for line in [*lines, "end"] if set(line.split()) - {"__label__"}]
    for line, text, names in zip(lines, features(rows), labels(rows), strict=True):
        marked = [word for word in line.split() if word.startswith("__label__")]
        assert text == " ".join(word for word in line.split() if word not in marked)
        assert names == list(dict.fromkeys(filter(None, (word[9:] for word in marked))))


@quick
@given(st.text('019 \n\r\t:,;#.e+-"aé', max_size=30), st.sampled_from([".svm", ".csv"]))
def test_noise_is_read_or_refused_and_nothing_else(read, both_ways, noise, suffix):
    with suppress(InputError):
        rows = read(("" if suffix == ".svm" else "a,label\n") + noise, suffix)
        assert len(labels(rows)) == len(features(rows)) > 0
