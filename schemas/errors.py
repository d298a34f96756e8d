"""Errors that the commands print as one message. Each takes only that message, so all of them pickle."""


class KernelgroveError(Exception):
    """Something failed, and the message says what."""

    exit_status = 1


class InputError(KernelgroveError):
    """A path, file, setting or missing tool that the user has to mend."""

    exit_status = 2


class Paused(KernelgroveError):
    """The run cannot go on for now; the same command resumes it."""

    exit_status = 3
