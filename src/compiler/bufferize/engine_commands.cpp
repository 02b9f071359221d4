#include "compiler/bufferize/engine_commands.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "isa/cost.h"

namespace tilecast {
namespace {

Shape sizes_of(const Access& access) {
  Shape sizes;
  for (const Dim& dim : access.dims) sizes.push_back(dim.size);
  return sizes;
}

int64_t stored_bytes(const Access& access) { return element_count(sizes_of(access)) * size_bytes(access.format); }

std::vector<int64_t> key_of(TensorId tensor, const Access& access) {
  std::vector<int64_t> key = {static_cast<int64_t>(index_of(tensor)), access.offset};
  for (const Dim& dim : access.dims) key.insert(key.end(), {dim.size, dim.stride});
  return key;
}

// Points an access at a buffer that holds only its own elements.
void pack(Access& access) {
  const Shape strides = dense_strides(sizes_of(access));
  access.offset = 0;
  for (size_t at = 0; at < strides.size(); ++at) access.dims[at].stride = strides[at];
}

// Engines that want the same slice of some weights get it from one read.
struct Slices {
  std::vector<int64_t> key;
  std::map<std::vector<int64_t>, std::pair<Access, std::vector<int32_t>>> readers;
};

Slices slices_of(TensorId tensor, const Access& access, const Shape& share, const std::vector<Box>& shares) {
  const Shape strides = preloaded_strides(access, share);
  Slices slices{{strides.begin(), strides.end()}};
  for (size_t engine = 0; engine < shares.size(); ++engine) {
    Access slice = restricted(access, shares[engine]);
    const std::vector<int64_t> key = key_of(tensor, slice);
    slices.key.insert(slices.key.end(), key.begin(), key.end());
    slices.readers.try_emplace(key, std::move(slice), std::vector<int32_t>{})
        .first->second.second.push_back(static_cast<int32_t>(engine));
  }
  return slices;
}

End moved(End end, const Shape& steps) {
  end.offset += std::inner_product(steps.begin(), steps.end(), end.strides.begin(), int64_t{0});
  return end;
}

bool is_empty(const Task& task) { return std::get<Transfer>(task.command.work).segments.empty(); }

}  // namespace

void EngineCommands::forget_stale_copies(const Piece& piece) {
  const bool is_new_group = std::exchange(group_, piece.group) != piece.group;
  if (is_new_group) kept_bytes_ = 0;
  for (auto entry = copies_.begin(); entry != copies_.end();) {
    Copy& copy = entry->second;
    copy.is_kept &= !is_new_group;
    const bool is_stale = !copy.is_kept && builder_.list()[copy.buffer].last_tick + 1 < builder_.now(chiplet_);
    entry = is_stale ? copies_.erase(entry) : std::next(entry);
  }
}

std::pair<BufferId, bool> EngineCommands::copy_of(Key key, int64_t owner, Space space, int64_t bytes,
                                                  const Piece& piece) {
  key.push_back(static_cast<int64_t>(space));
  auto [entry, is_new] = copies_.try_emplace(std::move(key));
  Copy& copy = entry->second;
  if (is_new) copy = {builder_.new_buffer(space, chiplet_, bytes, Buffer::Role::Fetched), false, owner};
  copy.pass = piece.pass;
  if (copy.is_kept || space != Space::Scratchpad) return {copy.buffer, is_new};
  const auto release = [&](const auto& should) {
    for (auto& [other_key, other] : copies_) {
      if (!other.is_kept || !should(other)) continue;
      other.is_kept = false;
      kept_bytes_ -= builder_.list()[other.buffer].size_bytes;
    }
  };
  release([&](const Copy& other) { return other.owner == owner && other.pass < piece.pass; });
  // Split keeps room for what is not kept, but judges it by whole ops.
  release([&](const Copy&) { return kept_bytes_ + bytes > most_kept_bytes(builder_.target()); });
  const double limit = limits_.eagerness * static_cast<double>(most_kept_bytes(builder_.target()));
  if (keeps_weights_ && piece.pass + 1 < piece.passes && static_cast<double>(kept_bytes_ + bytes) <= limit) {
    copy.is_kept = true;
    kept_bytes_ += bytes;
  }
  return {copy.buffer, is_new};
}

int32_t EngineCommands::program_of(const Tiling& tiling) {
  auto [known, is_new] = programs_.try_emplace(&tiling);
  if (is_new) known->second = builder_.program_number(tiling.program);
  return known->second;
}

End EngineCommands::preload_program(int32_t program, const Piece& piece, Task& fetch) {
  if (const std::optional<End> place = resident_.find(program, fetch)) return *place;
  const BufferId source = builder_.list().program_buffers[program];
  const int64_t bytes = builder_.list()[source].size_bytes;
  const int64_t engines = piece.tiling->spread.engines;
  const auto [buffer, is_new] =
      copy_of({-1, program, engines}, -1 - fetch.command.layer, Space::Scratchpad, bytes, piece);
  if (is_new) {
    std::vector<int32_t>& receivers = builder_.add_segment(fetch, {source}, {buffer}, {}, bytes).engines;
    receivers.resize(engines);
    std::iota(receivers.begin(), receivers.end(), 0);
  }
  return {buffer};
}

BufferId EngineCommands::preload_weights(TensorId tensor, const Access& access, const std::vector<Box>& shares,
                                         const Piece& piece, Task& fetch) {
  const Shape& share = piece.tiling->spread.share;
  const Shape strides = preloaded_strides(access, share);
  auto [key, slices] = slices_of(tensor, access, share, shares);
  const auto [buffer, is_new] =
      copy_of(std::move(key), static_cast<int64_t>(tensor), Space::Scratchpad, access.patch_bytes(share), piece);
  if (!is_new) return buffer;
  for (auto& entry : slices) {
    auto& [slice, engines] = entry.second;
    builder_
        .add_segment(fetch, builder_.end_of(tensor, slice), {buffer, 0, strides}, sizes_of(slice),
                     size_bytes(slice.format))
        .engines = std::move(engines);
  }
  return buffer;
}

Use EngineCommands::stage_input(TensorId tensor, Access& access, const Piece& piece, Task& fetch) {
  const End home = builder_.end_of(tensor, access);
  if (builder_.list()[home.buffer].space == Space::Shared) return {home.buffer, false, home.box};
  const Shape sizes = sizes_of(access);
  const auto [buffer, is_new] =
      copy_of(key_of(tensor, access), static_cast<int64_t>(tensor), Space::Shared, stored_bytes(access), piece);
  if (is_new) {
    builder_.add_segment(fetch, home, ListBuilder::dense_end(buffer, sizes, access.format), sizes,
                         size_bytes(access.format));
  }
  pack(access);
  return {buffer, false};
}

// An instalment fetches what it is the first to read of its whole piece's copy. Boxes go by the access's dimensions.
End EngineCommands::fill_whole_copy(const Op& op, size_t input, Access& access, const Piece& piece, Task& fetch) {
  const TensorId tensor = op.inputs[input];
  const auto& [kernel, share, keeps_weights] = *piece.whole;
  const Access& all = kernel.inputs[input];
  const Shape sizes = sizes_of(all);
  Slices slices = all.preloaded ? slices_of(tensor, all, share, cover(kernel.extents, share))
                                : Slices{key_of(tensor, all), {{{}, {all, {}}}}};
  const int64_t bytes = all.preloaded ? all.patch_bytes(share) : stored_bytes(all);
  const auto [buffer, is_new] = copy_of(std::move(slices.key), static_cast<int64_t>(tensor),
                                        all.preloaded ? Space::Scratchpad : Space::Shared, bytes, piece);
  if (is_new) unfilled_[buffer] = {Box::whole(sizes)};
  // Filled in its own way, it is not known to equal a later copy, so it stays.
  for (auto& [key, copy] : copies_) {
    if (!is_new || copy.buffer != buffer || !all.preloaded || !keeps_weights || limits_.eagerness == 0) continue;
    copy.is_kept = true;
    kept_bytes_ += bytes;
  }

  End copy = ListBuilder::dense_end(buffer, sizes, all.format);
  if (all.preloaded) copy.strides = preloaded_strides(all, share);
  Box wanted{{}, sizes_of(access)};
  for (const Dim& dim : all.dims) wanted.begin.push_back(std::clamp<int64_t>(dim.position(piece.begin), 0, dim.size));
  for (const Box& hole : unfilled_[buffer]) {
    if (!overlap(hole, wanted)) continue;
    copy.box = intersection(hole, wanted);
    for (const auto& [key, readers] : slices.readers) {
      const Shape counts = intersection(copy.box, Box::whole(sizes_of(readers.first))).extents;
      builder_
          .add_segment(fetch, moved(builder_.end_of(tensor, readers.first), copy.box.begin),
                       moved(copy, copy.box.begin), counts, size_bytes(all.format))
          .engines = readers.second;
    }
  }
  subtract(unfilled_[buffer], wanted);
  copy.box = wanted;
  copy = moved(std::move(copy), wanted.begin);
  if (all.preloaded) return copy;
  access.offset = std::exchange(copy.offset, 0) / size_bytes(all.format);
  for (size_t at = 0; at < sizes.size(); ++at) access.dims[at].stride = copy.strides[at] / size_bytes(all.format);
  return copy;
}

// Gives a use for each of the core's inputs, though only those of the pools mean anything.
std::vector<Use> EngineCommands::gather_pools(const Op& op, Kernel& kernel, BufferId counts, Task& fetch) {
  using namespace attention;
  const int64_t keys = kernel.extents[kKeys];
  const int64_t granule = kernel.paging.value().granule_rows(keys);
  std::vector<Use> uses(kernel.core_inputs);
  std::map<int64_t, BufferId> offsets;  // by the bytes of a row
  for (size_t at = 0; at < kernel.core_inputs; ++at) {
    if (!kernel.reads_pool(at)) continue;
    Access& access = kernel.inputs[at];
    // Values that are the first columns of the keys come with them.
    if (at == kValue && op.inputs[at] == op.inputs[kKey] && access.dims.size() == kernel.inputs[kKey].dims.size() &&
        kernel.extents[kValueWidth] <= kernel.extents[kKeyWidth]) {
      access.offset = 0;
      for (size_t dim = 0; dim < access.dims.size(); ++dim)
        access.dims[dim].stride = kernel.inputs[kKey].dims[dim].stride;
      uses[at] = uses[kKey];
      continue;
    }
    const DenseTensor& pool = builder_.graph()[op.inputs[at]];
    const int64_t bytes = size_bytes(access.format);
    const int64_t row_bytes = pool.bytes() / pool.shape[0];
    End source{builder_.home(op.inputs[at]), access.offset * bytes % row_bytes, {0, row_bytes}};
    Shape sizes = {kernel.extents[kSequences] * keys / granule, granule};
    for (const Dim& dim : access.dims) {
      if (dim.axis == kSequences || dim.axis == kKeys) continue;
      sizes.push_back(dim.size);
      source.strides.push_back(dim.stride * bytes);
    }
    if (!offsets.contains(row_bytes)) offsets[row_bytes] = page_words_.offsets(op, at, counts);
    uses[at] = {builder_.new_buffer(Space::Shared, chiplet_, stored_bytes(access), Buffer::Role::Fetched)};
    builder_.add_segment(fetch, source, ListBuilder::dense_end(uses[at].buffer, sizes, access.format), sizes, bytes,
                         true);
    take_offsets_from(offsets[row_bytes], {0, (pool.shape[0] - granule) * row_bytes, true, true}, fetch);
    pack(access);
  }
  skip_without_keys(counts, kernel, fetch);
  return uses;
}

Use EngineCommands::place_output(TensorId tensor, Access& access, Task& write_back, std::optional<BufferId> staged) {
  std::erase_if(copies_, [&](const auto& copy) { return copy.first[0] == static_cast<int64_t>(index_of(tensor)); });
  const End home = builder_.end_of(tensor, access);
  if (builder_.list()[home.buffer].space == Space::Shared) return {home.buffer, true, home.box};
  const Shape sizes = sizes_of(access);
  const BufferId buffer =
      staged ? *staged : builder_.new_buffer(Space::Shared, chiplet_, stored_bytes(access), Buffer::Role::Outgoing);
  builder_.add_segment(write_back, ListBuilder::dense_end(buffer, sizes, access.format), home, sizes,
                       size_bytes(access.format));
  pack(access);
  return {buffer, true};
}

// An engine loads a tile of the body's inputs before it stores that tile, so the result can take an input's place.
void EngineCommands::reuse_an_input(const Op& op) {
  const Kernel& kernel = *op.kernel();
  if (stored_bytes(kernel.output) != builder_.graph()[op.outputs[0]].bytes()) return;
  for (size_t at = kernel.core_inputs; at < op.inputs.size(); ++at) {
    if (kernel.inputs[at] == kernel.output && std::ranges::count(op.inputs, op.inputs[at]) == 1 &&
        builder_.try_in_place(op.outputs[0], op.inputs[at])) {
      return;
    }
  }
}

void EngineCommands::emit_transfer(Task task) {
  if (is_empty(task)) return;
  task.follows = limits_.prefetch ? last_launches_ : std::max(last_launches_, last_engine_task_);
  builder_.emit(std::move(task));
}

// While the engines wait for DRAM, neither queue may take its rate for pieces that are far ahead. So each waits for the
// other, but for a last fetch that is long enough to keep DRAM busy while the signal is under way.
void EngineCommands::emit_in_step(Task preload, Task fetch) {
  const Target& target = builder_.target();
  preload.follows = paces_[1].gate;
  fetch.follows = paces_[0].gate;
  const double idle_ns = signal_ns(target, preload.queue, fetch.queue) + 2 * startup_ns(target, fetch.queue.kind);
  for (const auto& [task, pace] : {std::pair(&preload, paces_.data()), std::pair(&fetch, &paces_[1])}) {
    if (is_empty(*task)) continue;
    if (estimate_ns(*task, target) > idle_ns) pace->gate = pace->latest;
    pace->latest = builder_.emit(std::move(*task));
  }
}

void EngineCommands::add_engine_piece(const Op& op, const Piece& piece) {
  const Tiling& tiling = *piece.tiling;
  const int32_t program = program_of(tiling);
  int64_t& workspace_bytes = builder_.list().workspace_bytes[chiplet_];
  workspace_bytes = std::max(workspace_bytes, tiling.workspace_bytes);

  Task preload = builder_.new_task(CommandKind::NeuralDma, chiplet_, Transfer{});
  Task fetch = builder_.new_task_dma(chiplet_, Channel::Fetch);
  Task write_back = builder_.new_task_dma(chiplet_, Channel::WriteBack);
  Task run = builder_.new_task(CommandKind::Engines, chiplet_, EngineWork{});
  const End code = preload_program(program, piece, preload);
  run.uses.push_back({code.buffer, false});
  run.relocations.push_back({Relocation::Field::ProgramAddress, 0, run.uses[0].buffer});

  Kernel kernel = *op.kernel();
  const std::vector<Box> shares = cover(kernel.extents, tiling.spread.share);
  reuse_an_input(op);
  Task gather = builder_.new_task_dma(chiplet_, Channel::Fetch);
  const bool is_paged = kernel.paging.has_value();
  const BufferId counts = is_paged ? page_words_.counts(op) : BufferId{};
  const std::vector<Use> pools = is_paged ? gather_pools(op, kernel, counts, gather) : std::vector<Use>();
  std::vector<std::pair<size_t, int64_t>> offsets;  // of weights in their copies, by parameter
  for (size_t at = 0; at < kernel.operands(); ++at) {
    Access& access = kernel.operand(at);
    // An input that is all padding reads nothing, and tables and lengths are for the Command Processor.
    if (stored_bytes(access) == 0 || (!access.preloaded && !kernel.is_staged_from_dram(at))) continue;
    const TensorId tensor = op.operand(at);
    // A sequence without keys leaves its carry as it came, so the result must take the carry's place.
    const auto carry = [&] { return is_paged ? std::optional(run.uses.back().buffer) : std::nullopt; };
    End held;
    if (piece.whole && at < kernel.core_inputs && !access.dims.empty() &&
        builder_.list()[builder_.home(tensor)].space != Space::Shared) {
      held = fill_whole_copy(op, at, access, piece, access.preloaded ? preload : fetch);
    }
    run.uses.push_back(!held.strides.empty()    ? Use{held.buffer, false, held.box}
                       : at == op.inputs.size() ? place_output(tensor, access, write_back, carry())
                       : kernel.reads_pool(at)  ? pools[at]
                       : access.preloaded       ? Use{preload_weights(tensor, access, shares, piece, preload), false}
                                                : stage_input(tensor, access, piece, fetch));
    const auto address = std::ranges::find(tiling.parameters, ParameterSpec{ParameterSpec::Kind::Address, at});
    if (address == tiling.parameters.end()) continue;
    const auto parameter = static_cast<size_t>(address - tiling.parameters.begin());
    run.relocations.push_back({Relocation::Field::Parameter, parameter, run.uses.back().buffer});
    if (held.offset != 0) offsets.emplace_back(parameter, held.offset);
  }
  std::vector<EngineWork::Launch> all_launches = launches_of(tiling, kernel);
  for (EngineWork::Launch& launch : all_launches) {
    for (const auto& [parameter, offset] : offsets) launch.parameters[parameter] += offset;
  }
  run.command.work =
      EngineWork{.program = program, .program_address = code.offset, .launches = std::move(all_launches)};
  run.command.macs = op.macs;
  run.program_ns = tiling.spread.time_ns;
  run.follows = last_engine_task_;
  if (is_paged) {
    take_keys_from(counts, tiling, kernel, run);
    skip_without_keys(counts, kernel, run);
    skip_without_keys(counts, kernel, write_back);
    if (std::optional<Task> launches = page_words_.launches(op)) {
      launches->follows = last_engine_task_;
      run.follows = last_launches_ = builder_.emit(std::move(*launches));
    }
  }

  if (piece.opens && limits_.prefetch) {
    emit_in_step(std::move(preload), std::move(fetch));
  } else {
    emit_transfer(std::move(preload));
    emit_transfer(std::move(gather));
    emit_transfer(std::move(fetch));
  }
  last_engine_task_ = builder_.emit(std::move(run));
  emit_transfer(std::move(write_back));
}

// A gather or a scatter: one transfer, with a run-time offset into the table for each index.
void EngineCommands::add_indexed_transfer(const Op& op, const Piece& piece) {
  Kernel kernel = *op.kernel();
  const bool gathers = kernel.core == Core::Gather;
  const Access& table = gathers ? kernel.inputs[0] : kernel.output;
  Access& rows = gathers ? kernel.output : kernel.inputs[0];
  const BufferId words = add_row_offsets(builder_, op, table);

  Task staging = builder_.new_task_dma(chiplet_, gathers ? Channel::WriteBack : Channel::Fetch);
  const Use held =
      gathers ? place_output(op.outputs[0], rows, staging) : stage_input(op.inputs[0], rows, piece, staging);
  const int64_t bytes = size_bytes(rows.format);
  End table_end{builder_.home(gathers ? op.inputs[0] : op.outputs[0]), table.offset * bytes};
  End rows_end{held.buffer, rows.offset * bytes, {}, held.box};
  const auto stride_along = [bytes](const Access& access, int axis) {
    const auto dim = std::ranges::find(access.dims, axis, &Dim::axis);
    return dim == access.dims.end() ? 0 : dim->stride * bytes;
  };
  Shape counts;
  const auto add_loop = [&](int axis) {
    counts.push_back(kernel.extents[axis]);
    table_end.strides.push_back(stride_along(table, axis));
    rows_end.strides.push_back(stride_along(rows, axis));
  };
  const int index_axis = kernel.inputs[1].dims[0].axis;
  add_loop(index_axis);
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (axis != index_axis) add_loop(axis);
  }
  Task transfer = builder_.new_task_dma(chiplet_, gathers ? Channel::Fetch : Channel::WriteBack);
  builder_.add_segment(transfer, gathers ? table_end : rows_end, gathers ? rows_end : table_end, counts, bytes, true);
  take_offsets_from(words, {0, (table.dims[0].size - 1) * table.dims[0].stride * bytes, gathers}, transfer);
  if (!gathers) std::swap(transfer, staging);
  emit_transfer(std::move(transfer));
  emit_transfer(std::move(staging));
}

void EngineCommands::expect(const Op& op, const Piece& piece) {
  if (op.kernel()->runs_on_engines()) resident_.expect(program_of(*piece.tiling));
}

void EngineCommands::add(const Op& op, const Piece& piece) {
  forget_stale_copies(piece);
  keeps_weights_ = op.kernel()->keeps_weights;
  if (op.kernel()->routing) {
    add_routed_piece(op, piece);
  } else if (op.kernel()->runs_on_engines()) {
    add_engine_piece(op, piece);
  } else {
    add_indexed_transfer(op, piece);
  }
}

}  // namespace tilecast
