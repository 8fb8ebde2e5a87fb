"""Train on a Dask cluster, from partitions that stay where they are. Needs the `dask` extra."""

from manyclass.dask.training import train

__all__ = ["train"]
