"""From a module or a .pt2 file to an exported program in the ops that have translations."""

import io
import logging
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tilecast._errors import FileError, InputError, ModelError, UnsupportedError
from tilecast._frontends.files import STATE_DICT_REMEDY, map_file
from tilecast._frontends.torch.node import translation_of
from tilecast._frontends.torch.origins import user_line

# Ops without a translation that PyTorch can spell in others, but does not by default.
_ALSO_DECOMPOSED = [
    "col2im",
    "im2col",
    "linalg_cross",
    "logaddexp",
    "logaddexp2",
    "narrow_copy",
    "view_copy",
    "permute_copy",
    "unbind_copy",
    "dist",
    "as_strided_copy",
]


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch's notes and tracebacks about its own tracing would bury the one message that matters."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _summary(error: BaseException) -> str:
    first_paragraph = str(error).strip().split("\n\n")[0]
    return f"{type(error).__name__}: {' '.join(first_paragraph.split())[:500]}"


def _arguments(module: torch.nn.Module, example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example_inputs is None:
        raise InputError("a torch.nn.Module needs example_inputs, as in example_inputs=(torch.zeros(1, 3, 224, 224),)")
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = (example_inputs,)
    if not isinstance(example_inputs, tuple | list | Mapping):
        raise InputError(
            f"example_inputs must be a tuple of tensors, or a dict of them, not a {type(example_inputs).__name__}"
        )
    device = "meta" if any(weight.is_meta for weight in [*module.parameters(), *module.buffers()]) else None

    # One tensor given for two inputs would be traced as one input.
    def fresh(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(device, copy=True)

    by_name = isinstance(example_inputs, Mapping)
    copies = pytree.tree_map_only(torch.Tensor, fresh, dict(example_inputs) if by_name else tuple(example_inputs))
    return ((), copies) if by_name else (copies, {})


def export(module: torch.nn.Module, example_inputs: Any) -> ExportedProgram:
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError("TorchScript is not supported; give the torch.nn.Module that it was made from")
    module = getattr(module, "_orig_mod", module)  # from under torch.compile
    arguments, keywords = _arguments(module, example_inputs)
    try:
        with _quietly(), torch.no_grad():
            return torch.export.export(module, arguments, keywords, strict=False)
    except Exception as error:
        message = f"torch.export cannot trace the module with these example_inputs{user_line(error)}: {_summary(error)}"
        if "DataDependent" in type(error).__name__:
            remedy = "Python cannot branch on a tensor's values here, so use torch.where or torch.cond"
            raise UnsupportedError(f"{message.partition(' (unhinted')[0]}. {remedy}") from error
        raise ModelError(message) from error


def load(path: Path) -> ExportedProgram:
    map_file(path, "the model")
    if not zipfile.is_zipfile(path):
        raise FileError(f"'{path}' is not a .pt2 archive, or is cut short; save it again with torch.export.save")
    try:
        with _quietly(), path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        if _holds_pickle(path):
            raise FileError(f"'{path}' is from torch.save, such as a state dict. {STATE_DICT_REMEDY}") from error
        raise FileError(
            f"PyTorch {torch.__version__} cannot load '{path}', which is damaged, from another version, or uses types "
            f"or ops whose package is not imported; export it again, or import that package first ({_summary(error)})"
        ) from error


def _holds_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError):
        return False


def decompose(program: ExportedProgram) -> ExportedProgram:
    """Removes in-place updates, and spells ops in Core ATen unless they have a translation of their own."""
    table = dict(torch.export.default_decompositions().materialize())
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    try:
        with _quietly():
            return program.run_decompositions({op: how for op, how in table.items() if not translation_of(op)})
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot lower the model to Core ATen: {_summary(error)}") from error
