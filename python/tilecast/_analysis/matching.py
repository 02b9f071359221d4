"""Pairs the nodes of two profiles by the model's own layers, however each compilation fused those."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from tilecast._analysis.nodes import Node, Outline

_K = TypeVar("_K", bound=Hashable)


@dataclass
class Match:
    """Nodes that do the same work. One side is empty for work that only the other does."""

    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)

    @property
    def status(self) -> str:
        if not self.before or not self.after:
            return "added" if self.after else "removed"
        if len(self.before) == len(self.after) == 1:
            old, new = set(self.before[0].sources), set(self.after[0].sources)
            if old == new or old.isdisjoint(new):
                return "same" if old == new else "renamed"
        return "regrouped"


class _Groups:
    """Of the nodes of both sides, numbered in one run."""

    def __init__(self, before: int, after: int) -> None:
        from scipy.cluster.hierarchy import DisjointSet  # slow to load

        self._before = before
        self._sets = DisjointSet(range(before + after))

    def unite(self, nodes: Iterable[int]) -> None:
        for pair in itertools.pairwise(nodes):
            self._sets.merge(*pair)

    def has_both_sides(self, nodes: Iterable[int]) -> bool:
        return len({node < self._before for node in nodes}) == 2

    def members(self) -> list[list[int]]:
        return sorted(map(sorted, self._sets.subsets()))

    def unpaired(self) -> list[int]:
        return sorted(node for group in self.members() if not self.has_both_sides(group) for node in group)


def _by_key(nodes: Iterable[int], keys_of: Callable[[int], Iterable[_K]]) -> dict[_K, list[int]]:
    found: dict[_K, list[int]] = defaultdict(list)
    for node in nodes:
        for key in keys_of(node):
            found[key].append(node)
    return found


def match_nodes(before: Outline, after: Outline) -> list[Match]:
    """Each node is in one match. They come in the first profile's order, and then those that the second adds."""
    nodes, first_after = [*before.nodes, *after.nodes], len(before.nodes)
    groups = _Groups(first_after, len(after.nodes))
    # An exporter numbers its nodes, so after an edit the same name may stand for a layer of another module.
    has_modules = bool(before.modules and after.modules)
    sources = [
        [(source, outline.modules.get(source) if has_modules else None) for source in node.sources]
        for outline in (before, after)
        for node in outline.nodes
    ]

    def pair_by(keys_of: Callable[[int], Iterable[Hashable]]) -> None:
        for alike in _by_key(groups.unpaired(), keys_of).values():
            if groups.has_both_sides(alike):
                groups.unite(alike)

    # Equal nodes go first, or else a layer that is part of many, such as a mask, would chain them all together.
    pair_by(lambda node: [frozenset(sources[node])])
    pair_by(sources.__getitem__)
    for alike in _by_key(groups.unpaired(), lambda node: [(nodes[node].module, nodes[node].kind)]).values():
        old, new = [node for node in alike if node < first_after], [node for node in alike if node >= first_after]
        for pair in zip(old, new, strict=True) if nodes[alike[0]].module and len(old) == len(new) else ():
            groups.unite(pair)
    # Work that one side adds for a layer, such as a conversion, counts with that layer.
    unpaired = set(groups.unpaired())
    paired = _by_key((node for node in range(len(nodes)) if node not in unpaired), sources.__getitem__)
    for node in sorted(unpaired):
        groups.unite([node, *next((paired[source][:1] for source in sources[node] if source in paired), [])])
    return [
        Match([nodes[at] for at in group if at < first_after], [nodes[at] for at in group if at >= first_after])
        for group in groups.members()
    ]
