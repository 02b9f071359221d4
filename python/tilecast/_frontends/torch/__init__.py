"""The PyTorch front end. Importing it imports PyTorch."""

from tilecast._extras import needs_extra

with needs_extra("torch", "this model"):
    import torch  # noqa: F401

from tilecast._frontends.torch.entries import import_torch

__all__ = ["import_torch"]
