"""Made-up identities, for the demo and for tests."""

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.rows import Rows


def demo_rows(
    classes: int = 20_000, rows: int = 160_000, width: int = 192, test_rows: int = 5_000
) -> tuple[Rows, Rows]:
    """Training and test rows. Classes are long-tailed and differ in spread, so means fall short."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
        return random.standard_normal(shape, dtype=np.float32)

    decay = (1 + np.arange(width, dtype=np.float32) / 16) ** -0.5
    families = normal(classes // 50 + 1, width)
    centres = (families[np.arange(classes) // 50] + 0.8 * normal(classes, width)) * decay
    poses = normal(len(families), width) * decay
    popularity = 1 / (np.arange(classes) + 10.0)
    drawn = random.choice(classes, rows + test_rows - classes, p=popularity / popularity.sum())
    labels = np.concatenate([np.arange(classes), drawn])
    features = centres[labels] + 0.75 * normal(len(labels), width) * decay**0.5
    features += 1.5 * normal(len(labels), 1) * poses[labels // 50]
    everything = Rows(features, Labels.one_each(labels))
    return everything[random.permutation(rows)], everything[rows:]
