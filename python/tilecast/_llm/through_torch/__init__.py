"""Any causal model that transformers can build, through the PyTorch front end. docs/other-models.md explains how."""

import math
from collections.abc import Mapping
from typing import Any

from tilecast._extras import needs_extra
from tilecast._llm.checkpoint import read_weights
from tilecast._llm.description import Description
from tilecast._llm.source import Source


def describe_through_torch(
    settings: Mapping[str, Any], files: Source, max_len: int, *, timing_only: bool
) -> Description:
    architecture = settings.get("architectures") or settings.get("model_type")
    purpose = f"the architecture {architecture!r:.200} is not built in, and looking for it in transformers"
    with needs_extra("torch", purpose):
        import torch  # noqa: F401
    with needs_extra("llm", purpose):
        import transformers  # noqa: F401
    from tilecast._llm.through_torch.describing import describe_model
    from tilecast._llm.through_torch.loading import Checkpoint

    if files.is_on_hub and not timing_only:
        describe_model(settings, None, max_len)  # what cannot run is refused before its weights are downloaded
    tensors = None if timing_only else read_weights(files, settings.get("transformers_weights"))
    if tensors is None:
        return describe_model(settings, None, max_len)
    elements = sum(math.prod(tensor.shape) for tensor in tensors.values())
    return describe_model(settings, Checkpoint(files.config.parent, elements), max_len)
