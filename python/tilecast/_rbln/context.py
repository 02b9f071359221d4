"""`rebel.CompileContext`."""

import reprlib
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from tilecast._errors import InputError
from tilecast._frontends.torch.weights import identity_of
from tilecast._rbln.linking import Linker
from tilecast._rbln.missing import NamesWhatItLacks, refuse_arguments
from tilecast._rbln.statics import static_from
from tilecast._rbln.tracing import Input


class CompileContext(NamesWhatItLacks):
    """Graphs that are compiled with one context share their static tensors and their equal weights on the device.

    With `use_weight_sharing`, their files share the weights too: the first that is saved in a folder holds them.
    """

    def __init__(self, use_weight_sharing: bool = False, **others: Any) -> None:
        refuse_arguments("CompileContext", others)
        self.use_weight_sharing = bool(use_weight_sharing)
        self._linker = Linker("")
        self._marked: dict[Hashable, tuple[torch.Tensor, str | None]] = {}  # holding a tensor keeps its identity unique
        self._names: dict[Hashable, str] = {}

    def mark_static_address(self, tensor: torch.Tensor, name: str | None = None, **others: Any) -> None:
        """Where this tensor is among a graph's `example_inputs`, that input stays on the device. Calls leave it out."""
        refuse_arguments("CompileContext.mark_static_address", others)
        if not isinstance(tensor, torch.Tensor) or not isinstance(name, str | None):
            raise InputError(f"mark_static_address takes a tensor and its name, not {reprlib.repr((tensor, name))}")
        self._marked.setdefault(identity_of(tensor), (tensor, name))

    def _statics_among(self, inputs: Sequence[Input], examples: Sequence[torch.Tensor] | None) -> dict[int, str]:
        """The names of the static tensors, by their positions."""
        if examples is None and self._marked:
            raise InputError(
                "this CompileContext has static tensors; give example_inputs, to say which inputs they are"
            )
        found: dict[int, str] = {}
        for at, example in enumerate(examples or []):
            if (key := identity_of(example)) not in self._marked:
                continue
            if key not in self._names:
                name, known = self._marked[key][1] or inputs[at].name, self._linker.statics
                self._names[key] = name = f"{name} #{len(known)}" if name in known else name
                known[name] = static_from(name, example)
            if self._names[key] in found.values():
                raise InputError(f"the static tensor {self._names[key]!r} is given for two inputs; give it once")
            found[at] = self._names[key]
        return found
