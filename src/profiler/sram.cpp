#include "profiler/sram.h"

#include <algorithm>
#include <map>

#include "isa/access.h"
#include "isa/memories.h"
#include "isa/scalar_core.h"

namespace tilecast::profiler {
namespace {

// Sorted ranges that do not touch.
class RangeSet {
 public:
  const std::vector<ByteRange>& ranges() const { return ranges_; }

  void add(ByteRange range) {
    if (range.empty()) return;
    const auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &ByteRange::end);
    auto last = first;
    for (; last != ranges_.end() && last->begin <= range.end; ++last) {
      range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
    }
    ranges_.insert(ranges_.erase(first, last), range);
  }

  void add_except(ByteRange range, const RangeSet& except) {
    for (auto hole = std::ranges::upper_bound(except.ranges_, range.begin, {}, &ByteRange::end);
         hole != except.ranges_.end() && hole->begin < range.end; ++hole) {
      add({range.begin, hole->begin});
      range.begin = hole->end;
    }
    add(range);
  }

 private:
  std::vector<ByteRange> ranges_;
};

// What one command does to one memory.
struct Accesses {
  RangeSet reads;  // of what was there before the command
  RangeSet writes;

  void read(ByteRange range) { reads.add_except(range, writes); }
};

// A chiplet, and one of its engines or kSharedMemory.
using MemoryId = std::pair<int32_t, int32_t>;
using CommandAccesses = std::map<MemoryId, Accesses>;

class AccessListener final : public EngineListener {
 public:
  AccessListener(Accesses& shared, Accesses& scratchpad) : shared_(shared), scratchpad_(scratchpad) {}

  void issue(const TileOp& op, int64_t /*cycle*/) override {
    for (int source = 0; source < op.source_count; ++source) {
      (op.kind == TileKind::Load ? shared_ : scratchpad_).read(range_of(source_footprint(op, source)));
    }
    const ByteRange result = range_of(result_footprint(op));
    if (op.accumulate) scratchpad_.read(result);
    (op.kind == TileKind::Store ? shared_ : scratchpad_).writes.add(result);
  }
  void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}

 private:
  Accesses& shared_;
  Accesses& scratchpad_;
};

void add_engine_work(const Executable& executable, int32_t chiplet, const EngineWork& work, CommandAccesses& accesses) {
  const Program& program = executable.programs[work.program];
  for (const EngineWork::Launch& launch : work.launches) {
    Accesses& scratchpad = accesses[{chiplet, executable.target.has_scratchpads() ? launch.engine : kSharedMemory}];
    scratchpad.read({work.program_address, work.program_address + std::ssize(program) * kInstructionBytes});
    AccessListener listener(accesses[{chiplet, kSharedMemory}], scratchpad);
    run_engine_program(executable.target, program, widest_parameters(work, launch), listener);
  }
}

void add_segment_side(const Target& target, const Segment& segment, bool source_side, CommandAccesses& accesses) {
  const Address& side = source_side ? segment.source : segment.destination;
  const auto add = [&](int32_t memory) {
    Accesses& touched = accesses[{side.chiplet, memory}];
    (source_side ? touched.reads : touched.writes).add(range_of(segment, source_side));
  };
  const Space space = memory_of(target, side.space);
  if (space == Space::Shared) add(kSharedMemory);
  if (space == Space::Scratchpad) std::ranges::for_each(segment.engines, add);
}

CommandAccesses accesses_of(const Executable& executable, const TimedCommand& timed) {
  CommandAccesses accesses;
  if (const auto* work = std::get_if<EngineWork>(&timed.command->work)) {
    add_engine_work(executable, timed.queue.chiplet, *work, accesses);
  } else if (const auto* transfer = std::get_if<Transfer>(&timed.command->work)) {
    for (const Segment& segment : transfer->segments) {
      add_segment_side(executable.target, segment, true, accesses);
      add_segment_side(executable.target, segment, false, accesses);
    }
  }
  return accesses;
}

// What one memory holds, as commands use it in the order of their starts.
class Occupancy {
 public:
  Occupancy(MemoryId memory, const std::function<void(const SramBlock&)>& visit)
      : memory_(std::move(memory)), visit_(visit) {}

  void apply(const Accesses& accesses, const TimedCommand& timed) {
    for (const ByteRange& range : accesses.reads.ranges()) {
      for (auto [piece, end] = cut_out(range); piece != end; ++piece) {
        piece->second.used_ns = std::max(piece->second.used_ns, timed.end_ns);
      }
    }
    for (const ByteRange& range : accesses.writes.ranges()) {
      auto [piece, end] = cut_out(range);
      for (; piece != end; piece = pieces_.erase(piece)) {
        release(piece->first, piece->second, std::min(piece->second.used_ns, timed.start_ns));
      }
      pieces_.emplace_hint(end, range.begin, Piece{range.end, &timed, timed.end_ns});
    }
  }

  void release_all() {
    for (const auto& [begin, piece] : pieces_) release(begin, piece, piece.used_ns);
  }

 private:
  struct Piece {
    int64_t end = 0;
    const TimedCommand* writer = nullptr;
    double used_ns = 0;
  };
  using Pieces = std::map<int64_t, Piece>;

  Pieces::iterator cut_at(int64_t address) {
    const auto after = pieces_.lower_bound(address);
    if (after == pieces_.begin() || std::prev(after)->second.end <= address) return after;
    Piece& head = std::prev(after)->second;
    const Piece tail = head;
    head.end = address;
    return pieces_.emplace_hint(after, address, tail);
  }

  std::pair<Pieces::iterator, Pieces::iterator> cut_out(ByteRange range) {
    const auto end = cut_at(range.end);
    return {cut_at(range.begin), end};
  }

  void release(int64_t begin, const Piece& piece, double free_ns) {
    visit_({memory_.first, memory_.second, begin, piece.end - begin, piece.writer->start_ns, free_ns, piece.writer});
  }

  MemoryId memory_;
  const std::function<void(const SramBlock&)>& visit_;
  Pieces pieces_;
};

}  // namespace

void visit_sram_blocks(const Executable& executable, const Timeline& timeline,
                       const std::function<void(const SramBlock&)>& visit) {
  std::vector<const TimedCommand*> commands;
  for (const TimedCommand& timed : timeline.commands) {
    if (!timed.skipped) commands.push_back(&timed);
  }
  std::ranges::stable_sort(commands, {}, &TimedCommand::start_ns);

  std::map<MemoryId, Occupancy> memories;
  for (const TimedCommand* timed : commands) {
    for (const auto& [id, accesses] : accesses_of(executable, *timed)) {
      memories.try_emplace(id, id, visit).first->second.apply(accesses, *timed);
    }
  }
  for (auto& [id, memory] : memories) memory.release_all();
}

SramUse trace_sram_use(const Executable& executable, const Timeline& timeline) {
  SramUse use;
  visit_sram_blocks(executable, timeline, [&](const SramBlock& block) {
    std::vector<LevelChange>& changes = block.engine == kSharedMemory ? use.shared : use.scratchpads;
    changes.push_back({block.start_ns, block.chiplet, static_cast<double>(block.bytes)});
    changes.push_back({block.end_ns, block.chiplet, -static_cast<double>(block.bytes)});
  });
  return use;
}

}  // namespace tilecast::profiler
