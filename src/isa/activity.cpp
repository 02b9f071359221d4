#include "isa/activity.h"

#include <span>

#include "isa/cost.h"

namespace tilecast {
namespace {

Activity mac_activity(const Target& target, Format format) {
  if (size_bytes(format) > 1) return is_wide(format) && !target.engine.f32_as_bf16 ? Activity::Mac32 : Activity::Mac16;
  return is_float(format) ? Activity::MacFp8 : Activity::MacInt8;
}

double touched_bytes(const TileOp& op, const TileOperand& operand) {
  if (operand.immediate) return 0;
  int64_t bytes = size_bytes(operand.format);
  for (int axis = 0; axis < op.rank; ++axis) bytes *= operand.strides[axis] == 0 ? 1 : op.extents[axis];
  return real(bytes);
}

}  // namespace

void count_activity(const Target& target, const TileOp& op, ActivityCounts& counts) {
  const auto memory = [](bool is_shared) { return is_shared ? Activity::SharedMemory : Activity::Scratchpad; };
  counts[memory(op.kind == TileKind::Store)] += touched_bytes(op, op.result) * (op.accumulate ? 2 : 1);
  for (const TileOperand& source : std::span(op.sources).first(op.source_count)) {
    counts[memory(op.kind == TileKind::Load)] += touched_bytes(op, source);
  }
  const double elements = real(element_count(std::span(op.extents).first(op.rank)));
  const Unit unit = unit_of(target, op);
  if (unit == Unit::Vector) counts[Activity::Vector] += elements;
  if (unit == Unit::Tensor)
    counts[mac_activity(target, mac_format(op.sources[0].format, op.sources[1].format))] += elements;
}

double unit_pj(const Target& target, Activity activity) {
  using Energy = Target::Energy;
  constexpr std::array<double Energy::*, kActivityCount> kFigures = {
      &Energy::mac_pj,      &Energy::int8_mac_pj,   &Energy::fp8_mac_pj,       &Energy::f32_mac_pj,
      &Energy::vector_pj,   &Energy::scratchpad_pj, &Energy::shared_memory_pj, &Energy::dram_pj,
      &Energy::die_link_pj, &Energy::host_link_pj,  &Energy::device_link_pj};
  if (activity == Activity::Scratchpad && !target.has_scratchpads()) activity = Activity::SharedMemory;
  return target.energy.*kFigures[static_cast<size_t>(activity)];
}

double energy_pj(const Target& target, const ActivityCounts& counts) {
  double total_pj = 0;
  for (size_t at = 0; at < kActivityCount; ++at)
    total_pj += counts.units[at] * unit_pj(target, static_cast<Activity>(at));
  return total_pj;
}

bool has_energy_figures(const Target& target) {
  ActivityCounts one_of_each;
  one_of_each.units.fill(1);
  return target.energy.idle_w + target.energy.busy_w + energy_pj(target, one_of_each) > 0;
}

}  // namespace tilecast
