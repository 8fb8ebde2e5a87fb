"""The worker: pull, step, push."""
