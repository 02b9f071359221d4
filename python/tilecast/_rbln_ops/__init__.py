"""The custom ops that optimum-rbln traces, and their lowering to state, paged attention and experts."""

from tilecast._rbln_ops.importer import import_with_statics
from tilecast._rbln_ops.statics import Static

__all__ = ["Static", "import_with_statics"]
