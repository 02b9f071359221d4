"""What the choice of a language model's layout over devices needs to be told."""

from collections.abc import Callable
from typing import Any

from tilecast import _core
from tilecast._arguments import check_choice
from tilecast._compile import PRECISIONS, WEIGHT_FORMATS
from tilecast._target import Target


def count_layers(settings: dict[str, Any]) -> int:
    """1 if the config does not say, which rules a pipeline out."""
    for part in (settings.get("text_config"), settings):
        for key in ("num_hidden_layers", "n_layer", "n_layers", "num_layers"):
            if isinstance(part, dict) and isinstance(part.get(key), int | float) and 1 <= part[key] < 2**31:
                return int(part[key])
    return 1


def default_layout(
    make_module: Callable[[], _core.Module],
    chip: Target,
    devices: int,
    workload: _core.Workload,
    precision: str | None,
    weights: str | None,
    stack: _core.Stack | None,
) -> _core.Mesh:
    """The module is for the whole batch. Serving software keeps to the tensor axis unless it is told otherwise."""
    if devices == 1 or stack is not None:
        return _core.Mesh(devices, 1, 1, False)
    check_choice("precision", precision, PRECISIONS)
    check_choice("weights", weights, WEIGHT_FORMATS)
    return _core.choose_layout(make_module(), chip._core, devices, workload, precision, weights)
