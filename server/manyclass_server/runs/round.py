"""An open round: what its leases say, and what has been delivered."""

from dataclasses import dataclass, field

from manyclass_core.engine.plan import State
from manyclass_core.engine.store import ParameterStore
from manyclass_core.engine.task import TaskSpec
from manyclass_core.engine.update import Update
from manyclass_core.model.model import Model
from manyclass_core.status import Effort
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import send
from manyclass_server.coordination import messages as m
from manyclass_server.runs.job import Job

_SMALL_NEWS = 1 << 20  # bytes, which go with a lease in less time than a pull would take


@dataclass(eq=False)
class Round:
    job: Job
    state: State[Model]
    task: TaskSpec
    lease: pb.Lease  # what all of the round's leases share
    news: pb.Lease  # what the first that each worker gets has besides
    told: set[str] = field(default_factory=set)
    updates: dict[int, Update] = field(default_factory=dict)
    efforts: dict[str, Effort] = field(default_factory=dict)
    holders: dict[int, str] = field(default_factory=dict)
    closed: bool = False

    def stamp_of(self, lease: m.Lease) -> pb.Stamp:
        stamp = pb.Stamp(shard=lease.shard, lease=lease.number)
        stamp.MergeFrom(self.lease.stamp)
        return stamp

    def order_for(self, lease: m.Lease) -> pb.Order:
        own = pb.Lease(stamp=self.stamp_of(lease), shard=self.job.request.shards[lease.shard])
        order = pb.Order(lease=own)
        order.lease.MergeFrom(self.lease)
        if lease.worker not in self.told:
            order.lease.MergeFrom(self.news)
            self.told.add(lease.worker)
        return order


def small_news(store: ParameterStore) -> pb.Lease:
    found = {name: store.news(name, held) for name, held in sorted(store.superseded.items())}
    parts = {name: part for name, part in found.items() if part is not None}
    if not parts or sum(part.values.nbytes for part in parts.values()) > _SMALL_NEWS:
        return pb.Lease()
    since = {name: store.superseded[name] for name in parts if parts[name].rows is not None}
    return pb.Lease(news=pb.Batch(frames=send(parts, gather=True)), news_since=since)
