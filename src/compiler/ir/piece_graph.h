// The graph once it is cut to fit SRAM. Each op is now a *piece*, which one command can run.
//
// A *group* is a run of neighbouring ops that is done in several *passes*, each pass taking one band of rows through
// all of them, so that the tensors between them never exist whole. Exchanges within the chiplet carry the rows that
// two passes share from one to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compute_library/library.h"

namespace tilecast {

struct Piece {
  // A piece that runs as several commands, its *instalments*. They fill and read its copies of the core's inputs.
  struct Whole {
    Kernel kernel;
    Shape share;
    bool keeps_weights = false;  // for later pieces of the op
  };

  int32_t group = 0;  // groups are numbered in a valid order
  int32_t pass = 0;
  int32_t passes = 1;
  std::shared_ptr<const Tiling> tiling;  // from tiling on, for what runs on the engines
  bool has_given_tiling = false;         // by the user
  bool joins_next = false;
  bool opens = false;   // its op is the chiplet's first, and reads from DRAM
  bool closes = false;  // its op is the chiplet's last, and writes to DRAM
  std::shared_ptr<const Whole> whole;
  Shape begin;  // of an instalment, along the whole's axes
};

struct PieceGraph {
  OpGraph graph;
  std::vector<Piece> pieces;  // one for each op
  // For each tensor: it lives in shared memory. Others live in DRAM, and pieces stage the parts that they need.
  std::vector<bool> resident;
};

// An input or output crosses the host link in instalments, as the pieces that use it run. Fewer bytes than these cross
// it in little more than a command's start-up.
inline constexpr int64_t kLeastInstalmentBytes = int64_t{256} * 1024;

// The most of a scratchpad that weights may take by staying for a group's later passes.
inline int64_t most_kept_bytes(const Target& target) { return keep_limit_bytes(target) * 7 / 4; }

// The most of a scratchpad that weights may take and still leave room for any one piece's.
inline int64_t most_early_bytes(const Target& target) {
  return 2 * keep_limit_bytes(target) - preload_limit_bytes(target);
}

std::string to_text(const PieceGraph& pieces);
void verify(const PieceGraph& pieces);

}  // namespace tilecast
