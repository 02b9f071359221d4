#include <fmt/ranges.h>

#include "compute_library/kernel.h"

namespace tilecast {
namespace {

std::string scaled_axis(int64_t factor, int axis) {
  return factor == 1 ? fmt::format("i{}", axis) : fmt::format("{}i{}", factor, axis);
}

std::string dim_text(const Dim& dim) {
  std::string index = dim.axis == kNoAxis ? "all" : scaled_axis(dim.step, dim.axis);
  if (dim.tap != kNoAxis) index += "+" + scaled_axis(dim.dilation, dim.tap);
  if (dim.start != 0) index += fmt::format("{:+}", dim.start);
  return fmt::format("{}:{}*{}", index, dim.size, dim.stride);
}

std::string access_text(const Access& access, const std::string& name) {
  std::vector<std::string> parts;
  if (access.offset != 0) parts.push_back(fmt::format("@{}", access.offset));
  for (const Dim& dim : access.dims) parts.push_back(dim_text(dim));
  return fmt::format("{}[{}]", name, fmt::join(parts, " "));
}

std::string core_name(const Kernel& kernel) {
  switch (kernel.core) {
    case Core::Mac:
      return "mac";
    case Core::Attention:
      if (!kernel.paging) return "attention";
      return fmt::format("attention in blocks of {} from key {}", kernel.paging->block_rows, kernel.paging->first_key);
    case Core::Gather:
      return "gather";
    case Core::Scatter:
      return "scatter";
    default:
      return fmt::format("reduce.{}", info_of(kernel.fold).name);
  }
}

}  // namespace

std::string to_text(const Kernel& kernel, std::span<const std::string> names) {
  const auto operand_text = [&](size_t index) { return access_text(kernel.operand(index), names[index]); };
  const auto term_text = [&](const Term& term) -> std::string {
    switch (term.kind) {
      case Term::Kind::Input:
        return operand_text(term.value);
      case Term::Kind::Step:
        return fmt::format("s{}", term.value);
      case Term::Kind::Immediate:
        return fmt::format("{:g}", read_float(term.format, reinterpret_cast<const std::byte*>(&term.value)));
      default:
        return "acc";
    }
  };
  const std::span<const int64_t> extents = kernel.extents;
  const std::string output = operand_text(kernel.inputs.size());
  std::string text = fmt::format("for {}", shape_text(extents.first(kernel.parallel_axes)));
  if (const std::optional<Routing>& routing = kernel.routing) {
    text += fmt::format(" in groups of {}", operand_text(kernel.core_inputs));
    if (routing->banks > 1) text += fmt::format(", from bank {}", routing->first_bank);
    if (routing->groups > 0) text += fmt::format(", {} from number {}", routing->groups, routing->first_group);
  }
  if (kernel.core != Core::None) {
    std::vector<std::string> sources;
    const size_t count = kernel.body.empty() ? kernel.inputs.size() : kernel.core_inputs;
    for (size_t index = 0; index < count; ++index) sources.push_back(operand_text(index));
    text += fmt::format("\n    {} = {} over {} {}", kernel.body.empty() ? output : "acc", core_name(kernel),
                        shape_text(extents.subspan(kernel.parallel_axes)), fmt::join(sources, ", "));
  }
  for (size_t index = 0; index < kernel.body.size(); ++index) {
    const Step& step = kernel.body[index];
    std::vector<std::string> sources;
    for (const Term& term : step.sources) sources.push_back(term_text(term));
    text += fmt::format("\n    {} = {}{} {}", index + 1 == kernel.body.size() ? output : fmt::format("s{}", index),
                        step.folds_rows ? "row." : "", info_of(step.op).name, fmt::join(sources, ", "));
  }
  return text;
}

}  // namespace tilecast
