"""The exceptions that Tilecast raises. The extension raises them too, by name."""


class Error(Exception):
    """The base of every error from Tilecast. The message says what is wrong, where, and what to do."""


class ModelError(Error):
    """The model is malformed."""


class UnsupportedError(Error):
    """The model is valid, but Tilecast cannot compile it."""


class TargetError(Error):
    """A bad target file, name or override."""


class InputError(Error):
    """A bad argument or input array."""


class FileError(Error):
    """A file is missing, damaged or cannot be written."""


class CapacityError(Error):
    """The model does not fit the target."""


class HazardError(Error):
    """An executable has a race, a read of unwritten memory or a deadlock."""


class RunError(Error):
    """The simulated chip trapped."""


class InternalError(Error):
    """A fault in Tilecast itself."""


def explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "error: this machine ran out of memory; try a smaller model or shape"
    if isinstance(error, Error | OSError) and not isinstance(error, InternalError):
        return f"error: {error}"
    return f"internal error ({type(error).__name__}): {error}\nThis is a fault in Tilecast. Please report it."
