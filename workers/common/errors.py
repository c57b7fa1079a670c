"""Phonerack's exception hierarchy, divided by who must act on the error."""


class PhonerackError(Exception):
    """An expected failure, whose message is fit to show without a traceback."""


class UsageError(PhonerackError):
    """The user must change the command, the config or a file that it names."""


class CodeError(PhonerackError):
    """The code under test is at fault."""


class LabError(PhonerackError):
    """An infrastructure failure: a phone, host or network is at fault. It is never a regression."""


class DeadlineExceeded(LabError):
    """A deadline passed. Callers that were timing the code under test report this as that code's failure."""


class HostError(LabError):
    """An infrastructure failure that does not count against the phone's health."""


class UnsupportedOnPhone(LabError):
    """The phone cannot run a case, so the case is skipped. Another phone might be able to run it."""


class JobAborted(PhonerackError):
    """A job cannot continue, such as for lack of time or battery, and a retry would not help."""


class Cancelled(PhonerackError):
    """The work is no longer wanted."""

    def __init__(self) -> None:
        super().__init__("cancelled")
