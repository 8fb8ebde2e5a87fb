"""One module a container. Each gives Rows, by way of `tables` if it has columns."""
