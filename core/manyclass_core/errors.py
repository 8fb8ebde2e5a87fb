"""The package's own exceptions. Each message is one line, fit to show a user."""


class ManyClassError(Exception):
    """Base of every error that manyclass raises on purpose."""


class InputError(ManyClassError, ValueError):
    """Data or settings that cannot be used. Trying again will not help."""


class TrainingError(ManyClassError):
    """A run ended without a model."""
