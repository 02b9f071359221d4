"""A family's *source* is its traced programs and their weights.

Every address in an executable is fixed, so a cache of another size means compiling again. A family whose caches may be
resized therefore saves its source beside its .rbln files. Nothing but resizing reads it.
"""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from tilecast._errors import FileError
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.states import Program

_FORMAT = 1


def source_path(folder: Path, identity: str | None) -> Path:
    return folder / f"for_resizing_{Path(identity or '').name[:8]}.pt"


def stored_program(program: Program) -> dict[str, Any]:
    """The weights are apart from the graph, so that the file has those of all graphs once."""
    held = program.core.state_dict | program.core.constants
    weights = {name: each.detach() for name, each in held.items() if isinstance(each, torch.Tensor)}
    blanks = {name: torch.empty_like(each, device="meta") for name, each in weights.items()}
    blanks |= {name: torch.nn.Parameter(blanks[name], False) for name in program.core.graph_signature.parameters}
    bare, archive = programs.holding(program.core, blanks), io.BytesIO()
    bare._example_inputs = None
    with programs._quietly():
        torch.export.save(bare, archive)
    return {"graph": torch.frombuffer(bytearray(archive.getvalue()), dtype=torch.uint8), "weights": weights}


def restored_program(stored: Mapping[str, Any]) -> Program:
    with programs._quietly():
        core = programs.holding(torch.export.load(io.BytesIO(stored["graph"].numpy().tobytes())), stored["weights"])
    program = Program(core, [])
    program.core = core  # it was decomposed before it was saved
    return program


def write_source(path: Path, identity: str | None, contents: Mapping[str, Any]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")  # the weights may be mapped from the file that it replaces
    try:
        torch.save({"format": _FORMAT, "family": identity, **contents}, partial)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        raise FileError(f"cannot write {path}: {programs.summary(error)}") from None
    finally:
        partial.unlink(missing_ok=True)


def read_source(path: Path, identity: str | None) -> dict[str, Any]:
    remedy = "Compile the model again with the kvcache_num_blocks that you want"
    if not path.is_file():
        raise FileError(f"resizing a saved model's cache needs '{path}', which is missing. {remedy}")
    try:
        contents = torch.load(path, weights_only=True, mmap=True)
    except Exception as error:
        raise FileError(f"'{path}' is damaged ({type(error).__name__}). {remedy}") from error
    if not isinstance(contents, dict) or (contents.get("format"), contents.get("family")) != (_FORMAT, identity):
        raise FileError(f"'{path}' is from another compilation, or from a newer Tilecast. {remedy}")
    return contents
