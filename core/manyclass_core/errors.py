"""The package's own exceptions. Each message is one line, fit to show a user."""


class ManyClassError(Exception):
    """Base of every error that manyclass raises on purpose."""


class InputError(ManyClassError, ValueError):
    """Data or settings that cannot be used. Trying again will not help."""


class RowError(InputError):
    """One row is at fault. `row` counts from 0, and the message from 1."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"row {self.row + 1}: {self.cause}"


class TrainingError(ManyClassError):
    """A run ended without a model."""


class TokenError(InputError):
    """The server refused the token, or there was none to give it."""


class UnknownRunError(InputError):
    """The server has no run with this id."""


class ServerError(ManyClassError):
    """The server could not start, or could not do what was asked."""


class UnreachableError(ServerError):
    """The server did not answer. It may be back later."""


class TransferError(ServerError):
    """Arrays arrived cut short or damaged."""


class StaleLeaseError(ManyClassError):
    """The lease has ended, so its work is no longer wanted."""


def printable(text: str) -> str:
    """Names, labels and reasons come from others, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def describe(error: BaseException) -> str:
    """One line that tells any exception's cause."""
    text = printable(" ".join(str(error).split()))
    return text if isinstance(error, ManyClassError) else f"{type(error).__name__}: {text}"
