"""The PyTorch front end. Importing it imports PyTorch."""

from tilecast._errors import UnsupportedError

try:
    from tilecast._frontends.torch.importer import import_torch
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("torch"):
        raise
    raise UnsupportedError("this model needs PyTorch; add it with: pip install 'tilecast[torch]'") from error

__all__ = ["import_torch"]
