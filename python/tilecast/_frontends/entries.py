"""From a model, or a dict of them, to one named graph for each entry and bucket."""

import difflib
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tilecast import _core
from tilecast._errors import InputError
from tilecast._frontends import import_models
from tilecast._frontends.buckets import Bucket, Buckets, bucket_name, expand, resized_examples
from tilecast._frontends.pretrained import Store, Unsized, entries_of, is_pretrained, open_store
from tilecast._frontends.shapes import FIRST_AXIS, OfferedShapes, Shapes
from tilecast._frontends.source import Source
from tilecast._tensors import is_torch

MAIN_ENTRY = "main"


def _is_model(value: object) -> bool:
    is_torch_model = is_torch(value, "nn.Module") or is_torch(value, "export.ExportedProgram")
    return is_torch_model or isinstance(value, str | os.PathLike | _core.Graph) or type(value).__name__ == "ModelProto"


def _opened(name: str, source: Source) -> dict[str, Source]:
    """A pretrained model may have several entries of its own. Beside other models, their names start with its name."""
    if not isinstance(source.model, Store) and not is_pretrained(source.model):
        return {name: source}
    with source.named_in_errors():
        store = source.model if isinstance(source.model, Store) else open_store(str(source.model))
        entries = entries_of(store, source.example_inputs)
    if len(entries) == 1:
        return {name: replace(source, model=entries[MAIN_ENTRY], example_inputs=None)}
    named = {own if name == MAIN_ENTRY else f"{name}.{own}": each for own, each in entries.items()}
    return {own: Source(each, source.shapes, None, own) for own, each in named.items()}


def _sources(model: Any, shapes: Shapes | None, example_inputs: Any) -> dict[str, Source]:
    if not isinstance(model, Mapping) or not any(map(_is_model, model.values())):
        return _opened(MAIN_ENTRY, Source(model, shapes, example_inputs))
    for name in model:
        # A name becomes a folder of `dump`, and a bracket starts a bucket's sizes.
        if not isinstance(name, str) or not name.strip(".") or not name.isprintable() or set(name) & set("/[]"):
            raise InputError(f"an entry's name must be text without brackets or slashes, not {reprlib.repr(name)}")
    examples = {} if example_inputs is None else example_inputs
    if not isinstance(examples, Mapping) or not examples.keys() <= model.keys():
        given = list(examples) if isinstance(examples, Mapping) else f"a {type(examples).__name__}"
        raise InputError(f"example_inputs must be a dict by entry, whose names are {list(model)}, not {given}")
    sources: dict[str, Source] = {}
    for name, each in model.items():
        sources |= _opened(name, Source(each, shapes, examples.get(name), name if len(model) > 1 else None))
    return sources


def _sized(source: Source, shapes: Shapes, bucket: Bucket) -> tuple[Source, list[str]]:
    """Also gives the names that the entry answers to, which for a model with dynamic dimensions its import fills in."""
    if bucket and is_torch(source.model, "nn.Module"):
        examples, known = resized_examples(source.model, source.example_inputs, bucket)
        return replace(source, shapes=OfferedShapes(shapes), example_inputs=examples), known
    allowed = source.model.allows_buckets_of if isinstance(source.model, Unsized) else None
    if allowed is not None and (others := [name for name in bucket if name not in allowed]):
        raise InputError(f"this model's entries share caches, so only {allowed[0]!r} has buckets, not {others[0]!r}")
    offer = OfferedShapes({**shapes, **bucket})
    return replace(source, shapes=offer), offer.known


def _check_names(given: Iterable[str], known: Iterable[Iterable[str]]) -> None:
    choices = list(dict.fromkeys(each for names in known for each in names))
    for key in given:
        if key not in (*choices, FIRST_AXIS):
            close = difflib.get_close_matches(str(key), choices, n=1)
            raise InputError(
                f"sizes are given for {key!r}, but the model's inputs and dynamic dimensions are {choices}"
                + (f"; did you mean {close[0]!r}?" if close else "")
            )


def import_entries(
    model: Any, shapes: Shapes | None, example_inputs: Any, buckets: Buckets | None = None
) -> dict[str, _core.Graph]:
    """An entry's buckets follow one another."""
    sources, all_buckets = _sources(model, shapes, example_inputs), expand(buckets)
    if (len(sources) == 1 and not buckets) or not isinstance(shapes, Mapping | None):
        return dict(zip(sources, import_models(list(sources.values())), strict=True))
    if twice := [name for name in all_buckets[0] if name in (shapes or {})]:
        raise InputError(f"{twice[0]!r} is in both shapes and buckets; drop one of them")
    pairs = [(name, bucket) for name in sources for bucket in all_buckets]
    sized, known = zip(*(_sized(sources[name], shapes or {}, bucket) for name, bucket in pairs), strict=True)
    graphs = import_models(sized)
    _check_names([*(shapes or {}), *all_buckets[0]], known)
    # An entry ignores the sizes of names that it does not have.
    return {
        bucket_name(name, {key: size for key, size in bucket.items() if key in names}): graph
        for (name, bucket), names, graph in zip(pairs, known, graphs, strict=True)
    }


def module_of(graphs: Mapping[str, _core.Graph]) -> _core.Module:
    return _core.module_of(list(graphs.items()))
