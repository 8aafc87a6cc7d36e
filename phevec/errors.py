"""Errors that a user can act on. Each names the place, the cause and the way out, and never a patient's value."""


class PhevecError(Exception):
    """A job could not finish. The command line prints the message alone and exits with `exit_code`."""

    exit_code = 1


class SettingsError(PhevecError):
    """The site file, an override or an argument is wrong."""

    exit_code = 2


class ValidationFailed(PhevecError):
    """A job's output failed an expectation and was not published."""

    exit_code = 3


class LockHeld(PhevecError):
    """Another job is writing to the warehouse."""

    exit_code = 4


class InputError(PhevecError):
    """The CDM, or another file or query of the user's, cannot be used as it is."""

    exit_code = 5


class NotReady(PhevecError):
    """An earlier step has to run first."""

    exit_code = 6


class SetupError(PhevecError):
    """Java, a jar or a service is missing."""

    exit_code = 7


class Unsupported(InputError):
    """The data is sound but cannot support an analysis, as when nobody has a year of follow-up."""


def require_at_most(n_rows: int, limit: int, what: str, remedy: str) -> None:
    """The refusal of either engine's `collect`. `what` is the plural of the rows."""
    if n_rows > limit:
        raise InputError(f"There are more than {limit:,} {what}, the most that this job holds in memory. {remedy}")
