"""Rows, and the two ways in: `read` for files, and `objects` for what Python holds."""
