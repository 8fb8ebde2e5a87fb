"""Tasks and transitions by the names that the wire and checkpoints know them by."""

from importlib import import_module

# Where the names of each prefix are registered. A run loads the code of its own recipe alone.
_HOMES = {
    "start": "recipes.start",
    "folds": "training.folds",
    "dense": "recipes.dense.plan",
    "sparse": "recipes.sparse.plan",
    "parts": "recipes.parts.plan",
    "paper": "recipes.paper.plan",
    "network": "recipes.network.plan",
    "slices": "training.slices",
    "index": "training.indexing",
    "updating": "updating.continuing",
}


class Registry[Entry](dict[str, Entry]):
    def __missing__(self, name: str) -> Entry:
        if home := _HOMES.get(name.partition(".")[0]):
            import_module(f"manyclass_core.{home}")
        if name not in self:
            raise KeyError(name)
        return self[name]
