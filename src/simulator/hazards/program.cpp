#include "simulator/hazards/program.h"

#include <array>

#include "support/error.h"

namespace tilecast::hazards {
namespace {

constexpr int32_t kSourcePart = 0;
constexpr int32_t kResultPart = 1;

bool works_in_place(const TileOp& op, const TileOperand& source) {
  if (op.kind != TileKind::Map || source.address != op.result.address) return false;
  for (int axis = 0; axis < op.rank; ++axis) {
    if (op.extents[axis] > 1 && source.strides[axis] != op.result.strides[axis]) return false;
  }
  return size_bytes(source.format) == size_bytes(op.result.format);
}

std::string instruction_text(int32_t step, TileKind kind) {
  constexpr std::array kNames = {"load", "store", "mac", "map", "reduce"};
  return fmt::format("tile instruction {} ({})", step, kNames.at(static_cast<size_t>(kind)));
}

}  // namespace

void ProgramTrace::add(const TileOp& op) {
  const auto record = [&](Access access, int32_t part, const Footprint& footprint) {
    if (footprint.run_bytes > 0) events_.push_back({0, op.kind, access, steps_, part, footprint});
  };
  for (const int32_t part : {kSourcePart, kResultPart}) {
    for (int source = 0; op.kind != TileKind::Load && source < op.source_count; ++source) {
      if (works_in_place(op, op.sources[source]) != (part == kResultPart)) continue;
      record(Access::Read, part, source_footprint(op, source));
    }
  }
  if (op.accumulate) record(Access::Read, kResultPart, result_footprint(op));
  if (op.kind != TileKind::Store) record(Access::Write, kResultPart, result_footprint(op));
  ++steps_;
}

ProgramTrace::Effect ProgramTrace::replay() const {
  std::pmr::unsynchronized_pool_resource pool;
  Shadow scratchpad(&pool);
  History history;
  std::array<int32_t, kUnitCount> clock{};  // a step's number serves as its position in its unit
  int32_t issued = 0;
  for (const Event& event : events_) {
    for (int unit = 0; unit < kUnitCount; ++unit) {
      if ((event.wait_mask >> unit & 1) != 0) clock[unit] = issued;
    }
    if (event.step < 0) continue;
    issued = event.step + 1;
    history.begin({static_cast<int32_t>(unit_of(event.kind)), event.step, event.step, event.part}, clock);
    try {
      scratchpad.touch(history, event.access, event.footprint);
    } catch (const Conflict& conflict) {
      const Event& earlier = *std::ranges::find(events_, conflict.earlier.step, &Event::step);
      fail(ErrorKind::Hazard, "{} {} scratchpad bytes [{}, {}), which {} {}, with no wait between them",
           instruction_text(event.step, event.kind), event.access == Access::Read ? "reads" : "writes",
           conflict.bytes.begin, conflict.bytes.end, instruction_text(earlier.step, earlier.kind),
           conflict.earlier_wrote ? "writes" : "reads");
    }
  }
  std::vector<Interval> inputs;
  for (const UnwrittenRead& read : scratchpad.unwritten_reads()) inputs.push_back(read.bytes);
  return {byte_set(std::move(inputs)), scratchpad.written()};
}

const ProgramTrace::Effect& ProgramTrace::finish() {
  constexpr size_t kMaxKnownEvents = 1 << 19;  // about 90 MiB
  auto found = known_.find(events_);
  if (found == known_.end()) {
    known_events_ += events_.size();
    if (known_events_ > kMaxKnownEvents) {
      known_.clear();
      known_events_ = events_.size();
    }
    found = known_.emplace(events_, replay()).first;
  }
  events_.clear();
  steps_ = 0;
  return found->second;
}

}  // namespace tilecast::hazards
