#include "simulator/values/transfer.h"

#include <algorithm>

namespace tilecast::values {
namespace {

// Less than this is copied sooner than another thread can start on it.
constexpr int64_t kPartBytes = 64 << 10;

int64_t total_bytes(std::span<const Copy> copies) {
  int64_t total = 0;
  for (const Copy& copy : copies) total += copy.bytes();
  return total;
}

void run_in_order(std::vector<Copy>& copies) {
  for (const Copy& copy : copies) copy.run();
  copies.clear();
}

bool conflicts_with_deferred(const Segment& segment) {
  const Space written = segment.destination.space;
  return written == Space::Dram || written == Space::Slot || segment.source.space == Space::Scratchpad;
}

}  // namespace

void Dma::start(std::span<const Segment> segments, int64_t source_shift, int32_t chiplet) {
  if (std::ranges::any_of(segments, conflicts_with_deferred)) finish_deferred();
  std::vector<Copy> independent;
  std::vector<Copy> copies;
  for (const Segment& segment : segments) {
    if (segment.destination.space == Space::Scratchpad) {
      for (const int32_t engine : segment.engines) {
        resolve_segment(memories_, chiplet, segment, source_shift, engine,
                        deferred(segment.destination.chiplet, engine));
      }
      continue;
    }
    resolve_segment(memories_, chiplet, segment, source_shift, segment.engines.empty() ? 0 : segment.engines.front(),
                    copies);
    // A scatter may name one place twice, and then its last write must win.
    if (copies.size() > 1) run_in_order(copies);
    if (!copies.empty()) independent.push_back(copies.front());
    copies.clear();
  }
  run_in_parallel(independent);
}

void Dma::run_in_parallel(std::span<const Copy> copies) {
  if (total_bytes(copies) < 2 * kPartBytes) {
    for (const Copy& copy : copies) copy.run();
    return;
  }
  std::vector<Copy> parts;
  for (const Copy& copy : copies) split_copy(copy, kPartBytes, parts);
  pool_.for_each(std::ssize(parts), [&](int64_t index) { parts[index].run(); });
}

void Dma::finish_deferred(int32_t chiplet, int32_t engine) { run_in_order(deferred(chiplet, engine)); }

void Dma::finish_deferred() {
  int64_t bytes = 0;
  for (const std::vector<Copy>& copies : deferred_) bytes += total_bytes(copies);
  if (bytes < 2 * kPartBytes) {
    std::ranges::for_each(deferred_, run_in_order);
  } else {
    pool_.for_each(std::ssize(deferred_), [&](int64_t engine) { run_in_order(deferred_[engine]); });
  }
}

void Dma::forget_deferred() {
  for (std::vector<Copy>& copies : deferred_) copies.clear();
}

}  // namespace tilecast::values
