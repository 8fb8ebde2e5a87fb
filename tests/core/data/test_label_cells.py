"""Labels as lists, sets, indicator vectors, or strings that spell those."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from manyclass_core.data.objects import as_rows
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels
from tests.core.data.saving import class_label, hugging_face, jsonl, parquet, saved, table

TEXTS = ["saw", "pear", "axe"]
HOT = np.array([[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0]])
PLACES = [["1"], ["0", "3"], ["2"]]


def cells(read, written, **options):
    return labels(read(table(text=["t"] * len(written), label=written), ".csv", **options))


@pytest.fixture
def with_labels(read, folder):
    def with_labels(content, rows=3, name="y", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        X = saved(np.save, np.ones((rows, 2)))
        return labels(read(X, ".npy", labels_file=folder / name, **options))

    return with_labels


@pytest.mark.parametrize("hot", [HOT, HOT * 1.0, HOT > 0, 2 * HOT - 1], ids=str)
def test_indicator_vectors_give_classes_by_position_in_every_container(read, with_labels, hot):
    records = ({"text": t, "label": row} for t, row in zip(TEXTS, hot.tolist(), strict=True))
    assert labels(read(jsonl(*records), ".jsonl")) == PLACES
    assert labels(read(parquet(text=TEXTS, label=hot.tolist()), ".parquet")) == PLACES
    assert labels(read(saved(np.savez, X=HOT, y=hot), ".npz")) == PLACES
    assert cells(read, hot.tolist()) == cells(read, list(hot)) == PLACES
    assert with_labels(saved(np.save, hot)) == cells(read, list(map(list, hot))) == PLACES
    for y in (hot, hot.tolist(), list(hot), pd.Series(list(hot)), pa.array(hot.tolist())):
        assert labels(as_rows(TEXTS, y)) == PLACES


@pytest.mark.parametrize("form", [{}, {"fmt": "%d"}, {"fmt": "%d", "delimiter": ","}])
def test_a_matrix_of_labels_saved_as_text_is_read_by_position(with_labels, form):
    assert with_labels(saved(np.savetxt, HOT, **form)) == PLACES


def test_a_sparse_matrix_of_labels_gives_its_columns(read, with_labels, folder):
    Y = saved(sparse.save_npz, sparse.csr_array(HOT))
    assert with_labels(Y) == labels(as_rows(TEXTS, sparse.coo_matrix(HOT))) == PLACES
    rows = read(
        saved(sparse.save_npz, sparse.eye_array(3).tocsr()), ".npz", labels_file=folder / "y"
    )
    assert (features(rows), labels(rows)) == ([[(n, 1)] for n in range(3)], PLACES)
    assert with_labels(saved(np.savez, HOT)) == PLACES


def test_a_frame_of_dummies_gives_its_columns_names():
    for y in (pd.get_dummies(list("bab")), pl.DataFrame({"a": [0, 1, 0], "b": [1, 0, 1]})):
        assert labels(as_rows(TEXTS, y)) == [["b"], ["a"], ["b"]]
    assert labels(as_rows(TEXTS, pd.get_dummies([20, 10, 20]))) == [["20"], ["10"], ["20"]]


def test_short_lists_of_small_numbers_are_still_labels(read):
    for y in ([[0], [1], [1]], [[0, 1], [1], []], [[0, 1], [2, 1], [0, 2]]):
        assert labels(as_rows(TEXTS, y)) == cells(read, y) == [list(map(str, own)) for own in y]
    assert cells(read, [[0, 1], [1, 0]]) == [["1"], ["0"]]
    assert cells(read, [[0, 1], [1, 1]], labels_as="list") == [["0", "1"], ["1"]]


@pytest.mark.parametrize(
    "cell",
    [
        "['fruit', 'new']",
        '["fruit","new"]',
        "['fruit' 'new']",
        "['fruit'\n 'new']",
        "{'fruit', 'new'}",
        "('fruit', 'new')",
        "[u'fruit', u'new']",
        "[np.str_('fruit'), np.str_('new')]",
        "array(['fruit', 'new'], dtype=object)",
        "frozenset({'fruit', 'new'})",
        'c("fruit", "new")',
        "[fruit, new]",
        '{fruit,"new"}',
        "WrappedArray(fruit, new)",
        "['fruit', None, 'new', 'fruit']",
    ],
)
def test_a_list_that_was_printed_is_its_labels(read, with_labels, cell):
    assert cells(read, [cell, "[]", ""]) == [["fruit", "new"], [], []]
    assert labels(read(parquet(text=["t"], label=[cell]), ".parquet")) == [["fruit", "new"]]
    assert labels(as_rows(["t"], [cell])) == [["fruit", "new"]]
    assert cells(read, [cell], labels_as="written") == [[cell]]


@pytest.mark.parametrize("nothing", ["nan", "None", "\\N", "frozenset()"])
def test_a_missing_list_that_was_printed_is_no_class(read, nothing):
    for cell in ("['nan', 'b']", "{nan,b}"):
        assert cells(read, [cell, nothing]) == [["nan", "b"], []]


def test_tags_need_no_space_between_them(read):
    assert cells(read, ["<c#><.net>", "<c#>"]) == [["<c#>", "<.net>"], ["<c#>"]]


def test_printed_lists_keep_the_punctuation_in_their_labels(read):
    odd = ["a, b", "it's", 'say "x"', "[c]", "é\\", "😀", "..."]
    for cell in (repr(odd), jsonl(odd).strip(), str(np.array(odd))):
        assert cells(read, [cell, "plain"]) == [odd, ["plain"]]
    assert cells(read, [repr(odd)], label_separator=",") == [odd]


@pytest.mark.parametrize(
    "names",
    [
        ["[CLS]", "[]", "the", "(", "[0]", ",", "['"],
        ["(0, 10]", "(10, 20]"],
        ["Paris, Texas", "Paris", "Rome, Italy"],
        ["tools|saws", "tools|axes", "tools"],
        ["[bug]", "[feature]"],
        ["orange juice", "orange", "apple juice", "apple"],
        ["men|hats", "men|shoes", "kids|hats", "kids|shoes", "women|hats", "women|shoes"],
        ["(Untitled)", "Heat (1995)"],
    ],
)
def test_names_that_only_resemble_lists_stay_whole(read, names):
    assert cells(read, names) == [[name] for name in names]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["a|b", "a", "b"], r"several labels \(--label-separator '\|'\) or one \(--labels-as wr"),
        (["a|b", "b|c", "c|a"], "--label-separator '\\|'"),
        (["a;b;", "b;c;", "c;a;"], "--label-separator ';'"),
        (["a b", "a c", "b c", "a b c", "c"], "--label-separator ' '"),
        (["|a|b|", "|a|", "|b|"], "--label-separator '\\|'"),
        (["a\nb", "a", "b"], r"--label-separator '\\n'"),
        ([[3, -1], [4, 5]], "padded with -1"),
        ([[{"uri": "a"}]], "no list of labels"),
        (["3 17", "5"], r"several labels \(--labels-as list\) or one"),
        (["[0, 10]", "(10, 20]"], r"several labels \(--labels-as list\) or one"),
        ([[0, 2, 0], [3, 0, 0]], "--labels-as list.*--labels-as indicator"),
        ([[0, 1, 0], [1, 0, 0, 0]], "equally long"),
        ([[0.1, 0.9], [0.7, 0.3]], "not a whole number"),
        ([np.eye(2000, dtype=int)[5]], r"cut short with \.\.\."),
        ([{"a": 1, "b": 0}], "no list of labels"),
        (["1.23457E+18", "7"], "rounded, so ids may have merged"),
    ],
)
def test_labels_with_two_readings_or_none_are_refused(read, written, message):
    with pytest.raises(InputError, match=f"column 'label': .*{message}"):
        cells(read, written)


def test_a_later_batch_must_hold_indicators_if_the_first_did(read, tiny_blocks):
    rows = [{"text": "t", "label": [0, 1, 0]}] * 9 + [{"text": "t", "label": [2]}]
    with pytest.raises(InputError, match="row 10: not a vector of 3 zeros and ones"):
        read(jsonl(*rows), ".jsonl")


@pytest.mark.parametrize(
    "line", ["__label__fruit, __label__new", "__label__fruit,__label__new", "__label__fruit,new"]
)
def test_fasttext_heeds_the_label_separator(read, line):
    rows = read(f"{line} a pear\n", ".txt", label_separator=",")
    assert (labels(rows), features(rows)) == ([["fruit", "new"]], ["a pear"])
    with pytest.raises(InputError, match=r"several labels \(--label-separator ','\) or one"):
        read(f"{line} a pear\n__label__new b\n__label__fruit c\n", ".txt")


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        ("img/0.jpg 0\nimg/1.jpg 1\nimg/2.jpg 0\n", 2),
        ("0,0\n1,1\n2,0\n", 2),
        ("a\t0\nb\t1\nc\t0\n", 2),
        ("my cat.jpg,0\nmy dog.jpg,1\nyour cat.jpg,0\n", 2),
        ("0;x7.png\n1;x8.png\n0;x9.png\n", 1),
    ],
)
def test_a_labels_file_of_two_columns_is_refused_until_one_is_chosen(with_labels, lines, place):
    with pytest.raises(InputError, match=f"two columns, such as .* --no-header --label {place}"):
        with_labels(lines)
    assert with_labels(lines, no_header=True, label=str(place)) == [["0"], ["1"], ["0"]]


def test_lines_that_a_csv_writer_quoted_lose_their_quotes(read, with_labels):
    def lines(*cells):
        return pd.Series(cells).to_csv(header=False, index=False)

    assert with_labels(lines("a", "b, c", '5" nail')) == [["a"], ["b, c"], ['5" nail']]
    assert with_labels(lines(["a", "b"], ["a"], [])) == [["a", "b"], ["a"], []]
    rows = read(lines('__label__a so, "no"', "__label__b yes"), ".txt")
    assert (features(rows), labels(rows)) == (['so, "no"', "yes"], [["a"], ["b"]])
    with pytest.raises(InputError, match="a comma seems to join each label to its text"):
        read("__label__a,one saw\n__label__b,two pears\n__label__a,an axe\n", ".txt")


def test_a_later_batch_holds_lists_if_the_first_did(read, tiny_blocks):
    assert cells(read, ["{a,b}", *["{a}"] * 9])[-1] == ["a"]


def test_a_labels_file_keeps_names_of_several_words(with_labels):
    for names in (
        ["Ada Lovelace", "Alan Turing", "Grace Hopper"],
        ["class 0", "class 1", "class 2"],
    ):
        assert with_labels("\n".join(names)) == [[name] for name in names]
    assert with_labels("0,5\n1,6\n2,5\n", label_separator=",")[0] == ["0", "5"]
    assert with_labels("file,kind\na,x\nb,y\nc,x\n", label="kind") == [["x"], ["y"], ["x"]]
    assert with_labels(jsonl(*[{"label": ["a", "b"]}] * 3)) == [["a", "b"]] * 3


def test_joined_files_each_lose_their_byte_order_mark(read, with_labels):
    both = "\ufefffruit\r\ntool\r\n\ufefffruit\r\ntool\r\n"
    assert with_labels(both, rows=4) == [["fruit"], ["tool"]] * 2
    for line, suffix in (
        ("__label__a b\n", ""),
        ("a 1:1\n", ".svm"),
        ('{"v":1,"label":"a"}\n', ""),
    ):
        assert labels(read(f"\ufeff{line}" * 3, suffix)) == [["a"]] * 3
    wide = "text,label\nb,a\n".encode("utf-16") * 2
    assert labels(read(wide, ".csv", encoding="utf-16")) == [["a"]] * 2
    with pytest.raises(InputError, match="second header has the columns in another order"):
        read("text,label\nsaw,tool\nlabel,text\nfruit,pear\n", ".csv")


def test_joined_files_that_differ_lose_no_rows_and_no_text(read):
    with pytest.raises(InputError, match="line 3: 1 cells where the header has 2"):
        read("text,label\nsaw,tool\ntext;label\npear;fruit\n", ".csv")
    first = [{"text": "saw", "label": 1}] * 300
    with pytest.raises(InputError, match="line 302: has no column 'text'"):
        read(jsonl(*first, *[{"sentence": "pear", "label": 2}] * 2), ".jsonl")
    assert features(read(jsonl(*first, *[{"label": 2}] * 2), ".jsonl"))[-1] == ""


@pytest.mark.parametrize("first", [1234567890123456789, 2**64 - 2, 10**30])
def test_large_ids_never_merge(read, first):
    ids = [7, first, None, first + 1]
    expected = [[str(id)] if id else [] for id in ids]
    rows = read(jsonl(*({"a": 1, "label": id, "id": id} for id in ids)), ".jsonl")
    assert (labels(rows), rows.ids.tolist()[1]) == (expected, str(first))
    assert cells(read, ids) == labels(as_rows(["t"] * 4, ids)) == expected
    with pytest.raises(InputError, match="ids may have merged"):
        read(parquet(a=[1], label=[float(first)]), ".parquet")


def test_json_labels_may_differ_in_type_from_row_to_row(read):
    rows = ({"text": "a", "label": own, "note": own} for own in (7, "x", ["x", "y"], None))
    assert labels(read(jsonl(*rows), ".jsonl")) == [["7"], ["x"], ["x", "y"], []]


def test_a_tables_own_class_names_are_used(read):
    def named(about, label, **options):
        return labels(read(parquet(about, text=TEXTS, label=label), ".parquet", **options))

    kinds = class_label("tool", "fruit")
    assert named(hugging_face(label=kinds), [0, 1, -1]) == [["tool"], ["fruit"], []]
    assert named(hugging_face(label=kinds), [0, 1, 0], labels_as="written")[1] == ["1"]
    for several in ({"feature": kinds, "_type": "List"}, [kinds]):
        assert named(hugging_face(label=several), [[0, 1], [1, 0], []])[1] == ["fruit", "tool"]
    hot = hugging_face(label=[class_label(*"wxyz")])
    assert named(hot, HOT.tolist()) == [["x"], ["w", "z"], ["y"]]
    field = {"name": "label", "metadata": {"ml_attr": {"vals": ["tool", "fruit"]}}}
    spark = {"org.apache.spark.sql.parquet.row.metadata": {"fields": [field]}}
    assert named(spark, [1.0, 0.0, 1.0]) == [["fruit"], ["tool"], ["fruit"]]
    with pytest.raises(InputError, match="names 2 classes, but a row has 5"):
        named(hugging_face(label=kinds), [0, 5, 1])


def test_a_dot_reaches_into_structs_and_lists_of_them(read):
    subjects = [[{"uri": "a", "n": 1}, {"uri": "b", "n": 2}], []]
    columns = {"subjects": subjects, "doc": [{"body": "x", "kind": {"code": 7}}] * 2}
    records = pa.table(columns).to_pylist()
    for content, suffix in ((jsonl(*records), ".jsonl"), (parquet(**columns), ".parquet")):
        rows = read(content, suffix, label="subjects.uri", columns=["doc.body"])
        assert (labels(rows), features(rows)) == ([["a", "b"], []], ["x", "x"])
        assert labels(read(content, suffix, label="doc.kind.code", columns=["doc.body"]))[0] == [
            "7"
        ]
        with pytest.raises(InputError, match=r"choose among 'subjects\.uri', 'subjects\.n'"):
            read(content, suffix, label="subjects", columns=["doc.body"])


@pytest.mark.parametrize("suffix", [".tsv", ".txt", ""])
def test_without_a_header_columns_go_by_number(read, suffix):
    content = 'text\t<u:a> <u:b>\nsome, "more"\t<u:a>\n'
    for chosen in ({}, {"kind": "text", "columns": ["1"]}, {"label_separator": " "}):
        rows = read(content, suffix, no_header=True, label="2", **chosen)
        assert features(rows) == ["text", 'some, "more"']
        assert labels(rows) == [["<u:a>", "<u:b>"], ["<u:a>"]]
    rows = read("b,0,1\na,2,3\n", suffix, no_header=True, label="1")
    assert (features(rows), labels(rows)) == ([[0, 1], [2, 3]], [["b"], ["a"]])
    with pytest.raises(InputError, match="--no-header"):
        read("saw\ttool\npear\tfruit\n", suffix)
