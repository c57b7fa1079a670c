"""One error root, divided by who must act."""


class PhonerackError(Exception):
    """An expected failure, whose message is fit to show without a traceback."""


class UsageError(PhonerackError):
    """The user must change the command, the config or a file that it names."""


class CodeError(PhonerackError):
    """The code under test is at fault."""


class LabError(PhonerackError):
    """A phone, host or network is at fault. This is never a regression."""


class DeadlineExceeded(LabError):
    """A deadline passed. Callers that timed the code under test turn this into its failure."""


class HostError(LabError):
    """Lab trouble that says nothing of the phone's health."""


class UnsupportedOnPhone(LabError):
    """This phone cannot run a case, which is then skipped. Another phone might."""


class JobAborted(PhonerackError):
    """A job cannot go on, for want of time or battery, and trying again would not help."""


class Cancelled(PhonerackError):
    """The work is no longer wanted."""

    def __init__(self) -> None:
        super().__init__("cancelled")
