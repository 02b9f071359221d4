"""Things that belong to modules, as a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilecast._analysis.nodes import ModulePath

_MAX_DEPTH = 32


@dataclass
class Module:
    path: ModulePath
    members: list[int]  # all the things inside it, in order
    own: list[int] = field(default_factory=list)  # those that are in none of its children
    children: list["Module"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Module"]]:
        """Itself and all below it, each before its children."""
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


def roll_up(paths: Sequence[ModulePath]) -> Module:
    """`paths` has each thing's module. A module that holds nothing but one other gives way to that."""

    def gather(path: ModulePath, members: list[int]) -> Module:
        module = Module(path, members)
        below: dict[str, list[int]] = {}
        for member in members:
            if min(len(paths[member]), _MAX_DEPTH) > len(path):
                below.setdefault(paths[member][len(path)], []).append(member)
            else:
                module.own.append(member)
        module.children = [gather((*path, step), inside) for step, inside in below.items()]
        return module.children[0] if path and len(below) == 1 and not module.own else module

    return gather((), list(range(len(paths))))
