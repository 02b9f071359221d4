// Makes one engine command, and one fetch, of those of joined pieces (tile/join.h).
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "compiler/ir/command_list.h"
#include "compiler/ir/piece_graph.h"

namespace tilecast {

class CommandJoiner {
 public:
  // Is told of each piece on the engines, whose tasks are the list's from `first_task` on.
  void note(const Piece& piece, int32_t chiplet, const CommandList& list, size_t first_task);
  void join(CommandList& list, const Target& target) const;

 private:
  struct Tasks {
    std::vector<size_t> fetches;
    std::vector<size_t> runs;
  };

  std::map<int32_t, Tasks> open_;  // by chiplet
  std::vector<Tasks> closed_;
};

}  // namespace tilecast
