#include "simulator/values/engine.h"

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "isa/access.h"
#include "isa/scalar_core.h"
#include "support/error.h"
#include "tile_math/run_tile.h"

namespace tilecast::values {
namespace {

// Runs tile instructions in the order of their issue, so there is never anything to wait for. A product is held back
// until the next one is known, so that it can read ahead for that one and for those in between.
class Units final : public EngineListener {
 public:
  Units(const Target& target, std::byte* scratchpad, std::byte* shared, Loans& loans, Poller& poller)
      : target_(target), scratchpad_(scratchpad), shared_(shared), loans_(loans), poller_(poller) {}

  void issue(const TileOp& op, int64_t /*cycle*/) override {
    Work work{op,
              {.result = op.kind == TileKind::Store ? shared_ : scratchpad_,
               .sources = {op.kind == TileKind::Load ? shared_ : scratchpad_, scratchpad_, scratchpad_}}};
    loans_.prepare(work.op, work.memories);
    if (op.kind == TileKind::Mac || held_.size() == kMostHeld) finish(&work);
    if (op.kind != TileKind::Mac && held_.empty()) return run(work);
    held_.reserve(kMostHeld);
    held_.push_back(work);
  }

  void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}

  void finish() { finish(nullptr); }

 private:
  static constexpr size_t kMostHeld = 32;
  struct Work {
    TileOp op;
    TileMemories memories;
  };

  void finish(const Work* next) {
    if (held_.empty()) return;
    upcoming_.clear();
    if (next != nullptr) expect(*next);
    for (const Work& work : std::span(held_).subspan(1)) expect(work);
    for (const Work& work : held_) run(work);
    held_.clear();
  }

  // What lies in the scratchpad is in the host's cache already.
  void expect(const Work& work) {
    const auto& [op, memories] = work;
    if (op.kind == TileKind::Store) upcoming_.push_back({shared_, result_footprint(op)});
    for (int source = 0; source < op.source_count; ++source) {
      const std::byte* memory = memories.sources[source];
      if (memory == scratchpad_ || memory == held_.front().memories.sources[source]) continue;
      upcoming_.push_back({memory, source_footprint(op, source)});
    }
  }

  void run(const Work& work) {
    if (work.op.kind == TileKind::Mac && target_.engine.f32_as_bf16) {
      multiply_as_bf16(work.op, work.memories);
    } else {
      run_tile(work.op, work.memories, upcoming_);
    }
    if (work.op.kind == TileKind::Mac || work.op.kind == TileKind::Store) poller_.poll_if_due();
  }

  void multiply_as_bf16(TileOp op, TileMemories memories) {
    for (size_t at = 0; at < rounded_.size(); ++at) {
      if (op.sources[at].format != Format::F32) continue;
      TileOp copy{.rank = op.rank,
                  .extents = op.extents,
                  .result = {Format::Bf16},
                  .sources = {op.sources[at]},
                  .source_count = 1};
      int64_t bytes = size_bytes(Format::Bf16);
      for (int axis = op.rank; axis-- > 0;) {
        if (op.sources[at].strides[axis] == 0) {
          copy.extents[axis] = 1;
        } else {
          copy.result.strides[axis] = bytes;
          bytes *= op.extents[axis];
        }
      }
      rounded_[at].resize(bytes);
      run_tile(copy, {rounded_[at].data(), {memories.sources[at]}});
      op.sources[at] = copy.result;
      memories.sources[at] = rounded_[at].data();
    }
    run_tile(op, memories, upcoming_);
  }

  const Target& target_;
  std::byte* scratchpad_;
  std::byte* shared_;
  Loans& loans_;
  Poller& poller_;
  std::vector<Work> held_;  // a product, and what came after it
  std::vector<Upcoming> upcoming_;
  std::array<std::vector<std::byte>, 2> rounded_;
};

void check_loaded(const Memories& memories, const Place& scratchpad, const EngineWork& work, Loans& loans) {
  const std::span<const std::byte> words = memories.encoded_program(work.program);
  const auto found = memories.readable(scratchpad, work.program_address, work.program_address + std::ssize(words));
  loans.settle({work.program_address, work.program_address + std::ssize(words)});
  if (std::memcmp(found.data(), words.data(), words.size()) != 0) {
    fail(ErrorKind::Run, "program {} is not at byte {} of engine {}'s scratchpad", work.program, work.program_address,
         scratchpad.engine);
  }
}

}  // namespace

std::vector<EngineWork::Launch> resolve_launches(const Memories& memories, int32_t chiplet, const EngineWork& work) {
  std::vector<EngineWork::Launch> launches = work.launches.items();
  for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) {
    const int64_t value = memories.word_within(chiplet, late.word, late.min, late.max, "parameter");
    for (EngineWork::Launch& launch : launches) launch.parameters[late.parameter] = value;
  }
  for (int64_t group = 0, bound = 0; work.bounds && group <= work.bounds->groups; ++group) {
    const int64_t word = work.bounds->words + group * kControlWordBytes;
    bound = memories.word_within(chiplet, word, bound, work.bounds->rows, "bound");
    for (EngineWork::Launch& launch : launches) launch.parameters.push_back(bound);
  }
  return launches;
}

void run_engine(const Executable& executable, const Memories& memories, int32_t chiplet, const EngineWork& work,
                const EngineWork::Launch& launch, Loans& loans, Poller& poller) {
  const Place scratchpad{Space::Scratchpad, chiplet, launch.engine};
  check_loaded(memories, scratchpad, work, loans);
  Units units(executable.target, memories.whole(scratchpad).data(), memories.whole({Space::Shared, chiplet}).data(),
              loans, poller);
  run_engine_program(executable.target, executable.programs[work.program], launch.parameters, units);
  units.finish();
}

}  // namespace tilecast::values
