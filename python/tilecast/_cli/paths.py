"""Checks on the files that a command is to read and write."""

from collections.abc import Iterable
from pathlib import Path

from tilecast._errors import InputError
from tilecast._executable import RBLN_SUFFIX, starts_as_executable
from tilecast._frontends.pretrained import is_pretrained

EXECUTABLE_SUFFIX = ".tcast"


def model_path(text: str) -> Path:
    """A Path drops the `./` or the last `/` that tells a local name from one on the hub."""
    path = Path(text)
    return path.absolute() if not is_pretrained(text) and is_pretrained(path) else path


def is_executable(model: Path) -> bool:
    """By its name, so that a damaged one gets the loader's message, or else by how it starts."""
    return model.suffix.lower() in (EXECUTABLE_SUFFIX, RBLN_SUFFIX) or (model.is_file() and starts_as_executable(model))


def already_compiled(model: Path | str) -> InputError:
    return InputError(
        f"{model} is already compiled, so the compile flags cannot apply; drop them, or give the source model"
    )


def refuse_compiled(model: Path) -> None:
    if is_executable(model):
        raise InputError(f"{model} is already compiled; give the ONNX or .pt2 file")


def refuse_overwriting(sources: Iterable[Path | str | None], *outputs: Path | None) -> None:
    """A source may be a name rather than a file, as a target or a language model may."""
    read = {Path(source).resolve() for source in sources if source and Path(source).is_file()}
    written: set[Path] = set()
    for output in filter(None, outputs):
        if output.resolve() in read | written:
            other = "a file that this command reads" if output.resolve() in read else "another output"
            raise InputError(f"writing {output} would replace {other}; choose another name")
        written.add(output.resolve())
