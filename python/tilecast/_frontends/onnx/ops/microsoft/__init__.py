"""The ops that ONNX Runtime's optimisers and quantisers add to a model. Most are in the domain com.microsoft."""

from tilecast._frontends.onnx.ops.microsoft import attention, blocks, fused, norms, quantised
from tilecast._frontends.onnx.ops.microsoft.schemas import DOMAIN, SCHEMAS

__all__ = ["DOMAIN", "SCHEMAS", "attention", "blocks", "fused", "norms", "quantised"]
