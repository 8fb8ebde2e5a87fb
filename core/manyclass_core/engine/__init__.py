"""Runs any method as rounds of tasks over named arrays. Knows nothing of softmax."""
