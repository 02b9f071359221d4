"""`rebel.compile_from_torch` and `rebel.RBLNCompiledModel`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from tilecast import _core
from tilecast._arguments import PathLike, checked_integer, checked_path
from tilecast._errors import InputError, UnsupportedError
from tilecast._rbln import machine
from tilecast._rbln.context import CompileContext
from tilecast._rbln.family import Family
from tilecast._rbln.files import Label, open_file, save_file
from tilecast._rbln.linking import Linker, Options
from tilecast._rbln.memory import AnswersForMemory
from tilecast._rbln.missing import NamesWhatItLacks, refuse_arguments
from tilecast._rbln.tracing import checked_buckets, checked_examples

if TYPE_CHECKING:
    from tilecast._rbln.runtime import Runtime


class RBLNCompiledModel(AnswersForMemory, NamesWhatItLacks):
    """One graph, from `compile_from_torch` or from the file that it was saved in."""

    def __init__(self, path: PathLike, **others: Any) -> None:
        refuse_arguments("RBLNCompiledModel", others)
        self._label, self._family = open_file(Path(checked_path("path", path)), self)

    @classmethod
    def _of(cls, label: Label, family: Family) -> "RBLNCompiledModel":
        made = cls.__new__(cls)
        made._label, made._family = label, family
        return made

    def save(self, path: PathLike, **others: Any) -> None:
        refuse_arguments("RBLNCompiledModel.save", others)
        save_file(Path(checked_path("path", path)), self._label, self._family)

    def create_runtime(self, **options: Any) -> "Runtime":
        from tilecast._rbln.runtime import Runtime

        return Runtime(self, **options)

    def __repr__(self) -> str:
        return f"<rebel.RBLNCompiledModel {self._label.entry}, simulated by Tilecast>"


class _Alone(Linker):
    """A graph without a context is finished at once, and lets go of its module."""

    def __init__(self, linker: Linker) -> None:
        super().__init__(None)
        self._revision, self._executable = linker.latest()


def _checked_count(num_devices: object, tensor_parallel_size: object) -> int:
    if None not in (num_devices, tensor_parallel_size) and num_devices != tensor_parallel_size:
        raise InputError("num_devices and tensor_parallel_size are two names for one count, but differ; give one")
    given = tensor_parallel_size if num_devices is None else num_devices
    return 1 if given is None else checked_integer("num_devices", given, 1, _core.MAX_DEVICES)


def compile_from_torch(
    mod: torch.nn.Module,
    input_info: Any = None,
    example_inputs: Any = None,
    *,
    npu: str | None = None,
    num_devices: int | None = None,
    tensor_parallel_size: int | None = None,
    compile_context: CompileContext | None = None,
    **others: Any,
) -> RBLNCompiledModel:
    """`input_info` lists each input's name, shape and type. A list of such lists compiles each, as buckets."""
    refuse_arguments("compile_from_torch", others)
    if os.environ.get("RBLN_QUANT_BITS"):  # an argument in all but name
        raise UnsupportedError(
            "Tilecast's stand-in does not follow RBLN_QUANT_BITS, which optimum-rbln sets for weights='int4'; "
            "compile without that quantisation, or give the checkpoint to tilecast.LLM"
        )
    if not isinstance(mod, torch.nn.Module):
        raise InputError(f"compile_from_torch takes a torch.nn.Module, not a {type(mod).__name__}")
    if not isinstance(compile_context, CompileContext | None):
        raise InputError(f"compile_context must be a rebel.CompileContext, not a {type(compile_context).__name__}")
    options = Options(machine.chip_for(npu), _checked_count(num_devices, tensor_parallel_size), machine.precision())
    examples = checked_examples(example_inputs)
    buckets = checked_buckets(input_info, examples)
    linker = Linker(None) if compile_context is None else compile_context._linker
    statics = {} if compile_context is None else compile_context._statics_among(buckets[0], examples)
    if any(inputs[at] != buckets[0][at] for inputs in buckets for at in statics):
        raise InputError("a static tensor has one shape; give it that in every list of input_info")
    label = Label(
        entry=linker.add(mod, buckets, statics, options),
        inputs=[each.name for at, each in enumerate(buckets[0]) if at not in statics],
        statics={name: list(linker.statics[name].shape) for name in statics.values()},
        shares_weights=compile_context is not None and compile_context.use_weight_sharing,
    )
    return RBLNCompiledModel._of(label, _Alone(linker) if compile_context is None else linker)
