"""A made-up history, far longer than a test could train for."""

import time

from manyclass_core.status import Communication, Effort, RoundRecord, RunStatus

SPIKE = 99.0  # the training loss of one round in the middle


def record_long_run(store, rounds, workers=1, id="long", **facts):
    """Write an ended run into a server's store, and give its id."""
    names = [f"worker-{number}" for number in range(workers)]
    (files := store.scratch / id).mkdir()
    shards = [f"shard {number}" for number in range(workers)]
    store.add(RunStatus(id=id, name="made up", created=time.time(), shards=shards), b"", files)
    for round in range(1, rounds + 1):
        stage, judged = 1 + round // 50, round - round % 10
        progress = {
            "seconds": round / 3,
            "phase": "projected" if round < 0.8 * rounds else "finish",
            "stage": stage,
            "local_steps": 4 + stage,
            "step_size": 0.5 / stage,
            "train_loss": SPIKE if round == rounds // 2 + 1 else 2 + 40 / (round + 9),
            "valid_loss": 3 + 30 / (judged + 9),
            "valid_top1": judged / (2 * judged + 99),
            "steps": 20 * round,
            "communication": Communication(round, *[round * workers] * 2, *[round << 20] * 2),
        }
        efforts = dict.fromkeys(names, Effort(1000, 1 / 6, 1 / 9, 1 / 18))
        store.add_round(
            id, RoundRecord(round, "made up", workers=efforts, holders=names, **progress)
        )
    store.end(id, [], state="succeeded", round=rounds, fraction=1.0, **progress, **facts)
    return id
