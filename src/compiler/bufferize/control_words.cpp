#include "compiler/bufferize/control_words.h"

#include <algorithm>

#include "compute_library/programs.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);

// The program's first parameter is the address of one of the op's inputs, and its last that of the words.
Task program_task(ListBuilder& builder, const Op& op, size_t input, Program (*write)(Space, Format),
                  std::vector<int64_t> parameters, int64_t words) {
  const Access& access = op.kernel()->inputs[input];
  const End source = builder.end_of(op.inputs[input], access);
  const Buffer memory = builder.list()[source.buffer];
  const BufferId result = builder.new_buffer(Space::Control, memory.chiplet, words * kWordBytes);
  const size_t last = parameters.size() - 1;
  parameters.front() = source.offset;
  Task task = builder.new_task(
      CommandKind::GeneralCompute, memory.chiplet,
      ControlProgram{builder.program_number(write(memory.space, access.format)), std::move(parameters)});
  task.uses = {{source.buffer, false, source.box}, {result, true}};
  task.relocations = {{Relocation::Field::Parameter, 0, source.buffer}, {Relocation::Field::Parameter, last, result}};
  task.program_ns = gather_program_ns(builder.target(), words);
  return task;
}

BufferId emit_program(ListBuilder& builder, Task task) {
  const BufferId result = task.uses[1].buffer;
  builder.emit(std::move(task));
  return result;
}

int64_t sequence_stride_bytes(const Access& access) {
  return access.dims.empty() ? 0 : access.dims[0].stride * size_bytes(access.format);
}

void bind(BufferId word, Relocation::Field field, size_t index, Task& task) {
  task.relocations.push_back({field, index, word});
  task.uses.push_back({word, false});
}

}  // namespace

BufferId add_row_offsets(ListBuilder& builder, const Op& op, const Access& table) {
  const Access& indices = op.kernel()->inputs[1];
  std::vector<int64_t> parameters(kOffsetWords + 1);
  parameters[kIndexStride] = indices.dims[0].stride * size_bytes(indices.format);
  parameters[kIndexCount] = indices.dims[0].size;
  parameters[kRowCount] = table.dims[0].size;
  parameters[kRowStride] = table.dims[0].stride * size_bytes(table.format);
  return emit_program(builder,
                      program_task(builder, op, 1, gather_program, std::move(parameters), indices.dims[0].size));
}

PageWords::PageWords(ListBuilder& builder, double eagerness)
    : builder_(builder), room_bytes_(static_cast<int64_t>(eagerness * real(builder.target().control_bytes()) / 2)) {}

template <typename Add>
BufferId PageWords::remembered(const Op& op, size_t input, std::vector<int64_t> key, const Add& add) {
  key.insert(key.end(), {static_cast<int64_t>(index_of(op.inputs[input])), op.kernel()->inputs[input].offset});
  if (const auto known = kept_.find(key); known != kept_.end()) return known->second;
  const BufferId words = add();
  const int64_t bytes = round_up(builder_.list()[words].size_bytes, kBufferAlignmentBytes);
  // A state may change before the next layer.
  if (bytes <= room_bytes_ && !builder_.graph()[op.inputs[input]].state) {
    room_bytes_ -= bytes;
    kept_.emplace(std::move(key), words);
  }
  return words;
}

BufferId PageWords::counts(const Op& op) {
  const Kernel& kernel = *op.kernel();
  const size_t lengths = kernel.core_inputs + 1;
  const int64_t sequences = kernel.extents[attention::kSequences];
  std::vector<int64_t> parameters(kCountWords + 1);
  parameters[kLengthStride] = sequence_stride_bytes(kernel.inputs[lengths]);
  parameters[kLengthCount] = sequences;
  parameters[kFirstKey] = kernel.paging.value().first_key;
  parameters[kMostKeys] = kernel.extents[attention::kKeys];
  return remembered(op, lengths, parameters, [&] {
    return emit_program(builder_, program_task(builder_, op, lengths, count_program, parameters, sequences + 1));
  });
}

