// A tile instruction with its registers resolved: what the scalar core hands to one of an engine's three units.
//
// Every tile instruction walks one index space of up to kMaxAxes axes, the last one innermost. Each operand gives
// an address and a stride per axis. A stride of 0 repeats a source, and makes a result collect along that axis.
#pragma once

#include <array>
#include <cstdint>

#include "support/arithmetic.h"
#include "support/format.h"

namespace tilecast {

inline constexpr int kMaxAxes = 8;
using Axes = std::array<int64_t, kMaxAxes>;

enum class Unit : uint8_t { LoadStore, Tensor, Vector };
inline constexpr int kUnitCount = 3;

enum class TileKind : uint8_t {
  Load,   // result (scratchpad) = sources[0] (shared memory) inside the window, and sources[1] (immediate) outside
  Store,  // result (shared memory) = sources[0] (scratchpad)
  Mac,    // result (F32, or I32 for integers) = the sum of sources[0] * sources[1] along the axes where its stride is 0
  Map,    // result = arithmetic(sources...). It may lie exactly on a source of the same element size
  Reduce,  // result (F32, I32, I64, U64) = sources[0], times sources[1] if given, folded by `arithmetic` as in Mac
};

constexpr Unit unit_of(TileKind kind) {
  if (kind == TileKind::Load || kind == TileKind::Store) return Unit::LoadStore;
  return kind == TileKind::Mac ? Unit::Tensor : Unit::Vector;
}

struct TileOperand {
  Format format = Format::F32;
  bool immediate = false;  // if so, the low bytes of `address` are the one element, and the strides are 0
  int64_t address = 0;     // of index 0, in bytes. For a load's source it may lie outside memory, in the padding
  Axes strides{};          // in bytes, of either sign
};

struct TileOp {
  TileKind kind = TileKind::Map;
  Arithmetic arithmetic = Arithmetic::Convert;
  bool accumulate = false;  // Mac and Reduce: start from the result's contents
  int rank = 0;
  Axes extents{};       // each at least 1
  Axes window_begin{};  // Load only, with 0 <= begin <= end <= extent. Loads and stores do not convert
  Axes window_end{};
  TileOperand result;
  std::array<TileOperand, 3> sources;
  int source_count = 0;
};

// A Mac seen as matrix products. An axis is depth if the result's stride is 0, else a row if the second source's is,
// else a column if the first source's is, else batch.
struct MacShape {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;

  int64_t macs() const { return batch * rows * columns * depth; }
};
MacShape mac_shape(const TileOp& op);

// The elements that one operand touches, with the window applied and repeats left out. Loops run from the smallest
// stride to the largest, all strides are positive, and adjacent elements are merged into the run.
struct Footprint {
  int64_t address = 0;    // the lowest
  int64_t run_bytes = 0;  // 0 if nothing is touched
  int loops = 0;
  Axes counts{};
  Axes strides{};

  int64_t runs() const;
  int64_t end() const;  // one past the highest byte
  auto operator<=>(const Footprint&) const = default;
};
// Of `run_bytes` bytes at each index of up to kMaxAxes loops, given in any order and with strides of either sign.
Footprint strided_footprint(int64_t address, int64_t run_bytes, int rank, const Axes& counts, const Axes& strides);
Footprint result_footprint(const TileOp& op);
Footprint source_footprint(const TileOp& op, int source);

}  // namespace tilecast
