#include "compiler/ir/box_copy.h"

#include <algorithm>

namespace tilecast {
namespace {

bool only_copies(const OpGraph& graph, const Op& op) {
  const Kernel* kernel = op.kernel();
  return kernel != nullptr && kernel->core == Core::None && !kernel->routing && !kernel->varies_rows &&
         op.inputs.size() == 1 && !graph[op.inputs[0]].state && !graph[op.outputs[0]].state &&
         kernel->inputs[0].format == kernel->output.format && kernel->body.size() == 1 &&
         kernel->body[0].op == Arithmetic::Convert && !kernel->body[0].folds_rows &&
         kernel->body[0].sources[0] == Term::input(0) &&
         (kernel->body[0].format == kernel->output.format ||
          (kernel->body[0].format == Format::F32 && is_float(kernel->output.format)));
}

}  // namespace

std::optional<Box> copied_box(const OpGraph& graph, const Op& op, size_t operand) {
  return only_copies(graph, op) ? copied_box(graph, op, operand, graph[op.operand(operand)].shape) : std::nullopt;
}

std::optional<Box> copied_box(const OpGraph& graph, const Op& op, size_t operand, const Shape& shape) {
  if (!only_copies(graph, op) || element_count(shape) != element_count(graph[op.operand(operand)].shape))
    return std::nullopt;
  const Box box = footprint(op.kernel()->operand(operand), shape);
  if (box.extents != op.kernel()->extents || volume(box) == 0) return std::nullopt;
  const Shape strides = dense_strides(shape);
  const auto is_plain = [&](const Dim& dim) {
    return dim.axis != kNoAxis && dim.tap == kNoAxis && dim.step == 1 && dim.start == 0 &&
           dim.size == box.extents[dim.axis] && (dim.size == 1 || dim.stride == strides[dim.axis]);
  };
  return std::ranges::all_of(op.kernel()->operand(operand).dims, is_plain) ? std::optional(box) : std::nullopt;
}

}  // namespace tilecast
