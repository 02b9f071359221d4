// Lays calls out for simulation: checks the request, and unrolls each call's visits into the timeline's commands.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "simulator/timing.h"
#include "simulator/timing/dependencies.h"

namespace tilecast::timing {

// A station is the hardware behind a queue. All the blocks and calls that name the queue share it.
struct PreparedBlock {
  Dependencies dependencies;
  std::vector<int32_t> stations;  // by queue
  std::vector<bool> exclusive;    // by command: it touches memory that one call at a time owns
};

struct PreparedVisit {
  const PreparedBlock* block = nullptr;
  const ControlRecord::Visit* record = nullptr;
};

struct Itinerary {
  std::map<Queue, int32_t> stations;
  std::map<const Block*, PreparedBlock> blocks;
  std::vector<PreparedVisit> visits;    // as in the timeline
  std::vector<int32_t> first_visits;    // by call, and then the end
  std::vector<int64_t> most_in_flight;  // by call, on its replica
};

// Gives the timeline its calls, visits and commands, all without times.
Itinerary lay_out_calls(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight,
                        Timeline& timeline);

// Refuses (ErrorKind::Input) a number that names no entry.
const Entry& entry_at(const Executable& executable, int32_t entry);

}  // namespace tilecast::timing