BufferId PageWords::offsets(const Op& op, size_t pool, BufferId counts) {
  const Kernel& kernel = *op.kernel();
  const Paging& paging = kernel.paging.value();
  const DenseTensor& tensor = builder_.graph()[op.inputs[pool]];
  const int64_t keys = kernel.extents[attention::kKeys];
  std::vector<int64_t> parameters(page::kOffsetWords + 1);
  parameters[page::kTableStride] = sequence_stride_bytes(kernel.inputs[kernel.core_inputs]);
  parameters[page::kSequences] = kernel.extents[attention::kSequences];
  parameters[page::kFirstKey] = paging.first_key;
  parameters[page::kGranuleRows] = paging.granule_rows(keys);
  parameters[page::kGranules] = keys / parameters[page::kGranuleRows];
  parameters[page::kBlockRows] = paging.block_rows;
  parameters[page::kBlocks] = tensor.shape[0] / paging.block_rows;
  parameters[page::kRowBytes] = tensor.bytes() / tensor.shape[0];
  std::vector<int64_t> key = parameters;
  key.push_back(static_cast<int64_t>(index_of(counts)));
  return remembered(op, kernel.core_inputs, std::move(key), [&] {
    const int64_t words = parameters[page::kSequences] * parameters[page::kGranules];
    Task task = program_task(builder_, op, kernel.core_inputs, page_program, parameters, words);
    task.uses[0].box = {};  // the access names only each table's first entry
    bind(counts, Relocation::Field::Parameter, page::kCountWords, task);
    skip_without_keys(counts, kernel, task);
    return emit_program(builder_, std::move(task));
  });
}

std::optional<Task> PageWords::launches(const Op& op) {
  const Kernel& kernel = *op.kernel();
  const Paging& paging = kernel.paging.value();
  const size_t input = kernel.core_inputs + 1;
  const Access& lengths = kernel.inputs[input];
  const auto pool = static_cast<int64_t>(index_of(op.inputs[attention::kKey]));
  if (!paging.by_blocks || !launched_.insert({op.layer, pool, lengths.offset}).second) return std::nullopt;

  const End source = builder_.end_of(op.inputs[input], lengths);
  const Buffer memory = builder_.list()[source.buffer];
  const int64_t sequences = kernel.extents[attention::kSequences];
  std::vector<int64_t> parameters(launch::kCount);
  parameters[launch::kLengthAddress] = source.offset;
  parameters[launch::kLengthStride] = sequence_stride_bytes(lengths);
  parameters[launch::kSequences] = sequences;
  parameters[launch::kBlockRows] = paging.block_rows;
  const int32_t program = builder_.program_number(launch_program(memory.space, lengths.format));
  Task task =
      builder_.new_task(CommandKind::GeneralCompute, memory.chiplet, ControlProgram{program, std::move(parameters)});
  task.uses = {{source.buffer, false, source.box}};
  task.relocations = {{Relocation::Field::Parameter, launch::kLengthAddress, source.buffer}};
  task.program_ns =
      gather_program_ns(builder_.target(), sequences) + control_ns(builder_.target(), {.launches = sequences});
  return task;
}

void take_offsets_from(BufferId words, const Segment::RunTimeOffsets& offsets, Task& task) {
  std::vector<Segment>& segments = std::get<Transfer>(task.command.work).segments.edit();
  segments.back().offsets = offsets;
  bind(words, Relocation::Field::OffsetWords, segments.size() - 1, task);
}

void take_keys_from(BufferId counts, const Tiling& tiling, const Kernel& kernel, Task& task) {
  auto& late = std::get<EngineWork>(task.command.work).run_time_parameters;
  for (int32_t parameter = 0; parameter < std::ssize(tiling.parameters); ++parameter) {
    if (tiling.parameters[parameter].kind != ParameterSpec::Kind::Keys) continue;
    late.push_back({parameter, std::ssize(late) * kWordBytes, 0, kernel.extents[attention::kKeys]});
  }
  bind(counts, Relocation::Field::ParameterWords, 0, task);
}

void skip_without_keys(BufferId counts, const Kernel& kernel, Task& task) {
  task.command.predicate = kernel.extents[attention::kSequences] * kWordBytes;
  bind(counts, Relocation::Field::Predicate, 0, task);
}

}  // namespace tilecast
