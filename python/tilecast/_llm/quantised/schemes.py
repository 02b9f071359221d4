"""What a config's `quantization_config` says: which linear layers are narrow, and in which way."""

import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tilecast._errors import ModelError, UnsupportedError
from tilecast._llm.config import Settings, check_understood

Layout = Literal["plain", "mxfp4", "awq", "gptq", "gptq_v2", "packed"]
_HEAD = r"(.*\.)?lm_head$"
_ROUTER = r".*\.(gate|router|router\.proj|shared_expert_gate)$"
_EXPERTS = r".*\.experts\."
_ANY = ""
_MX_GROUP = 32


@dataclass(frozen=True)
class Scheme:
    layout: Layout  # of the checkpoint's tensors
    codes: str  # "int4", "int8", "fp4" or "fp8"
    group: int = 0  # how many inputs share a scale; 0 for all
    block_outputs: int = 1  # and how many outputs
    has_zero_points: bool = False
    has_exponents: bool = False  # each scale is a byte of E8M0
    is_reordered: bool = False  # a group's inputs are not neighbours

    @property
    def bits(self) -> int:
        return int(self.codes[-1])


MXFP4 = Scheme("mxfp4", "fp4", _MX_GROUP, has_exponents=True)


@dataclass(frozen=True)
class Quantisation:
    """Patterns match from the start of a layer's name."""

    schemes: Sequence[tuple[re.Pattern[str], Scheme]]  # the first that matches holds
    left_wide: Sequence[re.Pattern[str]]
    notes: tuple[str, ...] = ()

    def scheme_of(self, layer: str) -> Scheme | None:
        return next((scheme for pattern, scheme in self.schemes if pattern.match(layer)), None)

    def leaves_wide(self, layer: str) -> bool:
        return any(pattern.match(layer) for pattern in self.left_wide)


def read_quantisation(config: Mapping[str, Any], own_name: Callable[[str], str]) -> Quantisation | None:
    """`own_name` turns the names of the checkpoint's tensors into the model's."""
    for holder in (Settings(config), Settings(Settings(config).section("text_config"))):
        for key in ("quantization_config", "compression_config"):
            if given := holder.section(key):
                method = given.get("quant_method", "bitsandbytes" if "load_in_8bit" in given else None)
                check_understood(f"{key}.quant_method", method, tuple(_METHODS))
                try:
                    return _METHODS[method](Settings(given), lambda layer: own_name(f"{layer}.")[:-1])
                except (ModelError, UnsupportedError) as error:
                    raise type(error)(f"{key} ({method}): {error}") from None
        # MLX's, whose tensors have layouts of their own.
        holder.require(quantization=({},))
    return None


def _patterns(*texts: str) -> list[re.Pattern[str]]:
    return [_pattern(text) for text in texts]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ModelError(f"{reprlib.repr(error.pattern)} is not a regular expression ({error.msg})") from None


def _names(settings: Settings, key: str) -> list[str]:
    names = settings.items(key)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"{key} must be a list of names, not {reprlib.repr(names)}")
    return names


def _everywhere_but_listed(
    scheme: Scheme, settings: Settings, own_name: Callable[[str], str], where: str = _ANY
) -> Quantisation:
    """A listed name is a pattern for the first parts of a layer's name, or some of its parts spelt out."""
    listed = [own_name(name) for key in ("modules_to_not_convert", "ignored_layers") for name in _names(settings, key)]
    texts = [rf"(?:{name}|(.*\.)?{re.escape(name)})(?:(?<=\.)|\.|$)" for name in listed]
    return Quantisation([(re.compile(where), scheme)], _patterns(_HEAD, _ROUTER, *texts))


def _block(settings: Settings, key: str) -> tuple[int, int]:
    """Its inputs, and its outputs."""
    outputs, inputs = settings.sizes(key, 2)
    if not (outputs and inputs):
        raise ModelError(f"{key} must hold two sizes above 0, not {[outputs, inputs]}")
    return inputs, outputs


def _group(settings: Settings) -> int:
    return max(settings.size("group_size", 128, lowest=-1), 0)


def _fp8(settings: Settings, own_name: Callable[[str], str]) -> Quantisation:
    settings.require(
        fmt=("e4m3", "float8_e4m3fn"),
        activation_scheme=("dynamic", "static"),
        scale_fmt=("float", "ue8m0"),
        expert_dtype=("fp8",),
    )
    block = _block(settings, "weight_block_size") if settings.get("weight_block_size") else (0, 1)
    return _everywhere_but_listed(Scheme("plain", "fp8", *block), settings, own_name)


def _mxfp4(settings: Settings, own_name: Callable[[str], str]) -> Quantisation:
    return _everywhere_but_listed(MXFP4, settings, own_name, _EXPERTS)


