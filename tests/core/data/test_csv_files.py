import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyclass_core.data.readers import source
from manyclass_core.errors import InputError
from tests.core.data.plain import features, labels

CLEAN = 'a,b,label\n1.5,-2,"x, y"\n3,4e2,é\n'

SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": "a;b;label\n1,5;-2;x, y\n3;400,0;é\n",
    "quoted decimal commas": 'a,b,label\n"1,5",-2,"x, y"\n3,400,é\n',
    "tabs": "a\tb\tlabel\n1.5\t-2\tx, y\n3\t400\té",
    "a title": "Sales, by item\n\na;b;label\n1.5;-2;x, y\n3;400;é\n",
    "a padded title": "Sales,,\n,,\n" + CLEAN,
    "Excel's separator line": "sep=,\n" + CLEAN,
    "comments": "# one\n# two, three, four\n" + CLEAN,
    "empty rows": 'a,b,label\n\n1.5,-2,"x, y"\n,,\n  \n3,400,é\n,,\n\n',
    "other letter case": CLEAN.replace("a,b,label", "A ,B,LABEL"),
    "spaces after commas": 'a, b, label\n1.5, -2, "x, y"\n3, 400, é \n',
    "files joined by cat": 'a,b,label\n1.5,-2,"x, y"\n\ufeffa,b,label\n3,400,é\n',
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "pandas' index": ',a,b,label\n0,1.5,-2,"x, y"\n1,3,400,é\n',
    "pandas' index, after readr": '...1,a,b,label\n0,1.5,-2,"x, y"\n1,3,400,é\n',
    "a decomposed accent and a true minus": CLEAN.replace("é", "e\u0301").replace("-", "−"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("columns", [(), ("a", "b")])
def test_a_file_as_people_save_it_gives_the_clean_files_rows(read, how, columns):
    rows = read(SAVED[how], ".csv", columns=columns)
    assert (features(rows), labels(rows)) == ([[1.5, -2], [3, 400]], [["x, y"], ["é"]])


def test_a_header_of_numbers_that_comes_again_is_no_row(read, tiny_blocks):
    rows = read("0,1,label\n0.5,2,a\n0,1,b\n" * 3, ".csv")
    assert labels(rows) == [["a"], ["b"]] * 3


def test_a_line_of_numbers_may_be_longer_than_arrows_blocks(read):
    rows = read(f"a,label\n1,x\n2.{'0' * (3 << 20)},y\n3,z\n", ".csv")
    assert features(rows) == [[1], [2], [3]]


def test_labels_come_back_as_typed(read):
    typed = ["nan", "NA", "null", "007", "7", "9007199254740993"]
    rows = read("a,label\n" + "".join(f"1,{name}\n" for name in typed) + "1,\n", ".csv")
    assert labels(rows) == [*([name] for name in typed), []]


def test_flags_choose_columns_and_split_labels(read):
    content = "Title,body,tags,w,site,key,n\nup,down,a| b,2,s,007,1\nleft,,a,0.5,s,k,2\n"
    chosen = {"label": "tags", "weight": "w", "group": "site", "id": "key"}
    rows = read(
        content, ".csv", kind="text", columns=["title", "body"], label_separator="|", **chosen
    )
    assert (features(rows), labels(rows)) == (["up down", "left "], [["a", "b"], ["a"]])
    assert (rows.weights.tolist(), rows.ids.tolist()) == ([2, 0.5], ["007", "k"])
    assert rows.groups[0] == rows.groups[1]
    assert features(read(content, ".csv", ignore=["title", "body"], **chosen)) == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,question,label\n1,why?,a\n", "why?"),
        ("text,label,label_name,year\n42,1,sport,2020\n", "42"),
        ('name,e,label\nx,"[1, 2.5]",a\n', [1, 2.5]),
        ('e,label\n"[ 1.\n  2.5]",a\n', [1, 2.5]),
        ("id,a,b,label\n9,True,16777217,a\n", [1, 16777217]),
        ('text\tlabel\n"open\ta\nshut" here\tb\n', '"open'),
        ('Notes\n\ntext\tlabel\n"a\n""b"""\tx\n', 'a\n"b"'),
    ],
)
def test_plain_cases_need_no_flags(read, content, expected):
    assert features(read(content, ".csv"))[0] == expected


