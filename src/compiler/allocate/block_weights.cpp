#include "compiler/allocate/block_weights.h"

#include <algorithm>
#include <map>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "graph/elements.h"

namespace tilecast {
namespace {

// Whether it reads whole rows of one block of columns.
bool reads_one_block(const Segment& segment, int64_t row_bytes, int64_t block_bytes) {
  const auto steps_by_rows = [&](const Segment::Loop& loop) { return loop.source_stride % row_bytes == 0; };
  return !segment.offsets && segment.run_bytes == block_bytes && segment.source.offset % block_bytes == 0 &&
         std::ranges::all_of(segment.loops, steps_by_rows);
}

// From [rows..., blocks * columns] to [blocks, rows..., columns].
View in_blocks(View view, int64_t columns) {
  view.strides.insert(view.strides.begin(), view.strides.back() * columns);
  view.shape.insert(view.shape.begin(), view.shape.back() / columns);
  view.shape.back() = columns;
  return view;
}

}  // namespace

void block_weights(CommandList& list, const Target& target) {
  std::map<BufferId, std::vector<Segment*>> readers;
  for (Task& task : list.tasks) {
    for (const Relocation& each : task.relocations) {
      if (each.field != Relocation::Field::Source || list[each.buffer].role != Buffer::Role::Weights) continue;
      readers[each.buffer].push_back(&std::get<Transfer>(task.command.work).segments.edit()[each.index]);
    }
  }
  std::map<std::pair<int32_t, ConstantKey>, int> sharers;
  for (const auto& [buffer, format, constant] : list.weights)
    ++sharers[{list[buffer].chiplet, key_of(constant, format)}];

  for (auto& [buffer, format, constant] : list.weights) {
    const std::vector<Segment*>& segments = readers[buffer];
    if (segments.empty() || constant.view.shape.size() < 2) continue;
    const int64_t row_bytes = constant.view.shape.back() * size_bytes(format);
    const int64_t block_bytes = segments.front()->run_bytes;
    const auto fits = [&](const Segment* segment) { return reads_one_block(*segment, row_bytes, block_bytes); };
    if (block_bytes >= row_bytes || row_bytes % block_bytes != 0 || block_bytes % target.dram.burst_bytes != 0 ||
        block_bytes % size_bytes(format) != 0 || !std::ranges::all_of(segments, fits) ||
        sharers[{list[buffer].chiplet, key_of(constant, format)}] > 1) {
      continue;
    }
    const int64_t rows = list[buffer].size_bytes / row_bytes;
    for (Segment* segment : segments) {
      int64_t& offset = segment->source.offset;
      offset = offset % row_bytes * rows + offset / row_bytes * block_bytes;
      for (Segment::Loop& loop : segment->loops) loop.source_stride = loop.source_stride / row_bytes * block_bytes;
    }
    const int64_t columns = block_bytes / size_bytes(format);
    constant = with_view(constant, [&](const View& view) { return in_blocks(view, columns); });
  }
}

}  // namespace tilecast
