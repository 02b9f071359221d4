"""Models by their names on the Hugging Face hub, or in folders of the same layout. Their own code is never run."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilecast._extras import needs_extra
from tilecast._frontends.pretrained.sizing import Unsized
from tilecast._frontends.pretrained.stores import Store, is_pretrained, open_store

__all__ = ["Store", "Unsized", "entries_of", "examples_among", "is_pretrained", "open_store"]


def examples_among(model: Any, arguments: Sequence[Any]) -> Any:
    """A pretrained model is compiled for the arrays that it is about to be called with, if they have names."""
    has_names = len(arguments) == 1 and isinstance(arguments[0], Mapping) and arguments[0]
    return arguments[0] if has_names and is_pretrained(model) else None


def entries_of(store: Store, example_inputs: Any) -> dict[str, Unsized]:
    if (file := store.onnx_file()) is not None:
        from tilecast._frontends.pretrained.onnx_models import onnx_entry

        return {"main": onnx_entry(store, file, example_inputs)}
    with needs_extra("hub", f"the model {store.name}"):
        import torch  # noqa: F401
        import transformers  # noqa: F401

        if store.is_timm:
            import timm  # noqa: F401
    from tilecast._frontends.pretrained.torch_models import timm_entries, transformers_entries

    return (timm_entries if store.is_timm else transformers_entries)(store, example_inputs)
