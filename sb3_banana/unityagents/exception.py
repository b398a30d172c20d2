"""The errors of the course's client."""


class UnityException(Exception):
    """The base of all of them."""


class UnityEnvironmentException(UnityException):
    """The environment cannot start, has failed, or is closed."""


class UnityActionException(UnityException):
    """``step`` was given a wrong action, or was called outside an episode."""


class UnityTimeOutException(UnityException):
    """A real player never connected, or has stopped answering."""
