"""Checks that new rows write their labels as the model does."""

import re

from manyclass_core.data.labels import UNKNOWN, WHOLE_FLOAT, positions
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import Array


def check_spelling(old: Array, names: Array) -> None:
    """Refuse names that write 7 as 7.0 where the old ones do not, or the other way round."""
    fresh = names[positions(names, old) == UNKNOWN]
    for whole, pointed in ((old, fresh), (fresh, old)):
        if len(fresh) and _all_like(WHOLE_FLOAT, pointed) and _all_like(r"-?\d+", whole):
            raise InputError(
                f"the model writes its labels like {str(old[0])!r}, but these rows like "
                f"{str(fresh[0])!r}, which would be another class; write them alike"
            )


def _all_like(pattern: str | re.Pattern[str], names: Array) -> bool:
    return all(re.fullmatch(pattern, str(name)) for name in names)
