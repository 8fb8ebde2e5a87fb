import numpy as np
import pytest

from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model


@pytest.fixture
def random_model():
    def build(classes=50, width=12):
        random = np.random.default_rng(0)
        return Model(
            classes=np.arange(classes) * 3,
            encoder=DenseEncoder(
                random.normal(size=width), random.random((width, width), "f4") / 3
            ),
            weights=random.standard_normal((classes, width), np.float32),
            bias=random.standard_normal(classes, np.float32),
            counts=np.ones(classes, np.float32),
        )

    return build
