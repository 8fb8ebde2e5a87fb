"""A plan that is over in milliseconds, yet whose model shows any lost or repeated update.

Class means, found by noisy steps with momentum. It has stages, rows that travel alone, optimiser
state on the server, and transitions of two rounds, so that a resumed run repeats part of one.
"""

import time
from dataclasses import dataclass

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State, transition
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Part
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.settings import Settings

CLASSES, WIDTH, ROUNDS = 200, 16, 8


def make_rows(count=600, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)
    centres = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))
    features = centres[labels] + 0.1 * random.normal(size=(count, WIDTH))
    return Rows(features.astype(np.float32), Labels.one_each(labels))


ROWS = make_rows()


@dataclass
class Toy:
    weights: Array
    velocity: Array
    endless: bool = False
    step_size: float = 0.5
    local_steps: int = 4


def fresh(endless=False):
    return Toy(*np.zeros((2, CLASSES, WIDTH), np.float32), endless)


@transition("toy.begin")
def begin(run, state):
    yield from ()
    return stage.on(fresh())


@transition("toy.begin_endless")
def begin_endless(run, state):
    yield from ()
    return stage.on(fresh(endless=True))


@transition("toy.stage")
def stage(run, state: Toy):
    progress = run.progress
    progress.phase, progress.stage = "projected", progress.stage + 1
    progress.step_size, progress.local_steps = state.step_size, state.local_steps
    for _ in range(2):
        updates = yield Step(state.weights, state.local_steps, 0.01 * state.endless)
        velocity, touched = state.velocity.copy(), np.zeros(CLASSES, bool)
        for part in (update["pull"] for update in updates):
            velocity[part.rows] = 0.5 * velocity[part.rows] + part.values
            touched[part.rows] = True
        state.weights = state.weights + state.step_size * velocity * touched[:, None]
        state.velocity, progress.train_loss = velocity, float(np.abs(velocity).mean())
    run.best = model_of(state.weights)
    state.step_size *= 0.8
    state.local_steps += 1
    return stage.on(state) if state.endless or run.round < ROUNDS else None


class Step(Task, kind="toy.step"):
    weights: Array
    local_steps: int
    pause: float

    def returns(self):
        return {"pull": (CLASSES, WIDTH)}

    def perform(self, work):
        time.sleep(self.pause)
        rows = work.shard.rows
        batch = rows[work.random().permutation(len(rows))[: self.local_steps]]
        classes, first = np.unique(batch.labels.names[batch.labels.codes.values], return_index=True)
        work.tick(len(batch))
        return {
            "pull": Part(batch.features[first] - self.weights[classes], classes.astype(np.int32))
        }


def model_of(weights):
    encoder = DenseEncoder(np.zeros(WIDTH), np.eye(WIDTH, dtype=np.float32))
    ones = np.ones(CLASSES, np.float32)
    return Model(np.arange(CLASSES), encoder, weights, ones, ones)


def undisturbed(shards):
    """The weights that every run of `train` must reach."""
    state = State(Settings(), shards, next=begin.on(None))
    return run_in_process(state, deal(ROWS, shards)).best.weights


def train(client, shards=3, first_move=begin, data=ROWS, **arguments):
    return client.train(data, shards=shards, first_move=first_move.name, **arguments)


def reaches_the_undisturbed_model(run):
    return np.array_equal(run.result().weights, undisturbed(len(run.status().shards)))
