"""Runs any recipe as rounds of tasks. Knows nothing of softmax or of models."""
