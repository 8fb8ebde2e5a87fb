"""Updates that are damaged, wrong, repeated or late, sent by hand over real gRPC."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

from manyclass import ManyClassError
from manyclass_core.engine.update import Part
from manyclass_core.errors import StaleLeaseError, UnreachableError
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import send
from manyclass_server.grpc import worker_service
from manyclass_server.runs import driver
from tests.rig import toy
from tests.rig.rig import until

SHAPE = (toy.CLASSES, toy.WIDTH)


class ByHand:
    """A worker that holds a lease of a run."""

    def __init__(self, rig, shards=1):
        rig.server()
        self.connection = rig.connection()
        self.orders = self.connection.receive("Join", pb.Hello(name="odd", reads=["uploads"]))
        self.run = toy.train(rig.client(), shards=shards)
        self.next_lease()

    def next_lease(self):
        orders = map(pb.Order.FromString, self.orders)
        self.lease = next(order.lease for order in orders if order.HasField("lease"))
        return self.lease

    def push(self, frames, stamp=None):
        report = pb.Frame(report=pb.Report(stamp=stamp or self.lease.stamp)).SerializeToString()
        self.connection.send("Push", iter([report, *frames]))


def update(values=None, rows=(3, 5), name="pull"):
    values = np.ones((2, toy.WIDTH), np.float32) if values is None else values
    return list(send({name: Part(values, None if rows is None else np.array(rows))}))


def ending_in(value, dtype):
    values = np.ones(SHAPE, dtype)
    values[-1, -1] = value
    return update(values, None)


def declared(*shape, dtype="F32"):
    header = pb.ArrayHeader(name="pull", dtype=dtype, shape=shape)
    return [pb.Frame(manifest=pb.Manifest(arrays=[header])).SerializeToString()]


def with_a_bit_flipped():
    *head, data, checksum = update()
    return [*head, data[:-1] + bytes([data[-1] ^ 1]), checksum]


BAD_UPDATES = {
    "cut short": (update()[:-2], "cut short"),
    "no checksum": (update()[:-1], "cut short"),
    "a frame missing": (update()[:1] + update()[2:], "shorter than"),
    "a frame twice": (update()[:2] + update()[1:], "longer than"),
    "a bit flipped": (with_a_bit_flipped(), "checksum"),
    "NaN at the end": (ending_in(np.nan, np.float32), "NaN"),
    "16-bit infinity": (ending_in(-np.inf, bfloat16), "NaN or infinity"),
    "too narrow": (update(np.ones((2, 3), np.float32)), "does not fit"),
    "too short": (update(rows=None), "does not fit"),
    "huge": (declared(2**40, toy.WIDTH), "does not fit"),
    "unknown dtype": (declared(*SHAPE, dtype="O"), "unknown dtype"),
    "rows repeated": (update(rows=(3, 3)), "row ids"),
    "rows negative": (update(rows=(-1, 3)), "row ids"),
    "rows past the end": (update(rows=(3, toy.CLASSES)), "row ids"),
    "another array": (update(name="other"), "lacks 'pull'"),
}


@pytest.mark.parametrize("kind", BAD_UPDATES)
def test_a_bad_update_is_rejected_whole_and_its_worker_named(rig, kind):
    frames, cause = BAD_UPDATES[kind]
    odd = ByHand(rig)
    with pytest.raises(ManyClassError, match=cause):
        odd.push(frames)
    assert "worker odd failed shard 0: its update was rejected" in rig.events(odd.run)
    odd.connection.close()
    rig.worker("sound")
    assert toy.reaches_the_undisturbed_model(odd.run)


def test_an_update_sent_twice_counts_once(rig):
    odd = ByHand(rig)
    odd.push(update())
    with pytest.raises(StaleLeaseError):
        odd.push(update())
    assert odd.next_lease().stamp.round == 1
    odd.push(update())
    assert odd.run.status().communication.pushes == 2


@pytest.mark.parametrize("other", [{"run": "x"}, {"incarnation": "x"}, {"round": 1}, {"shard": 1}])
def test_an_update_with_another_stamp_is_stale(rig, other):
    odd = ByHand(rig)
    stamp = pb.Stamp.FromString(odd.lease.stamp.SerializeToString())
    stamp.MergeFrom(pb.Stamp(**other))
    with pytest.raises(StaleLeaseError):
        odd.push(update(), stamp)
    odd.push(update())


def test_transfers_take_turns_and_one_that_breaks_off_gives_up_its_turn(rig, monkeypatch):
    has_turn, done, kept_waiting = threading.Event(), threading.Event(), []

    def dawdling():
        yield pb.Frame(report=pb.Report(stamp=odd.lease.stamp)).SerializeToString()
        has_turn.set()
        done.wait()

    for module in (driver, worker_service):
        monkeypatch.setattr(module, "MAX_TRANSFERS", 1)
    monkeypatch.setattr(driver.Driver, "keep_waiting", kept_waiting.append)
    odd = ByHand(rig, shards=3)
    assert odd.lease.crowded
    pool = rig.enter_context(ThreadPoolExecutor())
    pushing = pool.submit(odd.connection.send_in_turn, "Push", dawdling())
    rig.callback(done.set)
    until(has_turn.is_set)
    rig.worker("sound")
    until(lambda: kept_waiting)
    assert odd.run.status().communication.bytes_of_rows == 0
    odd.connection.close()
    assert isinstance(pushing.exception(), UnreachableError)
    assert toy.reaches_the_undisturbed_model(odd.run)


def test_an_update_after_its_lease_ended_is_stale(rig):
    odd = ByHand(rig)
    assert json.loads(odd.lease.task)["reads"] == ["weights"]
    odd.orders.close()
    until(lambda: "worker odd was lost" in rig.events(odd.run))
    with pytest.raises(StaleLeaseError):
        odd.push(update())
    rig.worker("sound")
    assert toy.reaches_the_undisturbed_model(odd.run)
