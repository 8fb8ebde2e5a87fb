"""Peers for text, on a folder's train.txt and test.txt in fastText's format.

    pip install 'numpy<2' scikit-learn anyascii omikuji napkinxc fasttext-wheel    # on Python 3.11
    python -m benchmarks.text_peers omikuji DIR --features char --trees 1     # places
    python -m benchmarks.text_peers napkinxc DIR                              # cooking
    python -m benchmarks.text_peers fasttext DIR --loss ova                   # cooking
    python -m benchmarks.text_peers svm DIR                                   # few classes

Prints one JSON line. Top-1 counts any true label of a row. Seconds run from the start of `main` to
the trained model, with imports, reading and TF-IDF, and without saving or scoring.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.timing import prediction_times

PREFIX = "__label__"


def read(path: Path) -> tuple[list[str], list[list[str]]]:
    texts, labels = [], []
    with path.open(encoding="utf-8") as lines:
        for words in map(str.split, lines):
            labels.append([word for word in words if word.startswith(PREFIX)])
            texts.append(" ".join(word for word in words if not word.startswith(PREFIX)))
    return texts, labels


def tf_idf(options):
    """The training rows, their labels as numbers, the labels' names, and the fitted transform."""
    import numpy as np
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import Normalizer

    shared = {"sublinear_tf": True, "min_df": 2, "dtype": np.float32}
    parts = [TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **shared)]
    if options.features == "both":
        parts.append(TfidfVectorizer(ngram_range=(1, 2), **shared))
    pipeline = make_pipeline(make_union(*parts), Normalizer())
    texts, labels = read(options.folder / "train.txt")
    if options.romanise:
        from anyascii import anyascii

        parts[0].set_params(preprocessor=lambda text: anyascii(text).lower())
    numbers = {}
    codes = [[numbers.setdefault(name, len(numbers)) for name in row] for row in labels]
    return pipeline.fit_transform(texts), codes, list(numbers), pipeline.transform


def train_omikuji(options, scratch: Path):
    import omikuji

    X, codes, names, transform = tf_idf(options)
    # Omikuji trains from a file in the Extreme Classification format only.
    X.sort_indices()
    with (scratch / "train.xc").open("w") as file:
        print(*X.shape, len(names), file=file)
        for labels, start, stop in zip(codes, X.indptr, X.indptr[1:], strict=False):
            entries = X.indices[start:stop].tolist(), X.data[start:stop].tolist()
            features = " ".join(f"{at}:{value:.4f}" for at, value in zip(*entries, strict=True))
            print(f"{','.join(map(str, labels))} {features}".rstrip(), file=file)
    settings = omikuji.Model.default_hyper_param()
    settings.n_trees, settings.linear_c = options.trees, options.c
    model = omikuji.Model.train_on_data(str(scratch / "train.xc"), settings, options.threads)

    def best(row) -> str:
        pairs = list(zip(row.indices.tolist(), row.data.tolist(), strict=True))
        return names[model.predict(pairs, top_k=1)[0][0]]

    return lambda texts: [best(row) for row in transform(texts).sorted_indices()]


def train_napkinxc(options, scratch: Path):
    from napkinxc.models import PLT

    X, codes, names, transform = tf_idf(options)
    model = PLT(
        str(scratch / "plt"), liblinear_c=options.c, threads=options.threads, seed=options.seed
    )
    model.fit(X, codes)
    return lambda texts: [names[row[0]] for row in model.predict(transform(texts), top_k=1)]


def train_fasttext(options, scratch: Path):
    import fasttext

    model = fasttext.train_supervised(
        str(options.folder / "train.txt"),
        epoch=options.epochs,
        lr=options.lr,
        loss=options.loss,
        wordNgrams=2,
        **({"minn": 2, "maxn": 4} if options.subwords else {}),
        thread=options.threads,
        verbose=0,
    )
    return lambda texts: [row[0] for row in model.predict(texts)[0]]


def train_svm(options, scratch: Path):
    """scikit-learn's LinearSVC on each row's first label, for data with few classes."""
    from sklearn.svm import LinearSVC

    X, codes, names, transform = tf_idf(options)
    model = LinearSVC(C=options.c, random_state=options.seed).fit(X, [row[0] for row in codes])
    return lambda texts: [names[code] for code in model.predict(transform(texts))]


PEERS = {
    "omikuji": train_omikuji,
    "napkinxc": train_napkinxc,
    "fasttext": train_fasttext,
    "svm": train_svm,
}


def main() -> None:
    started = time.perf_counter()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=0, help="Omikuji and fastText take none")
    parser.add_argument("--test-rows", type=int, help="score only the first so many")
    parser.add_argument("--features", choices=("char", "both"), default="both", help="of TF-IDF")
    parser.add_argument("--romanise", action="store_true", help="before TF-IDF; needs anyascii")
    parser.add_argument("--c", type=float, default=1.0, help="the cost, for all but fastText")
    parser.add_argument("--trees", type=int, default=3, help="Omikuji's")
    parser.add_argument(
        "--loss", choices=("ova", "hs", "softmax"), default="ova", help="fastText's"
    )
    parser.add_argument("--epochs", type=int, default=25, help="fastText's")
    parser.add_argument("--lr", type=float, default=0.5, help="fastText's")
    parser.add_argument("--subwords", action="store_true", help="fastText's character n-grams")
    options = parser.parse_args()

    # The peers log to standard output, which is to hold the result alone.
    with os.fdopen(os.dup(1), "w") as results, tempfile.TemporaryDirectory() as scratch:
        os.dup2(2, 1)
        predict = PEERS[options.peer](options, Path(scratch))
        seconds = time.perf_counter() - started
        texts, labels = (part[: options.test_rows] for part in read(options.folder / "test.txt"))
        hits = [best in true for best, true in zip(predict(texts), labels, strict=True)]
        result = {"peer": options.peer, "rows": len(hits), "top1": sum(hits) / len(hits)}
        result |= prediction_times(predict, texts)
        print(json.dumps(result | {"seconds": round(seconds, 2)}), file=results)


if __name__ == "__main__":
    main()
