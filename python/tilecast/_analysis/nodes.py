"""A profile's figures by *node*: a layer as fusion left it, before small ones were joined into one command."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tilecast._wording import Record

FIGURES = ("time_us", "dram_bytes", "energy_j", "macs")
ModulePath = tuple[str, ...]

_FUSED = re.compile(r"fused\((.*)\)", re.DOTALL)
_KINDS_WITHOUT_A_CORE = ("vector", "copy")


@dataclass
class Node:
    name: str
    kind: str
    sources: list[str]
    inputs: list[int] = field(default_factory=list)  # in the outline's tensors, as is the next
    outputs: list[int] = field(default_factory=list)
    module: ModulePath = ()
    join: str | None = None  # a layer from which it has a share of its figures
    figures: dict[str, float] = field(default_factory=lambda: dict.fromkeys(FIGURES, 0.0))
    us_by_limit: dict[str, float] = field(default_factory=dict)

    @property
    def limit(self) -> str:
        return max(self.us_by_limit, key=self.us_by_limit.__getitem__, default="")

    def add(self, layer: Record, by_time: float = 1, by_bytes: float = 1, by_macs: float = 1) -> None:
        """Takes these shares of a layer's figures."""
        dma_us = layer["split"]["dma_us"]
        time_us = (layer["time_us"] - dma_us) * by_time + dma_us * by_bytes
        self.figures["time_us"] += time_us
        self.figures["dram_bytes"] += layer["dram_bytes"] * by_bytes
        self.figures["energy_j"] += (layer["energy_j"] or 0) * (
            time_us / layer["time_us"] if layer["time_us"] else by_time
        )
        self.figures["macs"] += layer["macs"] * by_macs
        self.us_by_limit[layer["limit"]] = self.us_by_limit.get(layer["limit"], 0) + time_us


def tensor_bytes(tensor: Record) -> int:
    return int(math.prod(tensor["shape"]) * tensor["element_bytes"])


def sources_in(layer_name: str) -> list[str]:
    """For a layer of which the executable says no more."""
    fused = _FUSED.fullmatch(layer_name)
    return fused[1].split("+") if fused else [layer_name]


def _shares(amounts: Sequence[float], fallback: Sequence[float]) -> Sequence[float]:
    total = sum(amounts)
    return [amount / total for amount in amounts] if total > 0 else fallback


def _path_of(source: str, modules: Mapping[str, str]) -> ModulePath:
    """PyTorch's names are paths, as in "encoder.0.fc" and "/encoder/0/fc/MatMul"."""
    path = modules.get(source, modules.get(source.partition("/")[0]))
    if path is None:
        path = source.rpartition("/")[0] if "/" in source else source if "." in source else ""
    parts: list[str] = []
    for step in filter(None, path.split("/")):
        # The older exporter repeats a list's name in those of its members: "/layer1/layer1.0/conv1".
        names = [name for name in step.split(".") if name]
        repeated = next((count for count in range(len(names) - 1, 0, -1) if parts[-count:] == names[:count]), 0)
        parts += names[repeated:]
    return tuple(parts)


class Outline:
    """The nodes of all the entries that were called. Those of one name are one."""

    def __init__(self, summary: Record, entries: Sequence[Record]) -> None:
        self.model = " + ".join(dict.fromkeys(entry["model"] for entry in entries if entry["model"]))
        self.modules = {layer: path for entry in entries for layer, path in entry["modules"]}
        self.tensors: list[Record] = []
        self._by_name: dict[str, Node] = {}
        self._joins: dict[str, list[tuple[Node, Record]]] = {}
        for entry in entries:
            self._add_entry(entry)
        for layer in summary["layers"]:
            self._add_layer(layer)
        self.nodes = list(self._by_name.values())
        for node in self.nodes:
            node.module = self._module_of(node)

    def weights_bytes(self, node: Node) -> int:
        return sum(tensor_bytes(self.tensors[at]) for at in node.inputs if self.tensors[at]["role"] == "weights")

    def edges(self) -> Iterator[tuple[int, int, int]]:
        """A writer's number, a later reader's and the tensor's. A state or a variable holds what was written last."""
        writers: dict[int, list[int]] = {}
        for number, node in enumerate(self.nodes):
            for tensor in node.inputs:
                yield from ((writer, number, tensor) for writer in writers.get(tensor, ()))
            for tensor in node.outputs:
                if self.tensors[tensor]["name"]:
                    writers.pop(tensor, None)
                writers.setdefault(tensor, []).append(number)

    def _add_entry(self, entry: Record) -> None:
        first = len(self.tensors)
        self.tensors += entry["tensors"]
        nodes = []
        for each in entry["nodes"]:
            inputs, outputs = ([first + at for at in each[side]] for side in ("inputs", "outputs"))
            node = Node(each["name"], each["kind"], each["sources"] or [each["name"]], inputs, outputs)
            nodes.append(self._by_name.setdefault(node.name, node))
        for join in entry["joins"]:
            self._joins.setdefault(join["name"], [(nodes[part["node"]], part) for part in join["parts"]])

    def _add_layer(self, layer: Record) -> None:
        """A joined layer is shared out: its transfers by the parts' weights, and the rest by their estimated times."""
        name = layer["name"]
        parts = self._joins.get(name)
        if not parts:
            self._by_name.setdefault(name, Node(name, layer["kind"], sources_in(name))).add(layer)
            return
        by_time = _shares([part["engine_us"] for _, part in parts], [1 / len(parts)] * len(parts))
        by_bytes = _shares([self.weights_bytes(node) for node, _ in parts], by_time)
        by_macs = _shares([part["macs"] for _, part in parts], by_time)
        for (node, _), *shares in zip(parts, by_time, by_bytes, by_macs, strict=True):
            node.join = node.join or name
            node.add(layer, *shares)

    def _module_of(self, node: Node) -> ModulePath:
        """That of its product or pool, which comes first. Vector work goes where most of its ops are."""
        paths = [path for source in node.sources if (path := _path_of(source, self.modules))]
        if node.kind in _KINDS_WITHOUT_A_CORE:
            paths = [path for path, _ in Counter(paths).most_common(1)]
        return paths[0] if paths else ()
