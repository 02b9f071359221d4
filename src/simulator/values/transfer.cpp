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

Dma::Dma(const Memories& memories, ThreadPool& pool, bool lends) : memories_(memories), pool_(pool), lends_(lends) {
  for (int32_t chiplet = 0; std::ssize(inboxes_) < memories.engines(); ++chiplet) {
    for (int32_t engine = 0; engine < memories.engines_per_chiplet(); ++engine) {
      inboxes_.push_back({Loans(memories.whole({Space::Scratchpad, chiplet, engine}).data())});
    }
  }
}

void Dma::start(std::span<const Segment> segments, int64_t source_shift, int32_t chiplet) {
  if (std::ranges::any_of(segments, conflicts_with_deferred)) finish_deferred();
  std::vector<Copy> independent;
  std::vector<Copy> copies;
  for (const Segment& segment : segments) {
    if (segment.source.space == Space::Scratchpad) settle_source(segment);
    if (segment.destination.space == Space::Scratchpad) {
      for (const int32_t engine : segment.engines) {
        resolve_segment(memories_, chiplet, segment, source_shift, engine,
                        inbox(segment.destination.chiplet, engine).deferred);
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

void Dma::settle_source(const Segment& segment) {
  for (int32_t engine = 0; engine < memories_.engines_per_chiplet(); ++engine) {
    loans(segment.source.chiplet, engine).settle({0, INT64_MAX});
  }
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

void Dma::finish(Inbox& inbox) const {
  for (const Copy& copy : inbox.deferred) lends_ ? inbox.loans.receive(copy) : copy.run();
  inbox.deferred.clear();
}

void Dma::finish_deferred(int32_t chiplet, int32_t engine) { finish(inbox(chiplet, engine)); }

void Dma::finish_deferred() {
  int64_t bytes = 0;
  for (const Inbox& each : inboxes_) bytes += total_bytes(each.deferred);
  if (bytes < 2 * kPartBytes) {
    for (Inbox& each : inboxes_) finish(each);
  } else {
    pool_.for_each(std::ssize(inboxes_), [&](int64_t engine) { finish(inboxes_[engine]); });
  }
}

void Dma::forget_deferred() {
  for (Inbox& each : inboxes_) each.deferred.clear();
}

}  // namespace tilecast::values
