// Refuses a model that cannot fit DRAM from its sizes alone, since planning one so large takes long.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "compiler/ir/op_graph.h"
#include "target/target.h"

namespace tilecast {

struct Overflow {
  int64_t chiplet_bytes = 0;
  int32_t fewest_devices = 0;  // that might do
};

// The graphs are fused, and share the DRAM of one stage. A model that passes may still overflow once it is planned.
// Gives the overflow instead if the model is small, and sizes alone do not tell how many devices it needs.
std::optional<Overflow> check_size(std::span<const OpGraph* const> graphs, const Target& target, const Mesh& mesh);

// `chiplet_bytes` is what the fullest chiplet needs. With more `devices` in a stage than the target takes, none would
// do. `is_sure` tells whether they are known to be enough, or only that fewer are not.
[[noreturn]] void refuse_for_dram(const Target& target, const Mesh& mesh, int64_t chiplet_bytes, int64_t devices,
                                  bool is_sure);

}  // namespace tilecast
