"""A plan that is over in milliseconds, yet whose model shows any lost or repeated update.

Class means, found by noisy steps with momentum. It has stages, rows that travel alone, optimiser
state on the server, and moves of two rounds, so that a resumed run repeats part of one.
"""

import time

import numpy as np

from manyclass_core.data.labels import Labels
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State, move
from manyclass_core.engine.registry import name_of
from manyclass_core.engine.task import Part, Task
from manyclass_core.engine.work import worker_half
from manyclass_core.model.encoders.dense import DenseEncoder
from manyclass_core.model.model import Model
from manyclass_core.settings import Settings

CLASSES, WIDTH, ROUNDS = 200, 16, 8


def make_rows(count=600, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)
    centres = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))
    features = centres[labels] + 0.1 * random.normal(size=(count, WIDTH))
    return Rows(features.astype(np.float32), Labels.one_each(labels))


ROWS = make_rows()


@move
def begin(state):
    yield from ()
    state.board.put("weights", np.zeros((CLASSES, WIDTH), np.float32))
    state.board.put("velocity", np.zeros((CLASSES, WIDTH), np.float32))
    state.notes |= {"step_size": 0.5, "local_steps": 4}
    return stage


@move
def begin_endless(state):
    state.notes["endless"] = True
    return (yield from begin(state))


@move
def stage(state):
    notes, progress = state.notes, state.progress
    progress.phase, progress.stage = "projected", progress.stage + 1
    progress.step_size, progress.local_steps = notes["step_size"], notes["local_steps"]
    for _ in range(2):
        arguments = {"local_steps": notes["local_steps"], "pause": 0.01 * ("endless" in notes)}
        updates = yield Task(name_of(step), ("weights",), {"pull": (CLASSES, WIDTH)}, {}, arguments)
        velocity, touched = state.board["velocity"].copy(), np.zeros(CLASSES, bool)
        for part in (update["pull"] for update in updates):
            velocity[part.rows] = 0.5 * velocity[part.rows] + part.values
            touched[part.rows] = True
        weights = state.board["weights"] + notes["step_size"] * velocity * touched[:, None]
        state.board.put("weights", weights, changed=touched)
        state.board.put("velocity", velocity)
        progress.train_loss = float(np.abs(velocity).mean())
    state.best = model_of(weights)
    notes["step_size"] *= 0.8
    notes["local_steps"] += 1
    return stage if "endless" in notes or state.round < ROUNDS else None


@worker_half
def step(work, local_steps, pause):
    time.sleep(pause)
    rows, weights = work.shard.rows, work.arrays["weights"]
    batch = rows[work.random().permutation(len(rows))[:local_steps]]
    classes, first = np.unique(batch.labels.names[batch.labels.codes.values], return_index=True)
    work.tick(len(batch))
    return {"pull": Part(batch.features[first] - weights[classes], classes.astype(np.int32))}


def model_of(weights):
    encoder = DenseEncoder(np.zeros(WIDTH), np.eye(WIDTH, dtype=np.float32))
    ones = np.ones(CLASSES, np.float32)
    return Model(np.arange(CLASSES), encoder, weights, ones, ones)


def undisturbed(shards):
    """The weights that every run of `train` must reach."""
    state = State(Settings(), shards, next_move=name_of(begin))
    return run_in_process(state, deal(ROWS, shards)).best.weights


def train(client, shards=3, first_move=begin, data=ROWS, **arguments):
    return client.train(data, shards=shards, first_move=name_of(first_move), **arguments)


def reaches_the_undisturbed_model(run):
    return np.array_equal(run.result().weights, undisturbed(len(run.status().shards)))
