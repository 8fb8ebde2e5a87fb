"""Evaluation and prediction files."""
