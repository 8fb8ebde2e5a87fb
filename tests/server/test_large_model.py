"""Sizes and offsets past 32 bits, wherever a model goes. Needs 10 GB of memory, 25 GB of disk."""

import numpy as np
import pytest

from manyclass import Model
from manyclass_core.engine.plan import transition
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.numerics.arrays import Array, blocks
from tests.rig import toy

CLASSES, WIDTH = 1_100_000, 1024


def model_of(weights):
    encoder = DenseEncoder(np.zeros(toy.WIDTH), np.ones((toy.WIDTH, WIDTH), np.float32))
    ones = np.ones(CLASSES, np.float32)
    return Model(np.arange(CLASSES), encoder, weights, ones, ones)


@transition("test.there_and_back")
def there_and_back(run, state):
    (update,) = yield Echo(run.init.weights)
    run.best = model_of(update["weights"].values)


class Echo(Task, kind="test.echo"):
    weights: Array

    def returns(self):
        return {"weights": self.weights.shape}

    def perform(self, work):
        return {"weights": Part(self.weights)}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_model_over_4_gib_is_uploaded_pulled_pushed_saved_and_downloaded_bit_for_bit(
    rig, tmp_path
):
    weights = np.random.default_rng(0).random((CLASSES, WIDTH), np.float32)
    assert weights.nbytes > 2**32
    path = tmp_path / "model.safetensors"
    model_of(weights).save(path)

    rig.server()
    rig.worker("only")
    run = toy.train(rig.client(), shards=1, first_move=there_and_back, init=path)
    path.unlink()
    traffic = run.wait().communication
    assert min(traffic.bytes_down, traffic.bytes_up) > weights.nbytes
    run.download(path)
    run.delete()

    returned = Model.load(path).weights
    path.unlink()
    assert returned.shape == weights.shape
    for block in blocks(CLASSES, 4096):
        assert np.array_equal(returned[block].view(np.uint32), weights[block].view(np.uint32))
