"""The largest problem that a run accepts, and where a large one begins."""

from manyclass_core.errors import InputError

MAX_CLASSES = 50_000_000
MAX_WIDTH = 16_384
MAX_SHARDS = 1024

# From here on, what a run moves follows its rows and not its classes, and a model has an index.
# With fewer, moving or scoring every class takes about as long as the rest of a round or a call.
MANY_CLASSES = 50_000


def check_size(classes: int, width: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes; the limit is {MAX_CLASSES:,}")
    if width > MAX_WIDTH:
        raise InputError(
            f"rows have {width:,} features; the limit for dense rows is {MAX_WIDTH:,}, "
            "so reduce them or give them as sparse rows"
        )


def check_shards(count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise InputError(f"shards must be from 1 to {MAX_SHARDS}, not {count}")
