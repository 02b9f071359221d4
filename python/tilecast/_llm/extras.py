"""The packages that only language models need."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilecast._errors import UnsupportedError


@contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UnsupportedError(f"{purpose} needs the package {error.name}: pip install 'tilecast[llm]'") from None
