"""The error for a package that comes with one of Tilecast's extras, and is missing."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tilecast._errors import UnsupportedError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Goes around the import of a package that pyproject.toml lists under `extra`."""
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(f"{purpose} needs the extra tilecast[{extra}] ({error}). {_remedy(extra)}") from None


def _remedy(extra: str) -> str:
    """Names the extra's own packages. Tilecast is not on PyPI, so no installer should be sent there for it."""
    from importlib import metadata  # slow to load

    try:
        requirements = metadata.requires("tilecast") or []
    except metadata.PackageNotFoundError:
        requirements = []
    packages = [each.partition(";")[0].strip() for each in requirements if re.search(f"extra == .{extra}.$", each)]
    command = shlex.join([sys.executable, "-m", "pip", "install", *(packages or [f".[{extra}]"])])
    return f"Add it with: {command}" if packages else f"Add it, in Tilecast's checkout, with: {command}"
