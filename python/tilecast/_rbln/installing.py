"""Makes `import rebel` give the stand-in, in this process alone."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from tilecast._arguments import PathLike
from tilecast._errors import InputError
from tilecast._extras import needs_extra
from tilecast._rbln import card_check, machine
from tilecast._target import Target

_PACKAGE = "rebel"
_DISTRIBUTION = "rebel-compiler"
_NOTICE = "tilecast: rebel is Tilecast's stand-in. No card is used: all results and times are simulated."


class _Finder:
    """Finds and loads the stand-in's modules. PyTorch is imported only with them."""

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        if name == card_check.MODULE:
            return card_check.relaxed_spec(path)
        if name not in (_PACKAGE, f"{_PACKAGE}.compile_context"):
            return None
        return ModuleSpec(name, self, origin="tilecast", is_package=name == _PACKAGE)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        with needs_extra("torch", _PACKAGE):
            import torch  # noqa: F401
        from tilecast._rbln.package import fill

        fill(module)


_FINDER = _Finder()


def _real_sdk() -> str | None:
    """Where it is. Nothing of it is imported."""
    if _PACKAGE in sys.modules:
        return str(getattr(sys.modules[_PACKAGE], "__file__", None) or "rebel is already imported")
    spec = importlib.util.find_spec(_PACKAGE)
    if spec is not None and spec.origin is not None:  # a mere folder of that name has none
        return spec.origin
    from importlib import metadata  # slow to load

    return next((f"{_DISTRIBUTION} {each.version}" for each in metadata.distributions(name=_DISTRIBUTION)), None)


def _take_over(*, force: bool) -> None:
    if (place := _real_sdk()) is not None and not force:
        raise InputError(
            f"Rebellions' SDK is installed here ({place}), and simulated results could be taken "
            "for a card's. To simulate all the same, give --force, or call install(force=True)"
        )
    if _PACKAGE in sys.modules and "optimum.rbln" in sys.modules:
        raise InputError("optimum.rbln is already imported, with another rebel; call install() before importing it")
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.meta_path.insert(0, _FINDER)
    print(_NOTICE, file=sys.stderr)


def install(
    *,
    npu: PathLike | Target | None = None,
    devices: int | None = None,
    precision: str | None = None,
    force: bool = False,
) -> None:
    """Provides the package `rebel` to this process. Call it before importing `optimum.rbln`.

    A later call changes only the settings that it gives.

    Args:
        npu: The card, where a script names none: "RBLN-CA22", or a target that is based on "atom" or "rebel100". By
            default the variable TILECAST_NPU, or else "RBLN-CA22".
        devices: How many devices the machine has. By default TILECAST_NPU_DEVICES, or else 16.
        precision: "dlf16", "f16", "bf16" or "f32". By default TILECAST_NPU_PRECISION, or else the chip's 16-bit type.
        force: Goes ahead even if the real SDK is installed.
    """
    settings = machine.checked_settings(npu, devices, precision)
    if _FINDER not in sys.meta_path:
        _take_over(force=force)
    machine.choose(settings)