@pytest.mark.parametrize("above", ["", "p,q,r,s\n", "0,1,2,3\n", "A title\n\n"])
def test_unlabelled_numbers_lose_no_row_with_or_without_a_header(read, above):
    rows = read(above + "1,2,3,4\n5,6,7,8\n", ".csv", labelled=False)
    assert features(rows) == [[1, 2, 3, 4], [5, 6, 7, 8]]


def test_a_lone_column_of_text_does_not_lose_its_first_row_to_a_guess(read):
    asking = {"kind": "text", "labelled": False}
    with pytest.raises(InputError, match="'Paris' could be a header or a row"):
        read("Paris\nRome\n", ".csv", **asking)
    assert features(read("Text\nRome, Italy\n", ".csv", **asking)) == ["Rome, Italy"]


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize(
    "cells", ["1,250.5|-3,000", "1.250,5|-3.000", "1\xa0250,5|-3 000", "1'250.5|−3'000"]
)
def test_thousands_separators_are_read_where_they_can_be_nothing_else(read, cells, delimiter):
    content = f"a|b|label\n{cells}|x\n".replace("|", delimiter)
    assert features(read(content, ".csv")) == [[1250.5, -3000]]


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_that_may_be_either_needs_the_users_word(read, mark, other):
    content = f"a;label\n7;x\n1{mark}234;y\n"
    with pytest.raises(InputError, match=f"row 2, column 'a': '1{mark}234' may be .* --decimal"):
        read(content, ".csv")
    assert features(read(content, ".csv", decimal=mark)) == [[7], [1.234]]
    assert features(read(content, ".csv", decimal=other)) == [[7], [1234]]
    assert features(read(f"{content}0{mark}5;z\n", ".csv")) == [[7], [1.234], [0.5]]


@pytest.mark.parametrize(
    "content",
    [
        "# saved\n0.0e+00 1.0e+00\n 2.5  -3 \n\n",
        "[0, 1]\n[2.5, -3]\n",
        "0.0,1\n2.5,-3\n",
        "0,0;1,0\n2,5;-3,0\n",
    ],
)
@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_a_matrix_saved_as_text_is_numbers_and_not_words(read, folder, content, suffix):
    np.savetxt(folder / "y.txt", [7, -12])
    rows = read(content, suffix, labels_file=folder / "y.txt")
    assert (features(rows), labels(rows)) == ([[0, 1], [2.5, -3]], [["7"], ["-12"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "5,nan,z\n", "row 3, column 'b': .*nan"),
        (CLEAN + "1e39,5,z\n", "row 3, column 'a': 1e\\+39 is not"),
        (CLEAN + "5,,z\n", "row 3, column 'b': the cell is empty"),
        (CLEAN + "5,n/a,z\n", "row 3, column 'b': 'n/a' is not a number"),
        (CLEAN + '0.5,"12,5",z\n', "row 3, column 'b': '12,5' has another decimal mark"),
        (CLEAN + '"1,23.5",5,z\n', "row 3, column 'a': '1,23.5' is not a number"),
        (CLEAN + "4.5,398,Total\n", "the last row holds the totals"),
        (CLEAN + "5,6\n7,8,z\n", "line 4: 2 cells where the header has 3"),
        ("a;label\n1;x\n2;3;y\n4;5;z\n", "line 3: 3 cells where the header has 2"),
        ('text,label\n"open,a\nplain,b\n"quoted",c\n', "line 2: a quote opens a cell"),
        ('text,label\nplain,b\n"open,a\n', "line 3: a quote opens a cell"),
        ("a,a,label\n1,2,x\n", "2 columns are named 'a'"),
        ("text,class\nx,1\n", "no column named 'label' among 'text', 'class'; .* --label"),
        ("size,name,label\n1,x,y\n", "cannot tell .*numbers: 'size'; text: 'name'.* --text"),
        ("a,label\n", "there are no rows"),
        ("", "there are no rows"),
    ],
)
@pytest.mark.parametrize("block", [12, 1000])
def test_what_cannot_be_read_is_named(read, monkeypatch, block, content, message):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    with pytest.raises(InputError, match=f"data.csv: {message}"):
        read(content, ".csv")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab ,;\"\n'é", max_size=8), min_size=1, max_size=6), st.integers(11, 40))
def test_whatever_a_csv_writer_wrote_reads_back_wherever_blocks_end(read, texts, block):
    csv.writer(file := io.StringIO()).writerows([("text", "label"), *((t, "x") for t in texts)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "BLOCK_BYTES", block)
        assert features(read(file.getvalue(), ".csv")) == texts
