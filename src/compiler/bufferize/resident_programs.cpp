#include "compiler/bufferize/resident_programs.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace tilecast {
namespace {

constexpr double kProgramsShare = 1.0 / 128;
constexpr int64_t kLeastLoads = 2;

}  // namespace

void ResidentPrograms::expect(int32_t program) {
  if (std::exchange(previous_, program) != program) ++loads_[program];
}

int64_t ResidentPrograms::size_of(int32_t program) const {
  return builder_.list()[builder_.list().program_buffers[program]].size_bytes;
}

void ResidentPrograms::choose() {
  std::vector<std::pair<int32_t, int64_t>> ranked(loads_.begin(), loads_.end());
  loads_.clear();
  std::ranges::stable_sort(ranked, std::greater<>(), &std::pair<int32_t, int64_t>::second);
  const auto room =
      static_cast<int64_t>(eagerness_ * kProgramsShare * static_cast<double>(builder_.target().scratchpad_bytes()));
  for (const auto& [program, loads] : ranked) {
    const int64_t bytes = round_up(size_of(program), kBufferAlignmentBytes);
    if (loads < kLeastLoads || size_bytes_ + bytes > room) continue;
    offsets_[program] = std::exchange(size_bytes_, size_bytes_ + bytes);
  }
}

void ResidentPrograms::load(Task& fetch) {
  buffer_ = builder_.new_buffer(Space::Scratchpad, chiplet_, size_bytes_, Buffer::Role::Fetched);
  std::vector<int32_t> engines(builder_.target().engines());
  std::iota(engines.begin(), engines.end(), 0);
  for (const auto& [program, offset] : offsets_) {
    const End source{builder_.list().program_buffers[program]};
    builder_.add_segment(fetch, source, {*buffer_, offset}, {}, size_of(program)).engines = engines;
  }
}

std::optional<End> ResidentPrograms::find(int32_t program, Task& fetch) {
  if (!loads_.empty()) choose();
  const auto found = offsets_.find(program);
  if (found == offsets_.end()) return std::nullopt;
  if (!buffer_) load(fetch);
  return End{*buffer_, found->second};
}

}  // namespace tilecast
