"""Where a worker's rows come from."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_rows
from manyclass_core.data.rows import Rows
from manyclass_core.engine.update import values_of
from manyclass_core.engine.work import Shard
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import under
from manyclass_proto import manyclass_pb2 as pb
from manyclass_proto.bundles import Bundle, Frames
from manyclass_proto.conventions import PATHS, UPLOADS, shortened
from manyclass_worker.data_folder import DataFolder

# A larger shard is kept in a mapped file, which the system may page out.
_IN_MEMORY = 256 << 20


@dataclass(frozen=True)
class Holdings:
    uploads: bool = True  # takes shards that the server holds
    folder: DataFolder | None = None
    rows: Mapping[str, Rows] = field(default_factory=dict)  # in memory, by name
    # Reads any path that the server names. Only for the workers of an embedded cluster.
    paths: bool = False

    def reads(self) -> list[str]:
        return [*self.rows, *[UPLOADS] * self.uploads, *[PATHS] * self.paths]

    def find(self, search: pb.Search) -> pb.Found:
        found = pb.Found(number=search.number)
        try:
            if self.folder:
                found.train.extend(self.folder.find(search.train))
                found.valid.extend(self.folder.find(search.valid))
        except (InputError, OSError) as error:
            found.refusal = shortened(str(error))
        return found

    def read(self, index: int, shard: pb.Shard) -> Shard:
        train = self._read(shard.train)
        valid = self._read(shard.valid) if shard.HasField("valid") else None
        return Shard(index, train, valid, private=bool(shard.train.keys))

    def _read(self, source: pb.Source) -> Rows:
        part, parts = source.part, source.parts or 1
        if source.keys and all(key in self.rows for key in source.keys):
            return Rows.join([self.rows[key] for key in source.keys])[part::parts]
        options = ReadOptions(**json.loads(source.options or "{}"))
        options = replace(options, image_root=None)  # A table must not lead to other files.
        if self.paths and source.paths:
            return read_rows(source.paths, options, (part, parts))
        if self.folder and source.keys and not options.labels_file:
            return self.folder.read(list(source.keys), options, (part, parts))
        raise InputError("a worker reads only data files under its --data folder")


def uploaded_shard(index: int, frames: Frames) -> Shard:
    bundle = Bundle(frames)
    arrays = values_of(
        bundle.read(Path(tempfile.gettempdir()) if bundle.size > _IN_MEMORY else None)
    )
    valid = under("valid", arrays)
    train = Rows.from_arrays(under("train", arrays))
    return Shard(index, train, Rows.from_arrays(valid) if valid else None)
