#include "compiler/split/pass_tracer.h"

#include <vector>

namespace tilecast {
namespace {

// A halo is kept only if what remains to compute is one box.
PassTracer::Band band_after(const PassTracer::Band* before, const Box& read) {
  if (before == nullptr || !overlap(before->read, read)) return {read, std::nullopt, read};
  std::vector<Box> rest = {read};
  subtract(rest, before->read);
  if (rest.size() > 1) return {read, std::nullopt, read};
  return {read, intersection(before->read, read), rest.empty() ? std::nullopt : std::optional(rest[0])};
}

}  // namespace

const PassTracer::Band* PassTracer::band_of(TensorId tensor) const {
  const auto band = bands_.find(tensor);
  return band == bands_.end() ? nullptr : &band->second;
}

Op PassTracer::trace(const Op& op, const Box& box) {
  Op part = restricted(op, box);
  for (size_t at = 0; at < part.inputs.size(); ++at) {
    if (graph_[part.inputs[at]].constant) continue;
    const Box read = graph_.footprint(part, at);
    const auto [entry, is_new] = needs_.try_emplace(part.inputs[at], read);
    if (!is_new) entry->second = hull(entry->second, read);
  }
  return part;
}

std::optional<Op> PassTracer::trace(const Op& op) {
  const TensorId result = op.outputs[0];
  const auto need = needs_.find(result);
  if (need == needs_.end()) return std::nullopt;
  const auto [band, is_new] = bands_.try_emplace(result);
  if (is_new) band->second = band_after(previous_ == nullptr ? nullptr : previous_->band_of(result), need->second);
  const std::optional<Box>& fresh = band->second.fresh;
  const Box written = graph_.footprint(op, op.inputs.size());
  if (!fresh || !overlap(*fresh, written)) return std::nullopt;
  const Box part = relative_to(intersection(*fresh, written), written.begin);
  const Kernel& kernel = *op.kernel();
  Box box = Box::whole(kernel.extents);
  // A shard's partial sums have one more axis in front.
  const size_t skipped = part.begin.size() - static_cast<size_t>(kernel.parallel_axes);
  for (int axis = 0; axis < kernel.parallel_axes && kernel.can_cut(axis); ++axis) {
    box.begin[axis] = part.begin[skipped + axis];
    box.extents[axis] = part.extents[skipped + axis];
  }
  Op traced = trace(op, box);
  // Whole rows are written even if only part of each is read.
  need->second = hull(need->second, graph_.footprint(traced, op.inputs.size()));
  return traced;
}

}  // namespace tilecast
