"""Tilecast as an `onnx.backend.base.Backend`. Models run on the simulated chip, in fp32 unless told otherwise.

A model is compiled when it first runs. Inputs that decide a shape (axes, pads, a target shape) are then taken as
constants, and the model is compiled again if they change. All other inputs stay run-time inputs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep

from tilecast import _core
from tilecast._backend import PreparedModel, Run, arrays_by_name
from tilecast._compile import compile_graph
from tilecast._errors import InputError, UnsupportedError
from tilecast._executable import Executable
from tilecast._runtime import Runtime

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = {"target": "atom", "precision": "f32", "devices": 1, "parallel": None, "host": "needed"}


def _refuse_lost_digits(executable: Executable, arrays: Sequence[Any]) -> None:
    """A backend promises ONNX's own results, and the device alone cannot give float64 ones for inputs it must round."""
    if all(port.dtype != np.float64 for port in executable.outputs):
        return
    for port, array in zip(executable.inputs, arrays, strict=True):
        with np.errstate(over="ignore"):
            if port.dtype == array.dtype == np.float64 and not np.array_equal(
                array.astype("f4"), array, equal_nan=True
            ):
                raise UnsupportedError(
                    f"input '{port.name}' needs float64, which the device lacks; round it to float32 first, or use "
                    'host="needed"'
                )


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX knows only CPU and CUDA, and the simulator runs on the CPU."""
        return str(device).partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """Takes `target`, `precision`, `devices`, `parallel` and `host`, as `tilecast.compile` does."""
        if not cls.supports_device(device):
            raise InputError(f"the device must be 'CPU', not {device!r}; choose the chip with target=")
        if not isinstance(model, onnx.ModelProto):
            raise InputError(f"the model must be an onnx.ModelProto, not a {type(model).__name__}")
        # onnx's test runner passes its tolerances on to the backend.
        if unknown := sorted(options.keys() - _OPTIONS.keys() - {"rtol", "atol"}):
            raise InputError(f"the options are {list(_OPTIONS)}, but got {unknown}")
        chosen = {name: options.get(name, default) for name, default in _OPTIONS.items()}

        def load(graph: _core.Graph) -> Run:
            executable = compile_graph(lambda: graph, **chosen)
            runtime = Runtime(executable)

            def run(arrays: Sequence[Any]) -> Sequence[Any]:
                if chosen["host"] == "never":
                    _refuse_lost_digits(executable, arrays)
                return runtime.run(*arrays)

            return run

        return PreparedModel(model, load)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,  # noqa: ARG003 (the shapes follow from the inputs)
        **options: Any,
    ) -> tuple[Any, ...]:
        """Takes one array for each input that the node names, and `opset_version` besides the options of `prepare`."""
        if not isinstance(node, onnx.NodeProto):
            raise InputError(f"the node must be an onnx.NodeProto, not a {type(node).__name__}")
        arrays = arrays_by_name([name for name in node.input if name], inputs)
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **options).run(arrays)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
