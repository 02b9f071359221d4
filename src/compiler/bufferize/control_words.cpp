#include "compiler/bufferize/control_words.h"

#include <algorithm>

#include "compute_library/programs.h"

namespace tilecast {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);

// The program's first parameter is the address of one of the op's inputs, and its last that of the words.
BufferId add_program(ListBuilder& builder, const Op& op, size_t input, Program (*write)(Space, Format),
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
  builder.emit(std::move(task));
  return result;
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
  return add_program(builder, op, 1, gather_program, std::move(parameters), indices.dims[0].size);
}

BufferId add_key_count(ListBuilder& builder, const Op& op) {
  const Kernel& kernel = *op.kernel();
  std::vector<int64_t> parameters(kCountWord + 1);
  parameters[kFirstRow] = kernel.first_key.value();
  parameters[kMostRows] = kernel.extents[kernel.parallel_axes];
  return add_program(builder, op, kernel.core_inputs, count_program, std::move(parameters), 1);
}

void take_count_from(BufferId word, Task& task) {
  std::vector<Segment>& segments = std::get<Transfer>(task.command.work).segments;
  segments.back().count_word = 0;
  bind(word, Relocation::Field::CountWord, segments.size() - 1, task);
}

void take_keys_from(BufferId word, const Tiling& tiling, const Kernel& kernel, Task& task) {
  const ParameterSpec keys{ParameterSpec::Kind::Extent, 0, static_cast<size_t>(kernel.parallel_axes)};
  const auto parameter = static_cast<int32_t>(std::ranges::find(tiling.parameters, keys) - tiling.parameters.begin());
  std::get<EngineWork>(task.command.work).run_time_parameters = {{parameter, 0, 1, kernel.extents[keys.index]}};
  bind(word, Relocation::Field::ParameterWord, 0, task);
}

void skip_if_zero(BufferId word, Task& task) { bind(word, Relocation::Field::Predicate, 0, task); }

}  // namespace tilecast
