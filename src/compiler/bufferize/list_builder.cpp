#include "compiler/bufferize/list_builder.h"

#include <algorithm>
#include <utility>

namespace tilecast {

ListBuilder::ListBuilder(const PieceGraph& pieces, const Target& target, int32_t devices)
    : pieces_(pieces),
      target_(target),
      ticks_(devices * target.chiplets),
      joins_next_(ticks_.size()),
      homes_(graph().tensors.size()),
      last_piece_(graph().tensors.size()),
      meets_host_(graph().tensors.size()) {
  list_.layers = graph().layers;
  list_.workspace_bytes.resize(ticks_.size());
  for (size_t index = 0; index < graph().ops.size(); ++index) {
    const Op& op = graph().ops[index];
    for (size_t at = 0; at < op.operands(); ++at) last_piece_[index_of(op.operand(at))] = index;
    for (size_t at = 0; std::holds_alternative<Exchange>(op.work) && at < op.inputs.size(); ++at) {
      if (graph()[op.inputs[at]].chiplet == kHost) meets_host_[index_of(op.outputs[at])] = true;
      if (graph()[op.outputs[at]].chiplet == kHost) meets_host_[index_of(op.inputs[at])] = true;
    }
  }
}

void ListBuilder::begin(size_t piece) {
  piece_ = piece;
  is_joined_ = false;
  const Op& op = graph().ops[piece];
  // The copy of a halo runs beside the piece before it, and must not push that piece's neighbours apart.
  if (op.kernel() == nullptr && pieces_.pieces[piece].passes > 1) return;
  // Engines go through joined pieces each at its own pace, so all their buffers are alive together.
  if (op.kernel() != nullptr &&
      std::exchange(joins_next_[graph()[op.outputs[0]].chiplet], pieces_.pieces[piece].joins_next ? 1 : 0) != 0) {
    is_joined_ = true;
    return;
  }
  std::vector<bool> is_touched(ticks_.size());
  for (size_t at = 0; at < op.operands(); ++at) {
    const int32_t chiplet = graph()[op.operand(at)].chiplet;
    if (chiplet == kHost || is_touched[chiplet]) continue;
    is_touched[chiplet] = true;
    ++ticks_[chiplet];
  }
}

BufferId ListBuilder::new_buffer(Space space, int32_t chiplet, int64_t bytes, Buffer::Role role) {
  list_.buffers.push_back({space, chiplet, bytes, role, ticks_[chiplet], ticks_[chiplet]});
  return static_cast<BufferId>(list_.buffers.size() - 1);
}

BufferId ListBuilder::home(TensorId id) {
  std::optional<BufferId>& home = homes_[index_of(id)];
  if (home) return *home;
  const DenseTensor& tensor = graph()[id];
  if (tensor.chiplet == kHost) {
    home = new_buffer(Space::Host, 0, tensor.bytes());
  } else if (tensor.constant) {
    home = new_buffer(Space::Dram, tensor.chiplet, tensor.bytes(), Buffer::Role::Weights);
    list_.weights.push_back({*home, tensor.format, *tensor.constant});
  } else if (tensor.state && !tensor.state->name.empty()) {
    home = new_buffer(Space::Dram, tensor.chiplet, tensor.bytes(), Buffer::Role::State);
    list_.states.push_back({*home, tensor.format, tensor.state});
  } else {
    const Space in_dram = meets_host_[index_of(id)] ? Space::Slot : Space::Dram;
    home = new_buffer(pieces_.resident[index_of(id)] ? Space::Shared : in_dram, tensor.chiplet, tensor.bytes());
  }
  if (tensor.origin) list_.homes.push_back({*tensor.origin, *home});
  return *home;
}

bool ListBuilder::try_in_place(TensorId result, TensorId input) {
  const bool is_possible = !is_joined_ && !homes_[index_of(result)] && last_piece_[index_of(input)] == piece_ &&
                           pieces_.resident[index_of(result)] && pieces_.resident[index_of(input)] &&
                           graph()[result].shape == graph()[input].shape;
  if (!is_possible) return false;
  homes_[index_of(result)] = home(input);
  if (const std::optional<int32_t> origin = graph()[result].origin) list_.homes.push_back({*origin, home(input)});
  return true;
}

int32_t ListBuilder::program_number(const Program& program) {
  const auto [entry, is_new] =
      program_numbers_.try_emplace(encode(program), static_cast<int32_t>(list_.programs.size()));
  if (is_new) {
    list_.programs.push_back(program);
    list_.program_buffers.push_back(
        new_buffer(Space::Dram, 0, static_cast<int64_t>(entry->first.size()), Buffer::Role::Program));
  }
  return entry->second;
}

End ListBuilder::end_of(TensorId tensor, const Access& access) {
  const int64_t bytes = size_bytes(access.format);
  End end{home(tensor), access.offset * bytes};
  for (const Dim& dim : access.dims) end.strides.push_back(dim.stride * bytes);
  if (!graph()[tensor].constant) end.box = footprint(access, graph()[tensor].shape);
  return end;
}

End ListBuilder::dense_end(BufferId buffer, const Shape& counts, Format format) {
  End end{buffer, 0, dense_strides(counts)};
  for (int64_t& stride : end.strides) stride *= size_bytes(format);
  return end;
}

Task ListBuilder::new_task(CommandKind kind, int32_t chiplet, Work work, int32_t channel) const {
  return {.queue = {kind, chiplet, channel}, .command = {.work = std::move(work), .layer = graph().ops[piece_].layer}};
}

Task ListBuilder::new_task_dma(int32_t chiplet, Channel channel) const {
  return new_task(CommandKind::TaskDma, chiplet, Transfer{},
                  static_cast<int32_t>(static_cast<int64_t>(channel) % target_.dma.task_channels));
}

Segment& ListBuilder::add_segment(Task& task, const End& source, const End& destination, const Shape& counts,
                                  int64_t element_bytes, bool indexed) {
  const auto address = [&](const End& end) {
    const Buffer& buffer = list_[end.buffer];
    return Address{buffer.space, buffer.role == Buffer::Role::Program ? task.queue.chiplet : buffer.chiplet,
                   end.offset};
  };
  Segment segment{.source = address(source), .destination = address(destination), .run_bytes = element_bytes};
  std::vector<Segment::Loop>& loops = segment.loops;
  for (size_t at = counts.size(); at-- > 0;) {
    const Segment::Loop loop{counts[at], source.strides[at], destination.strides[at]};
    const Segment::Loop inner = loops.empty() ? Segment::Loop{segment.run_bytes, 1, 1} : loops.back();
    const bool continues = loop.source_stride == inner.count * inner.source_stride &&
                           loop.destination_stride == inner.count * inner.destination_stride;
    if ((indexed && at == 0) || (loop.count > 1 && !continues)) {
      loops.push_back(loop);
    } else {
      (loops.empty() ? segment.run_bytes : loops.back().count) *= loop.count;
    }
  }
  std::ranges::reverse(loops);

  std::vector<Segment>& segments = std::get<Transfer>(task.command.work).segments.edit();
  task.relocations.push_back({Relocation::Field::Source, segments.size(), source.buffer});
  task.relocations.push_back({Relocation::Field::Destination, segments.size(), destination.buffer});
  const auto declare = [&](const End& end, bool writes) {
    const Buffer::Role role = list_[end.buffer].role;
    if (role == Buffer::Role::Weights || role == Buffer::Role::Program) return;
    const auto is_same = [&](const Use& use) { return use.buffer == end.buffer && use.box == end.box; };
    if (std::ranges::none_of(task.uses, is_same)) task.uses.push_back({end.buffer, writes, end.box});
  };
  declare(source, false);
  declare(destination, true);
  return segments.emplace_back(std::move(segment));
}

int32_t ListBuilder::emit(Task task) {
  for (const Use& use : task.uses) list_[use.buffer].last_tick = ticks_[list_[use.buffer].chiplet];
  list_.tasks.push_back(std::move(task));
  return static_cast<int32_t>(list_.tasks.size() - 1);
}

}  // namespace tilecast
