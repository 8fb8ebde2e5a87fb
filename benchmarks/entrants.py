"""Who runs in each race of `benchmarks.race`, and with what settings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entrant:
    """`manyclass train` with these arguments, or else a peer's module with them."""

    name: str
    arguments: str = ""
    peer: str | None = None
    tuned: dict[str, float] = field(default_factory=dict)  # where `--tune` starts, and last ended
    slow: bool = False  # runs once, whatever the number of seeds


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


def text_peer(name: str, arguments: str, slow: bool = True) -> Entrant:
    return Entrant(name, arguments, "text_peers", slow=slow)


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
            sharded(1),
            sharded(8),
            text_peer("Omikuji, one tree, character TF-IDF", "omikuji --features char --trees 1"),
        ],
    ),
    "cooking": Race(
        [
            DEFAULT,
            sharded(8),
            text_peer("napkinXC PLT, word and character TF-IDF", "napkinxc", slow=False),
            text_peer("Omikuji, word and character TF-IDF", "omikuji"),
            text_peer("fastText, one-vs-all, 25 epochs", "fasttext"),
        ]
    ),
    "million": Race(
        [
            DEFAULT,
            Entrant("manyclass `--no-closed-form`", "--no-closed-form"),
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
    "glosses": Race(
        [
            DEFAULT,
            text_peer("napkinXC PLT, word and character TF-IDF", "napkinxc"),
            text_peer("Omikuji, one tree, word and character TF-IDF", "omikuji --trees 1"),
            text_peer("fastText, hierarchical softmax, 25 epochs", "fasttext --loss hs"),
        ]
    ),
    "embeddings": Race([DEFAULT, sharded(8), LDA, torch(0.1, 3, 6e-3)]),
    "packages": Race(
        [
            DEFAULT,
            sharded(8),
            text_peer("scikit-learn LinearSVC, word and character TF-IDF", "svm"),
            text_peer("napkinXC PLT, word and character TF-IDF", "napkinxc"),
            text_peer("fastText, softmax, 25 epochs", "fasttext --loss softmax", slow=False),
        ]
    ),
}
