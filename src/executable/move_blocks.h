// Puts commands that were written for the first devices on later ones.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "executable/executable.h"

namespace tilecast {

class BlockMover {
 public:
  explicit BlockMover(int32_t chiplets) : chiplets_(chiplets) {}

  // Every chiplet's number grows by so many. Transfers that shared their segments still do.
  Block operator()(Block block);

 private:
  using Segments = SharedList<Segment>;

  int32_t chiplets_;
  std::map<const std::vector<Segment>*, std::pair<Segments, Segments>> moved_;  // before, to keep the key, and after
};

}  // namespace tilecast
