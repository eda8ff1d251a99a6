"""Failures that a user can act on. The command line prints them without a traceback."""


class GaussLockError(Exception):
    """Base class. The message names the cause and the remedy."""

    exit_status = 2


class InputError(GaussLockError, ValueError):
    """A file, directory or setting cannot be used."""


class DamagedFileError(InputError):
    """A file that GaussLock stored is truncated, or does not match its checksum."""


class StorageError(GaussLockError):
    """A file could not be written. Its previous content is intact."""


class DivergedError(GaussLockError):
    """A loss or gradient was not finite, so the optimizer step was not applied."""
