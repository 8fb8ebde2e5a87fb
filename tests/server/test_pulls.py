"""How arrays reach a worker: with its lease, by a pull, or by the rows that it asks for."""

import json

import numpy as np
import pytest

from manyclass import InputError
from manyclass_core.engine import task
from manyclass_core.errors import StaleLeaseError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, unbatched
from manyclass_worker.replica import Replica
from tests.rig import toy
from tests.server.test_pushes import ByHand, update


@pytest.fixture
def by_rows(monkeypatch):
    monkeypatch.setattr(task, "_WORTH_ASKING", 0)
    monkeypatch.setattr(toy.Step, "by_rows", lambda step: [step.weights])


def pull_rows(odd, first=0, wanted=b"\x80", lease=None, name=None):
    lease = lease or odd.lease
    (own,) = json.loads(lease.task)["by_rows"]
    request = pb.RowsRequest(stamp=lease.stamp, name=name or own, first=first, wanted=wanted)
    return Bundle(unbatched(odd.connection.receive("PullRows", request))).read()["rows"].values


def test_pulling_by_rows_gives_the_same_model(rig, request):
    expected = toy.undisturbed(3)
    request.getfixturevalue("by_rows")
    rig.server()
    rig.worker("only")
    run = toy.train(rig.client())
    assert np.array_equal(run.result().weights, expected)
    assert run.status().communication.pulls == 0


def test_the_wanted_rows_come_in_order(rig, by_rows):
    odd = ByHand(rig)
    odd.push(update(rows=(3, toy.CLASSES - 1)))
    odd.next_lease()
    assert pull_rows(odd, 2, bytes([0b11000000, 1]))[:, 0].tolist() == [0, 0.5, 0]
    assert pull_rows(odd, toy.CLASSES - 1, b"\x80\0\0")[:, 0].tolist() == [0.5]
    for first, none in ((0, b""), (2**64 - 1, b"\0")):
        assert pull_rows(odd, first, none).shape == (0, toy.WIDTH)


def test_rows_that_are_not_there_are_refused_and_the_lease_stands(rig, by_rows):
    odd = ByHand(rig)
    past = (toy.CLASSES - 1, b"\xc0"), (2**64 - 1, b"\x80"), (0, b"\xff" * 1000)
    for first, wanted in past:
        with pytest.raises(InputError, match="past the end"):
            pull_rows(odd, first, wanted)
    with pytest.raises(InputError, match="no array named 'weights'"):
        pull_rows(odd, name="weights")
    odd.push(update())


def test_a_lease_that_has_ended_pulls_nothing(rig, by_rows):
    odd = ByHand(rig)
    old = odd.lease
    odd.push(update())
    odd.next_lease()
    with pytest.raises(StaleLeaseError):
        pull_rows(odd, lease=old)
    with pytest.raises(StaleLeaseError):
        list(odd.connection.receive("Pull", pb.PullRequest(stamp=old.stamp)))


def test_a_worker_that_came_late_or_missed_rounds_pulls_what_the_news_lacks(rig, monkeypatch):
    def early(step, work):
        assert work.round != 2
        return step.perform(work)

    def late(step, work):
        if work.round == 5:
            leaving.stop()
        return step.perform(work)

    def holds(replica, versions, usual=Replica.holds):
        usable.append(usual(replica, versions))
        return usable[-1]

    usable = []
    monkeypatch.setattr(Replica, "holds", holds)
    rig.server()
    rig.worker("early", perform=early)
    leaving = rig.worker("late", perform=late)
    run = toy.train(rig.client(), shards=1)
    assert toy.reaches_the_undisturbed_model(run)
    holders = [record.holders[0] for record in run.rounds()]
    assert holders == ["early"] * 2 + ["late"] * 3 + ["early"] * 3
    assert usable.count(False) == 2 and usable.count(True) == toy.ROUNDS
