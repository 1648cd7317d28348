"""Errors that are shown to the user as one message, without a traceback."""


class LmfmriError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(LmfmriError, ValueError):
    """A file or setting cannot be used. The message names it and says what to do."""


class IncompleteSweepError(LmfmriError):
    """Some models failed. The results of the others have been written."""


class TrackingError(LmfmriError):
    """MLflow could not be written. The store and the report are whole."""


class DamagedEntryError(LmfmriError):
    """A stored result was truncated, corrupt or gone. It no longer counts as stored."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self.key = key

    def __str__(self) -> str:
        return f"The stored {self.key} is damaged or missing. Running the sweep computes it again."


def root_cause(error: BaseException) -> BaseException:
    """Return the error that Ray has wrapped, if it has."""
    while cause := getattr(error, "cause", None):
        error = cause
    return error


def describe_failure(error: BaseException) -> str:
    """Give the cause of a failure in one line."""
    cause = root_cause(error)
    text = " ".join(str(cause).split())
    return text if isinstance(cause, LmfmriError) else f"{type(cause).__name__}: {text[:500]}"
