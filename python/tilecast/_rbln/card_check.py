"""The one change to optimum-rbln, made in memory as it is imported.

It refuses a model whose `npu` is not the device's card. A simulated device is whichever card a model is compiled for,
so that check is not told the `npu`. If a later version moves the check, it refuses as on a real machine, until `--npu`
names the card.
"""

import functools
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

MODULE = "optimum.rbln.utils.runtime_utils"
_CHECK = "tp_and_devices_are_ok"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if (check := getattr(module, _CHECK, None)) is None:
            return

        @functools.wraps(check)
        def on_any_card(*arguments: Any, **keywords: Any) -> Any:
            return check(*arguments, **{name: each for name, each in keywords.items() if name != "npu"})

        setattr(module, _CHECK, on_any_card)


def relaxed_spec(path: Sequence[str] | None) -> ModuleSpec | None:
    spec = PathFinder.find_spec(MODULE, path)
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _Loader(MODULE, spec.loader.path)
    return spec
