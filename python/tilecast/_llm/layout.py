"""A language model's layout over devices, where the user gives none."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tilecast import _core
from tilecast._arguments import check_choice
from tilecast._compile import PRECISIONS, WEIGHT_FORMATS
from tilecast._errors import CapacityError
from tilecast._executable import Executable
from tilecast._target import Target


def count_layers(settings: dict[str, Any]) -> int:
    """1 if the config does not say, which rules a pipeline out."""
    for part in (settings.get("text_config"), settings):
        for key in ("num_hidden_layers", "n_layer", "n_layers", "num_layers"):
            if isinstance(part, dict) and isinstance(part.get(key), int | float) and 1 <= part[key] < 2**31:
                return int(part[key])
    return 1


def default_layouts(
    make_module: Callable[[], _core.Module],
    chip: Target,
    devices: int,
    workload: _core.Workload,
    precision: str | None,
    weights: str | None,
    stack: _core.Stack | None,
) -> list[_core.Mesh]:
    """The module is for the whole batch. Serving software keeps to the tensor axis unless it is told otherwise."""
    all_tensor = _core.Mesh(devices, 1, 1, False)
    if devices == 1 or stack is not None:
        return [all_tensor]
    check_choice("precision", precision, PRECISIONS)
    check_choice("weights", weights, WEIGHT_FORMATS)
    chosen = _core.choose_layout(make_module(), chip._core, devices, workload, precision, weights)
    # The choice rests on a rough count of memory, and the tensor axis spreads weights most thinly.
    return [chosen] if chosen.tensor == devices else [chosen, all_tensor]


def first_that_fits(compile_on: Callable[[_core.Mesh], Executable], layouts: list[_core.Mesh]) -> Executable:
    for layout in layouts[:-1]:
        with suppress(CapacityError):
            return compile_on(layout)
    return compile_on(layouts[-1])
