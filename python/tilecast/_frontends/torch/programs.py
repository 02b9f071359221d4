"""From a module or a .pt2 file to an exported program in the ops that have translations."""

import copy
import io
import logging
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
import torch._dynamo.convert_frame
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tilecast._errors import Error, FileError, InputError, ModelError, UnsupportedError
from tilecast._frontends.files import STATE_DICT_REMEDY, map_file
from tilecast._frontends.torch.node import translation_of
from tilecast._frontends.torch.origins import WRAPPED, user_line
from tilecast._frontends.torch.structures import is_record
from tilecast._frontends.torch.weights import memory_of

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


def exclusively() -> AbstractContextManager[Any]:
    """PyTorch traces, loads and decomposes through global variables, so threads take turns, with Dynamo's too."""
    lock: AbstractContextManager[Any] = torch._dynamo.convert_frame.compile_lock
    return lock


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch's notes and tracebacks about its own tracing would bury the one message that matters."""
    with exclusively(), warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        before = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            with torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            logging.disable(before)


def summary(error: BaseException) -> str:
    first_paragraph = str(error).replace(f"{WRAPPED}.", "").strip().split("\n\n")[0]
    return f"{type(error).__name__}: {' '.join(first_paragraph.split())[:500]}"


def user_path(name: str) -> str:
    return name.removeprefix(f"{WRAPPED}.")


def arguments_of(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example_inputs is None:
        raise InputError("a torch.nn.Module needs example_inputs, as in example_inputs=(torch.zeros(1, 3, 224, 224),)")
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    if isinstance(example_inputs, tuple | list):
        return tuple(example_inputs), {}
    if isinstance(example_inputs, torch.Tensor) or is_record(example_inputs):
        return (example_inputs,), {}
    raise InputError(
        f"example_inputs must be a tuple of tensors, or a dict of them, not a {type(example_inputs).__name__}"
    )


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError("TorchScript is not supported; give the torch.nn.Module that it was made from")
    return getattr(module, "_orig_mod", module)  # from under torch.compile


def _blank_like(tensor: torch.Tensor, device: Any) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def export(module: torch.nn.Module, example_inputs: Any) -> ExportedProgram:
    return export_call(unwrapped(module), *arguments_of(example_inputs))


def export_call(module: torch.nn.Module, arguments: Any, keywords: Any) -> ExportedProgram:
    is_meta = any(weight.is_meta for weight in [*module.parameters(), *module.buffers()])

    # One tensor given for two inputs would be traced as one input. Its strides decide which ops give views.
    def fresh(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise UnsupportedError("an input is a sparse, nested or quantised tensor; give a dense one")
        return _blank_like(tensor, "meta" if is_meta else tensor.device)

    try:
        with _quietly():
            return torch.export.export(
                module, *pytree.tree_map_only(torch.Tensor, fresh, (arguments, keywords)), strict=False
            )
    except Error:
        raise
    except Exception as error:
        message = f"torch.export cannot trace the module with these example_inputs{user_line(error)}: {summary(error)}"
        if "DataDependent" in type(error).__name__:
            remedy = "Python cannot read a tensor's values here; use torch.where, torch.cond or torch._assert_async"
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
            f"or ops whose package is not imported; export it again, or import that package first ({summary(error)})"
        ) from error


def _holds_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError):
        return False


def holding(program: ExportedProgram, tensors: Mapping[str, torch.Tensor]) -> ExportedProgram:
    copied = copy.copy(program)
    copied._state_dict = {name: tensors.get(name, each) for name, each in program.state_dict.items()}
    copied._constants = {name: tensors.get(name, each) for name, each in program.constants.items()}
    return copied


def _sharing_memory(program: ExportedProgram) -> dict[str, torch.Tensor]:
    held = (program.state_dict | program.constants).items()
    tensors = {name: each for name, each in held if type(each) is torch.Tensor and each.layout == torch.strided}
    counts = Counter(map(memory_of, tensors.values()))
    return {name: each for name, each in tensors.items() if counts[memory_of(each)] > 1}


def decompositions() -> dict[Any, Any]:
    table = dict(torch.export.default_decompositions().materialize())
    table |= torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    return {op: how for op, how in table.items() if not translation_of(op)}


def decompose(program: ExportedProgram) -> ExportedProgram:
    """Removes in-place updates, and spells ops in Core ATen unless they have a translation of their own."""
    try:
        with _quietly():
            # PyTorch fails if a buffer that is updated shares its memory, even with itself under another name.
            shared = _sharing_memory(program)
            apart = holding(program, {name: _blank_like(each, each.device) for name, each in shared.items()})
            return holding(apart.run_decompositions(decompositions()), shared)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot lower the model to Core ATen: {summary(error)}") from error