def _awq(settings: Settings, own_name: Callable[[str], str]) -> Quantisation:
    settings.default(zero_point=True)
    settings.require(bits=(4,), w_bit=(4,), version=("gemm", "GEMM"), format=("gemm", "GEMM"))
    if settings.get("backend") == "llm-awq":
        check_understood("backend", "llm-awq", ("autoawq",))
    scheme = Scheme("awq", "int4", _group(settings), has_zero_points=settings.flag("zero_point"))
    return _everywhere_but_listed(scheme, settings, own_name)


def _gptq_scheme(settings: Settings) -> Scheme:
    settings.default(sym=True)
    layouts = ("gptq", "gptq_v2")
    settings.require(
        bits=(4, 8),
        checkpoint_format=layouts,
        format=layouts,
        pack_dtype=("int32",),
        is_marlin_format=(False,),
        adapter=({},),
        rotation=(),
    )
    group = _group(settings)
    return Scheme(
        "gptq_v2" if "gptq_v2" in (settings.get("checkpoint_format"), settings.get("format")) else "gptq",
        f"int{settings.size('bits')}",
        group,
        has_zero_points=not settings.flag("sym"),
        is_reordered=group > 0 and settings.flag("desc_act") and not settings.flag("static_groups"),
    )


def _gptq(settings: Settings, own_name: Callable[[str], str]) -> Quantisation:
    """Each key of `dynamic` is a pattern. After "-:" it leaves layers wide, and otherwise it changes their settings."""
    dynamic = Settings(settings.section("dynamic"))
    skipped = [key.removeprefix("-:") for key in dynamic.given if key.startswith("-:")]
    changed = [
        (_pattern(key.removeprefix("+:")), _gptq_scheme(Settings({**settings.given, **dynamic.section(key)})))
        for key in dynamic.given
        if not key.startswith("-:")
    ]
    chosen = [each if isinstance(each, list) else [each] for each in settings.items("modules_in_block_to_quantize")]
    endings = "|".join(re.escape(str(name)) for names in chosen for name in names)
    whole = _everywhere_but_listed(_gptq_scheme(settings), settings, own_name, rf".*({endings})$")
    left_wide = [each for each in whole.left_wide if each.pattern != _HEAD or not settings.flag("lm_head")]
    return Quantisation([*changed, *whole.schemes], left_wide + _patterns(*skipped))


def _compressed_scheme(weights: Settings, packing: object) -> Scheme:
    weights.default(symmetric=True)
    packings = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
    check_understood("format", packing, (*packings, "mxfp4-pack-quantized", "mxfp8-quantized"))
    weights.require(num_bits=(4, 8), dynamic=(False,))
    is_float = weights.choice("type", ("int", "float"), "int") == "float"
    has_groups = weights.size("group_size", -1, lowest=-1) > 0
    strategy = weights.choice("strategy", ("tensor", "channel", "group", "block"), "group" if has_groups else "tensor")
    scheme = Scheme(
        "packed" if "pack" in str(packing) else "plain",
        f"{'fp' if is_float else 'int'}{weights.size('num_bits', 8)}",
        _group(weights) if strategy == "group" else 0,
        has_zero_points=not weights.flag("symmetric"),
        has_exponents=str(packing).startswith("mx"),
        is_reordered=weights.get("actorder") in ("group", "dynamic", True),
    )
    if is_float:
        weights.require(symmetric=(True,), num_bits=(4 if scheme.layout == "packed" else 8,))
    if strategy != "block":
        return scheme
    group, block_outputs = _block(weights, "block_structure")
    return replace(scheme, group=group, block_outputs=block_outputs)


def _compressed_tensors(settings: Settings, own_name: Callable[[str], str]) -> Quantisation:
    """A target is a layer's name, a pattern after "re:", or a class. They count in that order."""

    def pattern(target: str) -> str:
        if target.startswith("re:"):
            return own_name(target.removeprefix("re:"))
        return _ANY if target == "Linear" else f"{re.escape(own_name(target))}$"

    settings.require(transform_config=({},), moe_sparsity_config=({},))
    check_understood("sparsity_config.format", settings.section("sparsity_config").get("format", "dense"), ("dense",))
    groups = Settings(settings.section("config_groups"))
    targets: dict[str, Scheme] = {}
    for group in (Settings(groups.section(name)) for name in groups.given):
        if group.get("weights") is not None:
            scheme = _compressed_scheme(
                Settings(group.section("weights")), group.get("format") or settings.get("format")
            )
            targets |= dict.fromkeys(_names(group, "targets"), scheme)
    ordered = sorted(targets, key=lambda target: (target == "Linear", target.startswith("re:"), target))
    note = "The checkpoint was made for an 8-bit cache. Its cache is stored narrow only if kv_precision says so."
    return Quantisation(
        [(_pattern(pattern(target)), targets[target]) for target in ordered],
        _patterns(_ROUTER, *map(pattern, _names(settings, "ignore"))),
        (note,) if settings.get("kv_cache_scheme") else (),
    )


_METHODS: dict[object, Callable[[Settings, Callable[[str], str]], Quantisation]] = {
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": _mxfp4,
    "awq": _awq,
    "gptq": _gptq,
    "compressed-tensors": _compressed_tensors,
}
