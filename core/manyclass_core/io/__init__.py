"""Tensor files, and arrays that spill to disk."""
