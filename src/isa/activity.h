// What takes energy. An *activity* is a kind of work for which a target gives the energy of one unit: a MAC, an element
// through the vector unit, or a byte at a memory or over a link.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "isa/tile_op.h"
#include "target/target.h"

namespace tilecast {

enum class Activity : uint8_t {
  Mac16,
  MacInt8,
  MacFp8,
  Mac32,
  Vector,
  Scratchpad,
  SharedMemory,
  Dram,
  DieLink,
  HostLink,
  DeviceLink,
};
inline constexpr size_t kActivityCount = static_cast<size_t>(Activity::DeviceLink) + 1;

struct ActivityCounts {
  std::array<double, kActivityCount> units{};

  double& operator[](Activity activity) { return units[static_cast<size_t>(activity)]; }
  double operator[](Activity activity) const { return units[static_cast<size_t>(activity)]; }
  void add(const ActivityCounts& more, double times = 1) {
    for (size_t at = 0; at < kActivityCount; ++at) units[at] += more.units[at] * times;
  }
  bool operator==(const ActivityCounts&) const = default;
};

// An instruction touches each element of its operands once.
void count_activity(const Target& target, const TileOp& op, ActivityCounts& counts);

double unit_pj(const Target& target, Activity activity);
double energy_pj(const Target& target, const ActivityCounts& counts);
bool has_energy_figures(const Target& target);

}  // namespace tilecast
