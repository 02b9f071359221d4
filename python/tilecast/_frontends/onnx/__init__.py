"""The ONNX front end."""

from tilecast._frontends.onnx.importer import import_onnx, import_with_constants
from tilecast._frontends.onnx.node import NeedsConstantError

__all__ = ["NeedsConstantError", "import_onnx", "import_with_constants"]
