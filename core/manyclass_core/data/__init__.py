"""Rows, and the readers that make them from files and Python objects."""
