"""Turns the names of files that stay on the workers into a run's shards."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from manyclass_core.errors import InputError
from manyclass_core.limits import MAX_SHARDS
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.conventions import DEFAULT_SHARDS
from manyclass_server.runs.driver import Driver, Session


class Searches:
    def __init__(self, driver: Driver, rejoining: float) -> None:
        self._driver = driver
        self._all_back = time.monotonic() + rejoining
        self._numbers = count(1)
        self._answered = threading.Condition()
        self._answers: dict[int, dict[Session, pb.Found]] = {}

    def ask(self, search: pb.Search, wanted: Callable[[], bool]) -> list[pb.Found]:
        """What each worker has, in the order of their names."""
        # Just after a restart, a site that had yet to rejoin would be silently left out.
        time.sleep(max(0, self._all_back - time.monotonic()))
        number = next(self._numbers)
        answers = self._answers[number] = {}
        asked = sorted(self._driver.sessions(), key=lambda session: session.name)
        order = pb.Order(search=pb.Search(train=search.train, valid=search.valid, number=number))
        try:
            for session in asked:
                session.orders.put(order)
            with self._answered:
                while silent := [session for session in asked if session not in answers]:
                    if not wanted() or silent[0] not in self._driver.sessions():
                        raise InputError(f"worker {silent[0].name} left before it named its files")
                    self._answered.wait(0.5)
        finally:
            del self._answers[number]
        return [answers[session] for session in asked]

    def answer(self, session: Session, found: pb.Found) -> None:
        with self._answered:
            self._answers.get(found.number, {})[session] = found
            self._answered.notify_all()


def shards_of(search: pb.Search, sites: Sequence[pb.Found], wanted: int) -> list[pb.Shard]:
    """`wanted` shards, or else one for each distinct file if the limit on shards allows."""
    for site in sites:
        if site.refusal:
            raise InputError(site.refusal)
    matched = {file.pattern for site in sites for file in (*site.train, *site.valid)}
    for pattern in (*search.train, *search.valid):
        if pattern not in matched:
            raise InputError(f"no worker has {pattern} in its --data folder ({len(sites)} asked)")
    names: dict[str, str] = {}
    for name, digest in sorted((file.name, file.digest) for site in sites for file in site.train):
        names.setdefault(digest, name)
    if len(names) > (wanted or MAX_SHARDS):
        groups = _grouped(names, sites, wanted)
        total = len(groups)
    else:
        groups = [[digest] for digest in names]
        total = wanted or (len(names) if len(names) > 1 else DEFAULT_SHARDS)
    shards = []
    for index, keys in enumerate(groups):
        more = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
        name, parts = (
            f"{names[keys[0]]} ({keys[0][:8]}){more}",
            len(range(index, total, len(groups))),
        )
        for part in range(parts):
            label = name + (f", part {part + 1}" if parts > 1 else "")
            source = pb.Source(keys=keys, part=part, parts=parts, options=search.train_options)
            shards.append(pb.Shard(name=label, train=source))
    _deal_validation(shards, sites, search.valid_options)
    return shards


def _grouped(digests: Iterable[str], sites: Sequence[pb.Found], wanted: int) -> list[list[str]]:
    """Each shard's files, where there are more files than shards.

    Only files that the same workers hold share a shard, so each holder can still take it.
    """
    holders = defaultdict[str, set[int]](set)
    for number, site in enumerate(sites):
        for file in site.train:
            holders[file.digest].add(number)
    together = defaultdict[frozenset[int], list[str]](list)
    for digest in digests:
        together[frozenset(holders[digest])].append(digest)
    places = list(together.values())
    total = wanted or max(DEFAULT_SHARDS, len(sites), len(places))
    if total < len(places):
        raise InputError(f"the files lie in {len(places)} places, which need a shard each")
    counts = [1] * len(places)
    for _ in range(total - len(places)):
        counts[max(range(len(places)), key=lambda at: len(places[at]) / counts[at])] += 1
    return [
        files[part::parts]
        for files, parts in zip(places, counts, strict=True)
        for part in range(parts)
    ]


def _deal_validation(shards: Sequence[pb.Shard], sites: Sequence[pb.Found], options: str) -> None:
    """Each validation file is scored once, by shards whose rows lie beside it."""
    dealt: set[str] = set()
    for site in sorted(sites, key=lambda site: sorted(file.digest for file in site.train)):
        files = {file.digest: file.name for file in site.valid if file.digest not in dealt}
        own = {file.digest for file in site.train}
        takers = [shard for shard in shards if shard.train.keys[0] in own and not shard.valid.keys]
        for part, shard in enumerate(takers if files else []):
            source = pb.Source(keys=sorted(files), part=part, parts=len(takers), options=options)
            shard.valid.CopyFrom(source)
            dealt.update(files)
    for file in (file for site in sites for file in site.valid if file.digest not in dealt):
        raise InputError(f"{file.name} lies on a worker that has no training file of its own")
