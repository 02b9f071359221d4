// Turns a transfer into flows: one for each pair of memories between which its segments move bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "simulator/timing.h"
#include "simulator/timing/control_words.h"
#include "simulator/timing/network.h"
#include "simulator/timing/topology.h"

namespace tilecast::timing {

class TransferStarter {
 public:
  TransferStarter(const Target& target, const Topology& topology, const ControlWords& words, Network& network,
                  Timeline& timeline)
      : target_(target), topology_(topology), words_(words), network_(network), timeline_(timeline) {}

  // Records the bytes of one of the timeline's commands, and returns the number of flows that it now owns.
  int32_t start(int32_t command, const Transfer& transfer);

 private:
  struct Route {
    Address source;
    Address destination;
    int64_t bytes = 0;
    int64_t flow_bytes = 0;  // with the rounding to bursts of the side that has more
    std::vector<LinkUse> uses;
  };

  const Segment& at_run_time(const Segment& segment, int32_t chiplet);
  Route& route_of(const Segment& segment);
  void add_segment(const Segment& segment);
  int64_t add_side(const Segment& segment, bool source_side, Route& route);
  void count_links(const Route& route);

  const Target& target_;
  const Topology& topology_;
  const ControlWords& words_;
  Network& network_;
  Timeline& timeline_;
  ActivityCounts activity_;  // of the transfer being started
  // Kept between transfers for their storage.
  std::vector<Route> routes_;
  size_t route_count_ = 0;
  Segment shortened_;
};

}  // namespace tilecast::timing
