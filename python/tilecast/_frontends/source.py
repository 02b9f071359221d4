"""What one graph is imported from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilecast._errors import Error
from tilecast._frontends.shapes import Shapes


@dataclass(frozen=True)
class Source:
    model: Any
    shapes: Shapes | None
    example_inputs: Any
    entry: str | None = None  # if there are several

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if self.entry is not None:
                error.args = (f"entry {self.entry!r}: {error}",)
            raise
