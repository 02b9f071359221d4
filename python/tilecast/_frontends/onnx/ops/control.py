"""If, which is a branch on the Command Processor unless its condition is known, and Scan, which is unrolled."""

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import row, stack


@op("If")
def if_(node: Node) -> list[Value]:
    condition = node.input().contents()
    then_branch, else_branch = node.get("then_branch"), node.get("else_branch")
    if condition is not None:
        return node.run_subgraph(then_branch if condition.item() else else_branch, [])
    then, otherwise = _core.Body(node.builder, node.layer), _core.Body(node.builder, node.layer)
    results = node.run_body(then, then_branch, [])
    return _core.branch(node.input(), then, results, otherwise, node.run_body(otherwise, else_branch, []))


@op("Scan")
def scan(node: Node) -> list[Value]:
    if node.version < 9:
        raise UnsupportedError("it is supported from opset 9; convert the model with onnx.version_converter")
    count = node.get("num_scan_inputs")
    if not 0 < count <= len(node.operands):
        raise ModelError(f"num_scan_inputs is {count}, but it has {len(node.operands)} inputs")
    state, scanned = node.inputs()[:-count], node.inputs()[-count:]
    axes, directions = node.get("scan_input_axes", [0] * count), node.get("scan_input_directions", [0] * count)
    sequences = [
        (x.flip(axis) if backwards else x).move_axis(axis, 0)
        for x, axis, backwards in zip(scanned, axes, directions, strict=True)
    ]
    (steps,) = {x.extent(0) for x in sequences}
    if not 0 < steps <= _core.MAX_UNROLLED_STEPS:
        raise UnsupportedError(f"it has {steps} steps, but only 1 to {_core.MAX_UNROLLED_STEPS} can be unrolled")
    rows = []
    for step in range(steps):
        results = node.run_subgraph(node.get("body"), state + [row(x, step) for x in sequences])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    zeros = [0] * len(rows[0])
    axes, directions = node.get("scan_output_axes", zeros), node.get("scan_output_directions", zeros)
    return state + [
        stack(column[:: -1 if backwards else 1], axis)
        for column, axis, backwards in zip(zip(*rows, strict=True), axes, directions, strict=True)
    ]
