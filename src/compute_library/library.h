// The Compute Library: how to run a kernel on one chiplet's engines. Its answers depend only on the kernel's
// signature, and are remembered.
//
// Each engine takes a *share* of the parallel axes and walks it in *tiles*, loading, multiplying, doing vector work and
// storing different tiles at the same time. Tiles live in the *workspace*, at the bottom of the scratchpad.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "compute_library/kernel.h"
#include "isa/command.h"
#include "isa/instruction.h"
#include "target/target.h"

namespace tilecast {

// What the plan may count on for an engine's own use, and for a chiplet's tensors. With one level of SRAM these are
// shares of one memory, in which any buffer can lie anywhere.
int64_t engine_room_bytes(const Target& target);
int64_t tensor_room_bytes(const Target& target);

// How an engine's room is divided: the workspace, one piece's weights, and weights kept for a group's later passes.
// What remains holds programs and the next pieces' weights.
int64_t workspace_limit_bytes(const Target& target);
int64_t preload_limit_bytes(const Target& target);
// Unpacking weights can take as long as fetching them, so such a piece leaves room for all of the next to come early.
int64_t piece_limit_bytes(const Target& target, const Kernel& kernel);
int64_t keep_limit_bytes(const Target& target);

struct Spread {
  Shape share;
  int64_t engines = 1;
  int64_t preloaded_bytes = 0;  // in each engine
  double time_ns = 0;           // with the command's start-up
  // For a routed kernel (routed.h), whose share is that of one group.
  int64_t teams = 1;
  int64_t groups = 0;  // that one piece takes
};

// What a program wants in one of its parameters.
struct ParameterSpec {
  enum class Kind : uint8_t { Extent, Address, Stride, WindowBegin, WindowEnd, FirstSequence, Keys };
  Kind kind = Kind::Extent;
  size_t operand = 0;
  size_t index = 0;  // an axis for Extent, a sequence of the piece for Keys, else a dimension of the operand

  bool operator==(const ParameterSpec&) const = default;
};

struct Tiling {
  Spread spread;
  Shape tile;
  Program program;
  std::vector<ParameterSpec> parameters;
  int64_t workspace_bytes = 0;
  AxisList merged_axes;  // for each step of the body (flat_steps.h); empty if none has any
};

class TeamLibraries;

class ComputeLibrary {
 public:
  explicit ComputeLibrary(const Target& target, bool overlap_units = true)
      : target_(target), overlap_units_(overlap_units) {}

  // A quick answer with a rough time. If no spread keeps to the preload limit, it gives the one that comes nearest.
  const Spread& spread(const Kernel& kernel);
  // The full answer, for a coalesced kernel.
  std::shared_ptr<const Tiling> tiling(const Kernel& kernel);
  // With a share and a tile that lie within the kernel. Refuses (ErrorKind::Capacity) those that do not fit.
  std::shared_ptr<const Tiling> tiling(const Kernel& kernel, const Shape& share, const Shape& tile);
  // Whether the kernel's smallest tile fits the workspace.
  bool can_tile(const Kernel& kernel) const;

  const Target& target() const { return target_; }

 private:
  TeamLibraries& teams();
  std::shared_ptr<const Tiling> with_program(const Kernel& kernel, Tiling tiling) const;

  const Target& target_;
  bool overlap_units_;
  std::map<std::vector<int64_t>, Spread> spreads_;
  std::map<std::vector<int64_t>, std::shared_ptr<const Tiling>> tilings_;
  std::shared_ptr<TeamLibraries> teams_;
};

// The boxes of size `part` that cover `extents`, the last axis fastest.
std::vector<Box> cover(const Shape& extents, const Shape& part);

// Where an engine expects a preloaded operand's elements: a stride in bytes for each of its dimensions.
Shape preloaded_strides(const Access& access, const Shape& share);

// One launch per engine. Each Address parameter counts from the start of its operand's buffer.
std::vector<EngineWork::Launch> launches_of(const Tiling& tiling, const Kernel& kernel);

}  // namespace tilecast
