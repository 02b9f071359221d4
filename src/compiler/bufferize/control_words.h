// General Compute Engine commands, and the ways in which other commands use the words that they write.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/bufferize/list_builder.h"

namespace tilecast {

// For a gather or a scatter: the byte offset of each index's row in the table.
BufferId add_row_offsets(ListBuilder& builder, const Op& op, const Access& table);

// One chiplet's words for pieces of paged attention. Layers mostly want the same ones, so they are kept while they fit.
class PageWords {
 public:
  PageWords(ListBuilder& builder, double eagerness);

  // For each sequence of the piece, how many of its keys are live; then their sum.
  BufferId counts(const Op& op);
  // Where each granule of each sequence lies in a pool.
  BufferId offsets(const Op& op, size_t pool, BufferId counts);
  // For attention by blocks, unless an earlier piece of the layer has launched these sequences' kernels.
  std::optional<Task> launches(const Op& op);

 private:
  template <typename Add>
  BufferId remembered(const Op& op, size_t input, std::vector<int64_t> parameters, const Add& add);

  ListBuilder& builder_;
  int64_t room_bytes_;
  std::map<std::vector<int64_t>, BufferId> kept_;
  std::set<std::vector<int64_t>> launched_;
};

// For the task's last segment.
void take_offsets_from(BufferId words, const Segment::RunTimeOffsets& offsets, Task& task);
void take_keys_from(BufferId counts, const Tiling& tiling, const Kernel& kernel, Task& task);
void skip_without_keys(BufferId counts, const Kernel& kernel, Task& task);

}  // namespace tilecast
