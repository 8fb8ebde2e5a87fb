"""Who runs in each race of `benchmarks.race`, and with what settings."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Entrant:
    """`manyclass train` with these arguments, or else a peer's module with them."""

    name: str
    arguments: str = ""
    peer: str | None = None
    tuned: dict[str, float] = field(default_factory=dict)  # where `--tune` starts, and last ended
    slow: bool = False  # runs once, whatever the number of seeds
    python: str | None = None  # a peer's interpreter, if it has one of its own


@dataclass(frozen=True)
class Race:
    entrants: list[Entrant]  # the first sets the time that the others are compared with
    test_rows: int = 10_000


DEFAULT = Entrant("manyclass")


def limited(seconds: float) -> Entrant:
    return Entrant(f"manyclass `--time-limit {seconds}`", f"--time-limit {seconds}")


def sharded(shards: int) -> Entrant:
    return Entrant(f"manyclass `--shards {shards}`", f"--shards {shards}")


def torch(share: float, epochs: int, lr: float, slow: bool = False) -> Entrant:
    head = "full softmax" if share == 1 else f"{share:.0%} of classes"
    name = f"PyTorch, {head}, {epochs} epoch{'s' * (epochs > 1)}"
    arguments = f"torch --sample {share} --epochs {epochs}"
    return Entrant(name, arguments, "dense_peers", {"lr": lr}, slow)


def text_peer(name: str, arguments: str, slow: bool = True, **tuned: float) -> Entrant:
    return Entrant(name, arguments, "text_peers", tuned, slow)


def napkinxc(c: float, slow: bool = True) -> Entrant:
    return text_peer("napkinXC PLT, word and character TF-IDF", "napkinxc", slow, c=c)


def omikuji(trees: int, c: float, slow: bool = True) -> Entrant:
    name = f"Omikuji, {trees} tree{'s' * (trees > 1)}, word and character TF-IDF"
    return text_peer(name, f"omikuji --trees {trees}", slow, c=c)


def fasttext(loss: str, lr: float, slow: bool = True) -> Entrant:
    words = {"ova": "one-vs-all", "hs": "hierarchical softmax", "softmax": "softmax"}
    return text_peer(f"fastText, {words[loss]}, 25 epochs", f"fasttext --loss {loss}", slow, lr=lr)


LDA = Entrant("scikit-learn LinearDiscriminantAnalysis", "lda", "dense_peers")

RACES = {
    "tokens": Race(
        [
            DEFAULT,
            sharded(1),
            sharded(8),
            torch(0.1, 1, 3e-3),
            torch(0.1, 2, 3e-3),
            torch(1, 3, 1e-3, slow=True),
        ]
    ),
    "glyphs": Race([DEFAULT, limited(1), LDA, torch(1, 3, 3e-3, slow=True)]),
    "places": Race(
        [
            DEFAULT,
            limited(10),
            replace(sharded(8), slow=True),
            text_peer(
                "Omikuji, 1 tree, romanised character TF-IDF",
                "omikuji --features char --trees 1 --romanise",
            ),
            text_peer(
                "napkinXC PLT, romanised character TF-IDF",
                "napkinxc --features char --romanise --c 10",
            ),
            text_peer("fastText, hierarchical softmax, 25 epochs", "fasttext --loss hs"),
        ],
    ),
    "cooking": Race(
        [
            DEFAULT,
            limited(0.7),
            sharded(8),
            napkinxc(10, False),
            omikuji(3, 2, False),
            fasttext("ova", 0.5),
        ]
    ),
    "million": Race(
        [
            DEFAULT,
            Entrant("manyclass `--no-closed-form`", "--no-closed-form", slow=True),
            Entrant("NumPy, whitened class means", "means", "dense_peers"),
            Entrant(
                "PyTorch, 10% of classes, 1 epoch (extrapolated from 5 steps)",
                "torch --sample 0.1 --epochs 1 --steps 5",
                "dense_peers",
                slow=True,
            ),
        ],
        test_rows=2_000,
    ),
    "fashion": Race(
        [
            DEFAULT,
            sharded(8),
            Entrant("scikit-learn LogisticRegression", "logistic", "dense_peers", {"c": 0.01}),
            LDA,
            torch(1, 5, 6e-3),
        ]
    ),
    "glosses": Race([DEFAULT, limited(2), napkinxc(160), omikuji(1, 4), fasttext("hs", 1)]),
    "embeddings": Race([DEFAULT, limited(0.5), sharded(8), LDA, torch(0.1, 3, 6e-3)]),
    "packages": Race(
        [
            DEFAULT,
            sharded(8),
            text_peer("scikit-learn LinearSVC, word and character TF-IDF", "svm", c=1),
            napkinxc(20),
            fasttext("softmax", 1, False),
        ]
    ),
    "sources": Race([DEFAULT, limited(0.5), LDA, torch(0.1, 6, 6e-3)]),
    "depends": Race([DEFAULT, napkinxc(10), omikuji(1, 2)]),
    "modules": Race([DEFAULT, napkinxc(20), omikuji(1, 2), fasttext("hs", 0.5)]),
}
