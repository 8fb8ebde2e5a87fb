"""What the programs that write tables say in them about their columns."""

import json
import re
from typing import Any

import pyarrow as pa

# As a feature, a saved index would give away the order of the rows.
_INDEX = re.compile(
    r"\s*|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|index|level_0|\.\.\.1"
)


def indexes(schema: pa.Schema) -> set[str]:
    """The columns that are a data frame's index."""
    named = _at(_json(schema, b"pandas"), "index_columns") or ()
    return {name for name in schema.names if _INDEX.fullmatch(name) or name in named}


def class_names(schema: pa.Schema, column: str) -> list[str]:
    """What Hugging Face's ClassLabel, or Spark's StringIndexer, calls 0, 1, 2 and so on."""
    features = _at(_json(schema, b"huggingface"), "info", "features")
    feature = _at(features, column) or _at(features, *column.split("."))
    fields = _at(_json(schema, b"org.apache.spark.sql.parquet.row.metadata"), "fields") or ()
    spark = (_at(f, "metadata", "ml_attr", "vals") for f in fields if _at(f, "name") == column)
    names = _at(feature, "names") or next(spark, None)
    return list(map(str, names)) if isinstance(names, list) else []


def _json(schema: pa.Schema, key: bytes) -> Any:
    return json.loads((schema.metadata or {}).get(key, b"null"))


def _at(tree: Any, *keys: str) -> Any:
    """Through any lists on the way, which Hugging Face has spelled in two ways."""
    for key in keys:
        while isinstance(tree, list) or (
            isinstance(tree, dict) and "_type" in tree and key not in tree
        ):
            tree = tree.get("feature") if isinstance(tree, dict) else next(iter(tree), None)
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
