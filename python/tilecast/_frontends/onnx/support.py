"""Decides which ops are supported, and lists in one error all of a model's that are not."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from tilecast import _core
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import TRANSLATIONS
from tilecast._frontends.onnx.ops import microsoft  # importing any of the ops fills TRANSLATIONS with all
from tilecast._frontends.onnx.ordering import needed_nodes, subgraphs
from tilecast._passes import users_lowering

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # the newest that the translations were written against
MAX_NESTING = 32  # of subgraphs and function calls
_LAYER_NORM_OPSET = 17
_LAYOUT_DOMAINS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")

Opsets = Mapping[str, int]
FunctionKey = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def check_opset(opsets: Opsets) -> None:
    version, newest = opsets.get("", OLDEST_OPSET), min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if version > newest:
        remedy = "upgrade the onnx package" if version <= NEWEST_OPSET else "export it in an older opset"
        raise UnsupportedError(f"the model uses opset {version}, but the newest supported is {newest}; {remedy}")


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def layer_name(node: onnx.NodeProto) -> str:
    return str(node.name or f"{node.op_type}_{next(filter(None, node.output), '')}")


def op_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


@functools.lru_cache(maxsize=4096)
def _schema(op_type: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError, UnicodeDecodeError):  # the last two for a name that is not UTF-8
        return None


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> onnx.defs.OpSchema | None:
    domain = domain_of(node.domain)
    if op_name(node) == "LayerNormalization":  # ONNX Runtime writes it in opsets before its own
        return _schema(node.op_type, max(opsets.get("", 0), _LAYER_NORM_OPSET), "")
    standard = _schema(node.op_type, opsets[domain], domain) if domain in opsets else None
    return standard or microsoft.SCHEMAS.get(op_name(node))


def is_translated(node: onnx.NodeProto) -> bool:
    return op_name(node) in TRANSLATIONS


def why_unsupported(node: onnx.NodeProto, opsets: Opsets) -> str | None:
    schema = schema_of(node, opsets)
    if schema is None and node.domain in _LAYOUT_DOMAINS:
        return "it is laid out for one processor; have ONNX Runtime save the model at ORT_ENABLE_EXTENDED or below"
    if schema is None and node.domain == microsoft.DOMAIN:
        return "it is not among the supported ops of ONNX Runtime; give the model as it was before optimising"
    if schema is None:
        return "it is not a standard op" if domain_of(node.domain) else f"it is not in opset {opsets.get('')}"
    oldest = None if schema.domain else _schema(node.op_type, OLDEST_OPSET, "")
    if oldest and schema.since_version < oldest.since_version:
        return f"it is in a form from before opset {OLDEST_OPSET}, which onnx.version_converter can bring up to date"
    if is_translated(node):
        return None
    has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return None if has_body else "it is not implemented"


def check_limits(nodes: int, depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs and functions nest beyond the limit of {MAX_NESTING} levels")
    if nodes > _core.MAX_NODES:
        raise UnsupportedError(f"the model is beyond the limit of {_core.MAX_NODES} nodes")


def check_size(nodes: Iterable[onnx.NodeProto], functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    """Counts nodes as they will be once functions are inlined, so that a model too large is refused before any work."""

    @functools.cache
    def size_of_function(key: FunctionKey, depth: int) -> int:
        return size_of(functions[key].node, depth) if key in functions else 0

    def size_of(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        total = 0
        for node in nodes:
            check_limits(total, depth)
            total += 1 + size_of_function(function_key(node), depth + 1)
            total += sum(size_of(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    check_limits(size_of(nodes, 0), 0)


def check_support(
    nodes: Iterable[onnx.NodeProto], opsets: Opsets, functions: Mapping[FunctionKey, onnx.FunctionProto]
) -> None:
    unsupported: dict[tuple[str, str], list[str]] = {}
    called: set[FunctionKey] = set()
    pending = [(nodes, opsets)]
    for node, versions in ((node, versions) for steps, versions in pending for node in steps):
        key = function_key(node)
        if users_lowering(op_name(node)):
            continue
        if key in functions and key not in called:
            called.add(key)
            inner = {**versions, **opsets_of(functions[key].opset_import)}
            check_opset(inner)
            pending.append((needed_nodes(functions[key].node, functions[key].output), inner))
        elif key not in functions and (reason := why_unsupported(node, versions)):
            unsupported.setdefault((op_name(node), reason), []).append(layer_name(node))
        pending += [(needed_nodes(each.node, (out.name for out in each.output)), versions) for each in subgraphs(node)]
    if unsupported:
        lines = [
            f"  {name}, in layer '{layers[0]}'{f' and {len(layers) - 1} more' if layers[1:] else ''}: {reason}"
            for (name, reason), layers in sorted(unsupported.items())
        ]
        remedy = (
            "Export the model without them, cut it before them with onnx.utils.extract_model, "
            "or build them yourself with tilecast.graph.Lowering."
        )
        raise UnsupportedError("\n".join(["the model has unsupported ops:", *lines, remedy]))


def check_signature(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]
) -> None:
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ModelError(f"it has {len(node.input)} inputs, but takes {[entry.name for entry in schema.inputs]}")
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes.items():
        if name not in declared:
            raise UnsupportedError(f"it has an attribute '{name}', which is not part of the op in the model's opset")
        if attribute.type != int(declared[name].type):
            raise ModelError(f"attribute '{name}' must be of type {declared[name].type.name}")
    for name, declaration in declared.items():
        if declaration.required and name not in attributes:
            raise ModelError(f"attribute '{name}' is missing")


def standard_ops() -> list[str]:
    """Those of the default domain, by name."""
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def supported_ops() -> list[str]:
    return [
        name for name in standard_ops() if why_unsupported(onnx.NodeProto(op_type=name), {"": NEWEST_OPSET}) is None
    ]
