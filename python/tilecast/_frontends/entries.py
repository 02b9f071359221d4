"""From a model, or a dict of them, to one named graph for each entry and bucket."""

import difflib
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilecast import _core
from tilecast._errors import Error, InputError
from tilecast._frontends import import_model
from tilecast._frontends.buckets import Bucket, Buckets, bucket_name, expand, resized_examples
from tilecast._frontends.shapes import FIRST_AXIS, OfferedShapes, Shapes
from tilecast._tensors import is_torch

MAIN_ENTRY = "main"


@dataclass(frozen=True)
class Source:
    """What one entry is imported from."""

    model: Any
    shapes: Shapes | None
    example_inputs: Any


@contextmanager
def _naming(entry: str | None) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if entry is not None:
            error.args = (f"entry {entry!r}: {error}",)
        raise


def _import_together(sources: Mapping[str, Source]) -> dict[str, _core.Graph]:
    """Every entry, at the sizes of one bucket."""
    graphs = {}
    for name, source in sources.items():
        with _naming(name if len(sources) > 1 else None):
            graphs[name] = import_model(source.model, source.shapes, source.example_inputs)
    return graphs


def _is_model(value: object) -> bool:
    is_torch_model = is_torch(value, "nn.Module") or is_torch(value, "export.ExportedProgram")
    return is_torch_model or isinstance(value, str | os.PathLike | _core.Graph) or type(value).__name__ == "ModelProto"


def _sources(model: Any, shapes: Shapes | None, example_inputs: Any) -> dict[str, Source]:
    if not isinstance(model, Mapping) or not any(map(_is_model, model.values())):
        return {MAIN_ENTRY: Source(model, shapes, example_inputs)}
    for name in model:
        # A name becomes a folder of `dump`, and a bracket starts a bucket's sizes.
        if not isinstance(name, str) or not name.strip(".") or not name.isprintable() or set(name) & set("/[]"):
            raise InputError(f"an entry's name must be text without brackets or slashes, not {reprlib.repr(name)}")
    examples = {} if example_inputs is None else example_inputs
    if not isinstance(examples, Mapping) or not examples.keys() <= model.keys():
        given = list(examples) if isinstance(examples, Mapping) else f"a {type(examples).__name__}"
        raise InputError(f"example_inputs must be a dict by entry, whose names are {list(model)}, not {given}")
    return {name: Source(each, shapes, examples.get(name)) for name, each in model.items()}


def _import_bucket(sources: Mapping[str, Source], shapes: Shapes, bucket: Bucket) -> dict[str, dict[str, _core.Graph]]:
    """By entry, and then by the bucket's name. An entry ignores the sizes of names that it does not have."""
    offers, sized, known = {}, {}, {}
    for name, source in sources.items():
        examples = source.example_inputs
        if bucket and is_torch(source.model, "nn.Module"):
            examples, known[name] = resized_examples(source.model, examples, bucket)
        offers[name] = OfferedShapes(shapes if name in known else {**shapes, **bucket})
        sized[name] = Source(source.model, offers[name], examples)
    graphs = _import_together(sized)
    known = {name: known.get(name, offers[name].known) for name in sources}
    choices = list(dict.fromkeys(each for names in known.values() for each in names))
    for key in [*shapes, *bucket]:
        if key not in (*choices, FIRST_AXIS):
            close = difflib.get_close_matches(str(key), choices, n=1)
            raise InputError(
                f"sizes are given for {key!r}, but the model's inputs and dynamic dimensions are {choices}"
                + (f"; did you mean {close[0]!r}?" if close else "")
            )
    return {
        name: {bucket_name(name, {key: size for key, size in bucket.items() if key in known[name]}): graph}
        for name, graph in graphs.items()
    }


def import_entries(
    model: Any, shapes: Shapes | None, example_inputs: Any, buckets: Buckets | None = None
) -> dict[str, _core.Graph]:
    """An entry's buckets follow one another."""
    sources, all_buckets = _sources(model, shapes, example_inputs), expand(buckets)
    if (len(sources) == 1 and not buckets) or not isinstance(shapes, Mapping | None):
        return _import_together(sources)
    if twice := [name for name in all_buckets[0] if name in (shapes or {})]:
        raise InputError(f"{twice[0]!r} is in both shapes and buckets; drop one of them")
    by_entry: dict[str, dict[str, _core.Graph]] = {name: {} for name in sources}
    for bucket in all_buckets:
        for name, graphs in _import_bucket(sources, shapes or {}, bucket).items():
            by_entry[name] |= graphs
    return {name: graph for graphs in by_entry.values() for name, graph in graphs.items()}


def module_of(graphs: Mapping[str, _core.Graph]) -> _core.Module:
    return _core.module_of(list(graphs.items()))
