"""Makes a user's training script one of a run's workers."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from manyclass.client import Client
from manyclass.run import Run
from manyclass.sources import WorkerRows
from manyclass.torch.models import load
from manyclass.torch.trainer import Trainer, call_on_batch
from manyclass_core.data.rows import Rows
from manyclass_core.engine.task import Task
from manyclass_core.engine.update import Update
from manyclass_core.engine.work import Work
from manyclass_core.errors import InputError, ManyClassError, StaleLeaseError, TrainingError
from manyclass_core.limits import check_shards
from manyclass_core.process import in_background
from manyclass_core.recipes.network.plan import begin
from manyclass_core.status import RunStatus
from manyclass_worker.holdings import Holdings
from manyclass_worker.worker import Worker

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


def join(
    module: nn.Module,
    optimizer: Optimizer,
    loader: Iterable[Any],
    *,
    name: str,
    passes: float,
    shard: int = 0,
    shards: int = 1,
    valid: Iterable[Any] = (),
    loss: Callable[[Any], Tensor] | None = None,
    proximal: float = 0.0,
    max_grad_norm: float | None = None,
    time_limit: float | None = None,
    client: Client | None = None,
) -> RunStatus:
    """Work on one shard of the run called `name` until it ends, and return the run object.

    Shard 0 submits the run unless one of that name is under way, so a script that is started
    again rejoins. The module holds one `ProjectedSoftmax`, and ends as the run's best network, in
    evaluation mode. `loss(batch)` is `module(*batch)` by default. `valid` holds this shard's
    validation batches. `proximal` is 1/γ. The default client is `Client()`.
    """
    check_shards(shards)
    if not 0 <= shard < shards:
        raise InputError(f"shard must be from 0 to {shards - 1}, not {shard}")
    loss = loss or partial(call_on_batch, module)
    trainer = Trainer(module, optimizer, loader, valid, loss, passes, proximal, max_grad_norm)
    keys = [f"{name}, shard {index}" for index in range(shards)]
    with nullcontext(client) if client else Client() as client:
        run = _under_way(client, name, keys)
        if not run and shard == 0:
            rows, first = WorkerRows(*keys), begin.name
            run = client.train(rows, name=name, first_move=first, time_limit=time_limit)
        if not run:
            log.warning("waiting for shard 0 to submit a run called %r", name)
        while not run:
            time.sleep(_POLL_SECONDS)
            run = _under_way(client, name, keys)
        _work(client, run, keys[shard], trainer)
        if not (status := run.wait()).has_model:
            raise TrainingError(f"run {run.id} was {status.reason}, before its first stage ended")
        load(module.eval(), run.result())
    return status


def _under_way(client: Client, name: str, keys: list[str]) -> Run | None:
    for status in client.runs():
        if status.name == name and not status.ended:
            if status.shards != keys:
                raise _misfit(status.id, f"shards: {len(keys)} against {len(status.shards)}")
            return client.run(status.id)
    return None


def _work(client: Client, run: Run, key: str, trainer: Trainer) -> None:
    differences = []

    def perform(task: Task, work: Work) -> Update:
        # A script that was edited since the run began must leave the run as it is.
        if difference := trainer.difference(task):
            differences.append(difference)
            worker.stop()
            raise StaleLeaseError(difference)
        return trainer.perform(task, work)

    def stop_with_run() -> None:
        with suppress(ManyClassError):  # The caller hears it from `run.wait`.
            _narrate(run)
        worker.stop()

    # The loader has the rows. The server needs only to know who holds which shard.
    holdings = Holdings(uploads=False, rows={key: Rows(np.empty((0, 0)))})
    worker = Worker(client.endpoint, holdings, perform)
    in_background(stop_with_run)
    worker.work()
    if differences:
        raise _misfit(run.id, differences[0])


def _narrate(run: Run) -> None:
    """Until the run ends, log why it waits and how each stage validates."""
    reason, loss = "", None
    for status in run.watch():
        if reason != (reason := status.reason) and reason and not status.ended:
            log.warning("run %s: %s", run.id, reason)
        if loss != (loss := status.valid_loss) and not status.ended:
            scores = 100 * status.fraction, loss, 100 * (status.valid_top1 or 0)
            log.info("%.0f%% done; validation loss %.3f, top-1 %.1f%%", *scores)


def _misfit(run: str, difference: str) -> InputError:
    return InputError(
        f"this script differs from run {run}, which is under way with the same name, in "
        f"{difference}; cancel that run or choose another name"
    )
