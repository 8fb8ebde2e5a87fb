"""The `manyclass` command."""
