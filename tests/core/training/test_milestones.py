import pytest

from tests.core.fitting import blobs, fit


def test_shard_scores_are_those_of_the_kept_model_and_not_of_the_last_one_tried():
    valid = blobs(1000, 600, 24, seed=1)
    progress = fit(*blobs(6000, 600, 24), shards=2, valid=valid, projected_width=4).progress
    scores = {milestone.name: milestone.score for milestone in progress.milestones}
    assert (
        progress.kept == "closed form" and progress.valid_top1 < scores["closed form"].top1 - 0.02
    )
    right = sum(score.rows * score.top1 for score in progress.shard_scores)
    assert right == pytest.approx(scores["closed form"].rows * scores["closed form"].top1)
