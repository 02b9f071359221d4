"""From modules, exported programs and .pt2 files to graphs that share their state."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tilecast import _core
from tilecast._errors import InputError, UnsupportedError
from tilecast._frontends.source import Source
from tilecast._frontends.torch import programs
from tilecast._frontends.torch.importer import import_program
from tilecast._frontends.torch.inputs import input_shapes
from tilecast._frontends.torch.states import Program, name_states
from tilecast._frontends.torch.tracing import trace_together


def _programs(sources: Sequence[Source]) -> list[Program]:
    """A file or an exported program is read once, however many entries and buckets it serves."""
    traced = iter(trace_together([source for source in sources if isinstance(source.model, torch.nn.Module)]))
    found: list[Program] = []
    known: dict[object, Program] = {}
    for source in sources:
        model = source.model
        if isinstance(model, torch.nn.Module):
            found.append(next(traced))
            continue
        key = model.absolute() if isinstance(model, Path) else id(model)
        with source.named_in_errors():
            if source.example_inputs is not None:
                raise InputError("an exported program takes no example_inputs; fix its dynamic dimensions with shapes")
            if key not in known:
                known[key] = Program(programs.load(model) if isinstance(model, Path) else model)
        found.append(known[key])
    return found


def import_torch(sources: Sequence[Source]) -> list[_core.Graph]:
    """Translates the models. Their weights are borrowed, and not copied."""
    with programs.exclusively():
        found, shapes, graphs = _programs(sources), [], []
        for source, program in zip(sources, found, strict=True):
            with source.named_in_errors():
                shapes.append(input_shapes(program.exported, {} if source.shapes is None else source.shapes))
                if not program.outputs and not program.writes:
                    raise UnsupportedError("the model returns no tensor, and changes no state")
        states = name_states(found)
        for source, program, sizes in zip(sources, found, shapes, strict=True):
            with source.named_in_errors():
                graphs.append(import_program(program, program.outputs, sizes, states=states))
        return graphs
