"""Between PyTorch's tensors and NumPy's arrays, without a copy. PyTorch is used only if the caller has imported it."""

import sys
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Whether the value is an instance of `torch.<kind>`."""
    found: Any = sys.modules.get("torch")
    for name in kind.split("."):
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


def array_of(value: Any) -> NDArray[Any]:
    if not is_torch(value):
        return np.asarray(value)
    torch = sys.modules["torch"]
    if value.dtype == torch.bfloat16:
        return np.asarray(array_of(value.detach().view(torch.int16)).view(ml_dtypes.bfloat16))
    return np.asarray(value.numpy(force=True))


def tensor_of(array: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
