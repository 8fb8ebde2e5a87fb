import copy

import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.settings import Settings
from tests.core.fitting import blobs


def test_shard_scores_are_those_of_the_kept_model_and_not_of_the_last_one_tried():
    valid = blobs(1000, 600, 24, seed=1)
    run = State(Settings(projected_width=4), 2)
    shards, seen = deal(as_rows(*blobs(6000, 600, 24)), 2, as_rows(*valid)), []
    run_in_process(run, shards, lambda run: seen.append(copy.deepcopy(run.progress)))
    progress = min((own for own in seen if own.valid_top1), key=lambda own: own.valid_top1)
    scores = {milestone.name: milestone.score for milestone in progress.milestones}
    assert progress.kept == "closed form" and progress.valid_top1 < scores["closed form"].top1 - 0.1
    right = sum(score.rows * score.top1 for score in progress.shard_scores)
    assert right == pytest.approx(scores["closed form"].rows * scores["closed form"].top1)
