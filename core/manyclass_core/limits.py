"""The largest problem that a run accepts."""

from manyclass_core.errors import InputError

MAX_CLASSES = 50_000_000
MAX_WIDTH = 16_384
MAX_SHARDS = 1024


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
