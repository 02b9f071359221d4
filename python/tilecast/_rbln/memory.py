"""What an `RBLNCompiledModel` says of its memory, read from its executable, and how its caches are resized.

Sizes are bytes of DRAM. A *node* is a device.
"""

import reprlib
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

from tilecast import _core
from tilecast._arguments import checked_integer
from tilecast._errors import InputError
from tilecast._rbln.family import Family
from tilecast._rbln.files import Label

_STATICS = "DramTensor"  # optimum-rbln knows this key, and adds up the others


def _static_bytes(layout: _core.DramLayout, names: Container[str]) -> int:
    return sum(state.size_bytes for state in layout.states if state.name in names)


class AnswersForMemory:
    _label: Label
    _family: Family

    def get_alloc_per_chiplet_by_key(self) -> dict[str, list[list[int]]]:
        """For each kind of contents, by node and chiplet.

        The graphs of a CompileContext share all their memory. One of them reports it, so that their sum is true.
        """
        statics = self._family.static_shapes()
        kinds: dict[str, Callable[[_core.DramLayout], int]] = {
            "Programs": lambda each: each.weights_offset,
            "Weights": lambda each: each.state_offset - each.weights_offset,
            _STATICS: lambda each: _static_bytes(each, statics),
            "Work": lambda each: each.slots_offset - each.state_offset - _static_bytes(each, statics),
            "InputsAndOutputs": lambda each: each.slot_bytes,
        }
        reports = self._label.entry == min(self._family.executable().entries)
        return {kind: self._by_node(size if reports else lambda _: 0) for kind, size in kinds.items()}

    def get_alloc_per_node_by_key(self) -> dict[str, list[int]]:
        return {kind: list(map(sum, nodes)) for kind, nodes in self.get_alloc_per_chiplet_by_key().items()}

    def exp_get_dram_tensor_sizes(self) -> dict[str, list[list[int]]]:
        """For each static tensor of the CompileContext, by node and chiplet."""
        nodes = self._by_node(lambda layout: {state.name: state.size_bytes for state in layout.states})
        return {name: [[each.get(name, 0) for each in node] for node in nodes] for name in self._family.static_shapes()}

    def exp_multiply_buffer_size(self, factors: Mapping[str, int]) -> None:
        """Gives each of these paged caches so many times its blocks."""
        self.exp_rescale_buffer_size({name: (factor, 1) for name, factor in _checked_mapping(factors).items()})

    def exp_rescale_buffer_size(self, ratios: Mapping[str, tuple[int, int]]) -> None:
        """Likewise, by a numerator and a denominator.

        A caller resizes the graphs of a CompileContext one by one, though they have one cache. So a ratio applies to
        the blocks that this graph was last given, and all graphs take the result.
        """
        known, shapes = self._label.statics, {}
        for name, ratio in _checked_mapping(ratios).items():
            if name not in known:
                raise InputError(f"there is no static tensor {name!r}; this graph has {reprlib.repr(list(known))}")
            if not isinstance(ratio, tuple | list) or len(ratio) != 2:
                raise InputError(f"the ratio for {name!r} must be a pair such as (3, 2), not {reprlib.repr(ratio)}")
            above, below = (checked_integer(f"each factor for {name!r}", each, 1) for each in ratio)
            blocks, *others = known[name] or [1]
            if blocks * above % below:
                raise InputError(f"{above}/{below} of the {blocks} blocks of {name!r} is not a whole number")
            shapes[name] = [blocks * above // below, *others]
        self._family.resize(shapes)
        self._label = replace(self._label, statics=known | shapes)

    def _by_node(self, size: Callable[[_core.DramLayout], Any]) -> list[list[Any]]:
        executable = self._family.executable()
        sizes = list(map(size, executable._core.chiplets))
        count = len(sizes) // executable.devices
        return [sizes[first : first + count] for first in range(0, len(sizes), count)]


def _checked_mapping(given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"sizes are changed by a dict whose keys name static tensors, not {reprlib.repr(given)}")
    return given
