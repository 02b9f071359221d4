#include "compute_library/least_work.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "compute_library/programs.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// As one long row, which leaves no lane idle, and without the pipeline's fill.
double pass_ns(const Target& target, int64_t elements, Arithmetic op, bool wide) {
  return vector_ns(target, 1, elements, op, false, wide) - vector_ns(target, 1, 1, op, false, wide);
}

// Cutting a product only adds to the blocks that fill the array in part. Either factor may be the one that it holds.
double array_ns(const Target& target, const Kernel& kernel, Format format) {
  // So many products at once keep all of an engine's arrays busy.
  MacShape shape{.batch = target.engine.arrays};
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    (axis >= kernel.parallel_axes   ? shape.depth
     : !kernel.inputs[1].uses(axis) ? shape.rows
     : !kernel.inputs[0].uses(axis) ? shape.columns
                                    : shape.batch) *= kernel.extents[axis];
  }
  const MacShape swapped{shape.batch, shape.columns, shape.rows, shape.depth};
  const double all_ns = std::min(mac_ns(target, shape, format), mac_ns(target, swapped, format));
  return (all_ns - mac_ns(target, {}, format)) / real(target.engine.arrays);
}

double product_ns(const Target& target, const Kernel& kernel) {
  const Format second = kernel.unpacks() ? kernel.inputs[0].format : kernel.inputs[1].format;
  const Format format = mac_format(kernel.inputs[0].format, second);
  const bool is_on_array = mac_unit(target, format) == Unit::Tensor;
  if (is_on_array && kernel.core != Core::Attention) return array_ns(target, kernel, format);
  return real(kernel.macs()) / peak_macs_per_ns(target, format) / (is_on_array ? target.engine.mac_sustained : 1);
}

double attention_vector_ns(const Target& target, const Kernel& kernel) {
  const auto turn_ns = [&](const std::vector<VectorPass>& passes) {
    double total_ns = 0;
    for (const VectorPass& pass : passes) {
      int64_t elements = 1;
      for (const int axis : pass.axes) elements *= kernel.extents[axis];
      total_ns += pass_ns(target, elements, pass.op, true);
    }
    return total_ns;
  };
  const AttentionOutline outline = outline_attention(kernel);
  return std::min(turn_ns(outline.only_turn), turn_ns(outline.merging_turn));
}

// All but a Reduce core.
double vector_unit_ns(const Target& target, const Kernel& kernel) {
  if (kernel.core == Core::Attention) return attention_vector_ns(target, kernel);
  double total_ns = 0;
  if (kernel.unpacks()) {
    const int64_t weights = elements_reached(kernel.inputs[1], kernel.extents) * kernel.extents[kernel.rank() - 2];
    total_ns += pass_ns(target, weights, Arithmetic::Mul, false) * (kernel.has_zero_points() ? 2 : 1);
  }
  for (const Step& step : kernel.body) {
    const int axes = kernel.parallel_axes - (step.per_row && !step.folds_rows ? 1 : 0);
    const bool wide = is_wide(&step == &kernel.body.back() ? kernel.output.format : step.format) ||
                      std::ranges::any_of(step.sources, [&](const Term& term) {
                        return term.kind != Term::Kind::Immediate && is_wide(format_of(kernel, term));
                      });
    total_ns += pass_ns(target, element_count(std::span(kernel.extents).first(axes)), step.op, wide);
  }
  return total_ns;
}

double compute_units_ns(const Target& target, const Kernel& kernel) {
  const double body_ns = vector_unit_ns(target, kernel);
  if (kernel.core == Core::None) return body_ns;
  if (kernel.core != Core::Reduce) return std::max(product_ns(target, kernel), body_ns);
  const double both_ns =
      body_ns + pass_ns(target, element_count(kernel.extents), kernel.fold, is_wide(kernel.accumulator));
  // The array could take a sum of products instead.
  const bool is_product = kernel.core_inputs == 2 && is_float(kernel.inputs[0].format);
  return is_product ? std::min(both_ns, std::max(product_ns(target, kernel), body_ns)) : both_ns;
}

}  // namespace

int64_t elements_reached(const Access& access, const Shape& extents) {
  int64_t elements = 1;
  for (const Dim& dim : access.dims) {
    const int64_t taps = dim.tap == kNoAxis ? 1 : extents[dim.tap];
    elements *= dim.axis == kNoAxis ? dim.size : std::min({dim.size, dim.span(extents), extents[dim.axis] * taps});
  }
  return elements;
}

double least_work_ns(const Target& target, const Kernel& kernel) {
  int64_t port_bytes = 0;
  for (size_t at = 0; at < kernel.operands(); ++at) {
    const Access& access = kernel.operand(at);
    if (!access.preloaded) port_bytes += elements_reached(access, kernel.extents) * size_bytes(access.format);
  }
  const double port_ns = real(port_bytes) / port_bytes_per_ns(target, target.engines());
  return std::max(compute_units_ns(target, kernel), port_ns) / real(target.engines());
}

}  // namespace tilecast
