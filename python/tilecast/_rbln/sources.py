"""A family's *source* is its traced programs and their weights.

Every address in an executable is fixed, so a cache of another size means compiling again. A family whose caches may be
resized therefore saves its source beside its .rbln files. Nothing but resizing may read it, since `torch.export.load`
can run a file's code.
"""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tilecast._errors import FileError
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.states import Program
from tilecast._frontends.torch.weights import checksum_of
from tilecast._wording import printable

REMEDY = "Compile the model again with the kvcache_num_blocks that you want"
_FORMAT = 1


def _checksums(weights: Mapping[str, torch.Tensor]) -> dict[str, int]:
    return {name: checksum_of(each) for name, each in weights.items()}


def stored_program(program: Program) -> dict[str, Any]:
    """The weights are apart from the graph, so that the file has those of all graphs once."""
    held = program.core.state_dict | program.core.constants
    weights = {name: each.detach() for name, each in held.items() if isinstance(each, torch.Tensor)}
    blanks = {name: torch.empty_like(each, device="meta") for name, each in weights.items()}
    blanks |= {name: torch.nn.Parameter(blanks[name], False) for name in program.core.graph_signature.parameters}
    bare, archive = programs.holding(program.core, blanks), io.BytesIO()
    bare._example_inputs = None
    for node in bare.graph.nodes:
        node.meta.pop("from_node", None)  # which holds addresses, and so differs from run to run
    with programs._quietly():
        torch.export.save(bare, archive)
    graph = torch.frombuffer(bytearray(archive.getvalue()), dtype=torch.uint8)
    return {"graph": graph, "weights": weights, "checksums": _checksums(weights)}


def restored_program(stored: Mapping[str, Any]) -> Program:
    if _checksums(stored["weights"]) != stored["checksums"]:
        raise ValueError("its weights have changed")
    with programs._quietly():
        core = programs.holding(torch.export.load(io.BytesIO(stored["graph"].numpy().tobytes())), stored["weights"])
    program = Program(core, [])
    program.core = core  # it was decomposed before it was saved
    return program


def write_source(path: Path, identity: str | None, contents: Mapping[str, Any]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")  # the weights may be mapped from the file that it replaces
    try:
        with partial.open("wb") as file:  # given a path, PyTorch would store its name
            torch.save({"format": _FORMAT, "family": identity, "torch": str(torch.__version__), **contents}, file)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        raise FileError(f"cannot write {path}: {programs.summary(error)}") from None
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def reading_source(path: Path, identity: str | None) -> Iterator[dict[str, Any]]:
    """Whatever fails inside is the file's fault."""
    if not path.is_file():
        raise FileError(f"cannot resize the cache, since '{path}' is missing. {REMEDY}")
    problem = "is damaged"
    try:
        contents = torch.load(path, weights_only=True, mmap=True)
        if (contents["format"], contents["family"]) == (_FORMAT, identity):
            if contents["torch"] != str(torch.__version__):
                problem += f", or needs PyTorch {printable(contents['torch'])}, which wrote it"
            yield contents
            return
    except Exception as error:
        raise FileError(f"'{path}' {problem} ({type(error).__name__}). {REMEDY}") from error
    raise FileError(f"'{path}' is from another compilation, or from a newer Tilecast. {REMEDY}")
