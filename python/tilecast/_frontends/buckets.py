"""The shapes that `buckets=` asks for."""

import inspect
import itertools
import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilecast._arguments import checked_integer
from tilecast._errors import InputError
from tilecast._frontends.shapes import BATCH
from tilecast._tensors import is_torch

Buckets = Mapping[str, Iterable[int] | Iterable[Sequence[int]]]
Bucket = dict[str, int | tuple[int, ...]]  # a size for a dimension, or a shape for an input
MAX_BUCKETS = 256


def _is_list(value: object) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _choices(name: str, given: Any) -> list[Any]:
    what = f"a bucket's size for {name!r}"
    choices = [
        tuple(checked_integer(what, size, 0) for size in each) if _is_list(each) else checked_integer(what, each, 1)
        for each in itertools.islice(given if _is_list(given) else (), MAX_BUCKETS + 1)
    ]
    if len(set(map(type, choices))) != 1:
        raise InputError(
            f"the buckets for {name!r} must be a list of sizes, such as [1, 4, 8], or of an input's shapes, "
            f"not {reprlib.repr(given)}"
        )
    return choices


def expand(buckets: Buckets | None) -> list[Bucket]:
    """Every combination of the dimensions' sizes. Inputs' shapes go together: the first of each, and so on."""
    if buckets is None:
        return [{}]
    if not isinstance(buckets, Mapping):
        raise InputError(f"buckets must map names to sizes, as in {{'batch': [1, 4, 8]}}, not {reprlib.repr(buckets)}")
    choices = {name: _choices(name, given) for name, given in buckets.items()}
    shapes = {name: each for name, each in choices.items() if isinstance(each[0], tuple)}
    if len(set(map(len, shapes.values()))) > 1:
        raise InputError(f"the buckets for the inputs {list(shapes)} go together, so give as many shapes for each")
    axes = [[{name: size} for size in dict.fromkeys(each)] for name, each in choices.items() if name not in shapes]
    if shapes:
        axes.append([dict(zip(shapes, row, strict=True)) for row in dict.fromkeys(zip(*shapes.values(), strict=True))])
    if max([math.prod(map(len, axes)), *map(len, choices.values())]) > MAX_BUCKETS:
        raise InputError(f"there are more than {MAX_BUCKETS} buckets, which is the limit; give fewer sizes")
    return [{name: size for part in parts for name, size in part.items()} for parts in itertools.product(*axes)]


def size_text(size: int | tuple[int, ...]) -> str:
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size)


def bucket_name(entry: str, bucket: Bucket) -> str:
    """As src/executable/entries.h reads it."""
    sizes = [f"{name}={size_text(size)}" for name, size in bucket.items()]
    return f"{entry}[{','.join(sizes)}]" if sizes else entry


def resized_examples(module: Any, examples: Any, bucket: Bucket) -> tuple[Any, list[str]]:
    """A torch.nn.Module is traced for each bucket. Returns its example inputs, and the names that it answers to.

    The batch is the first axis of the first tensor, and of every other tensor whose first axis is as long.
    """
    from torch.utils import _pytree as pytree

    from tilecast._frontends.torch.structures import closed, is_record, opened

    is_alone = is_torch(examples) or (is_record(examples) and not isinstance(examples, Mapping))
    examples = (examples,) if is_alone else examples
    if not isinstance(examples, Mapping | tuple | list):
        return examples, [BATCH, *bucket]  # for the front end to refuse
    by_name = isinstance(examples, Mapping)
    parameters = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters
    values = dict(examples) if by_name else dict(zip([*parameters, *range(len(examples))], examples, strict=False))
    given, values = values, opened(values)
    names = [name for name, value in values.items() if is_torch(value) and isinstance(name, str)]
    for name in bucket.keys() & names:
        shape = bucket[name]
        values[name] = values[name].new_zeros(shape if isinstance(shape, tuple) else (shape,))
    batch = next((each.shape[:1] for each in pytree.tree_leaves(values) if is_torch(each) and each.ndim), None)
    if batch is not None and BATCH not in names:
        names.append(BATCH)
        if isinstance(size := bucket.get(BATCH), int):
            values = pytree.tree_map(
                lambda each: (
                    each.new_zeros(size, *each.shape[1:]) if is_torch(each) and each.shape[:1] == batch else each
                ),
                values,
            )
    values = closed(given, values)
    return values if by_name else tuple(values.values()), names
