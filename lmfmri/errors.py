"""Errors that are shown to the user as one message, without a traceback."""


class LmfmriError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(LmfmriError, ValueError):
    """A file or setting cannot be used. The message names it and says what to do."""


class IncompleteSweepError(LmfmriError):
    """Some models failed. The results of the others have been written."""
