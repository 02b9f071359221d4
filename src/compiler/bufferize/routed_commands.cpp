// The commands for a piece of a routed kernel: find its groups, fetch their experts' weights and no others, and run.
#include <algorithm>
#include <map>

#include "compiler/bufferize/engine_commands.h"
#include "compute_library/routed.h"
#include "isa/access.h"
#include "support/error.h"

namespace tilecast {
namespace {

// The inputs of which each expert has its own part.
std::vector<size_t> tables_of(const Kernel& kernel) {
  std::vector<size_t> tables;
  for (size_t at = 0; at < kernel.inputs.size(); ++at) {
    if (kernel.expert_dim(at) != nullptr) tables.push_back(at);
  }
  return tables;
}

int64_t expert_stride_bytes(const Kernel& kernel, size_t input) {
  return kernel.expert_dim(input)->stride * size_bytes(kernel.inputs[input].format);
}

class RoutedFetches {
 public:
  RoutedFetches(ListBuilder& builder, const Op& op, const Tiling& tiling)
      : builder_(builder),
        op_(op),
        kernel_(*op.kernel()),
        share_(tiling.spread.share),
        one_(one_group(kernel_, share_[0])),
        teams_(deal_groups(tiling, kernel_)),
        tables_(tables_of(kernel_)),
        layout_{kernel_.routing->groups, std::ssize(tables_)},
        chiplet_(builder.graph()[op.outputs[0]].chiplet),
        words_(builder.new_buffer(Space::Control, chiplet_, layout_.size() * kControlWordBytes)) {}

  BufferId words() const { return words_; }

  void find_groups() {
    const Routing& routing = *kernel_.routing;
    const End sizes = builder_.end_of(op_.inputs[kernel_.core_inputs], kernel_.inputs[kernel_.core_inputs]);
    const int64_t rows = kernel_.extents[0];
    ControlProgram work{
        builder_.program_number(group_program(builder_.list()[sizes.buffer].space, layout_.tables, routing.banks > 1)),
        {sizes.offset, 0, sizes.strides[0], routing.experts, rows, routing.first_group, routing.groups},
        ControlProgram::Routing{routing.choice, rows / routing.picks, routing.picks, routing.all_experts()}};
    for (const size_t input : tables_) work.parameters.push_back(expert_stride_bytes(kernel_, input));
    if (routing.banks > 1) {
      for (const int64_t banks : {routing.first_bank, routing.banks - routing.first_bank - 1})
        work.parameters.push_back(banks * routing.experts);
    }
    Task task = builder_.new_task(CommandKind::GeneralCompute, chiplet_, std::move(work));
    task.uses = {{sizes.buffer, false, sizes.box}, {words_, true}};
    task.relocations = {{Relocation::Field::Parameter, static_cast<size_t>(GroupParameter::Sizes), sizes.buffer},
                        {Relocation::Field::Parameter, static_cast<size_t>(GroupParameter::Words), words_}};
    task.program_ns = group_program_ns(builder_.target(), routing.all_experts(), layout_);
    builder_.emit(std::move(task));
  }

  // Engines that want the same slice get it from one read.
  BufferId preload(size_t input, Task& task) {
    const Access& access = one_.inputs[input];
    const bool is_table = kernel_.expert_dim(input) != nullptr;
    const int64_t share_bytes = access.patch_bytes(share_);
    const BufferId buffer = builder_.new_buffer(Space::Scratchpad, chiplet_,
                                                share_bytes * (is_table ? teams_[0].groups : 1), Buffer::Role::Fetched);
    std::map<int64_t, std::pair<Access, std::vector<int32_t>>> slices;  // by offset
    int32_t engine = 0;
    for (const Box& share : cover(one_.extents, share_)) {
      const Access slice = restricted(access, share);
      slices.try_emplace(slice.offset, slice, std::vector<int32_t>{}).first->second.second.push_back(engine++);
    }
    for (const auto& [offset, entry] : slices) {
      const auto& [slice, engines] = entry;
      End from = builder_.end_of(op_.inputs[input], slice);
      End to{buffer, 0, preloaded_strides(access, share_)};
      from.strides.insert(from.strides.begin(), 0);
      to.strides.insert(to.strides.begin(), share_bytes);
      Shape counts = {1};
      for (const Dim& dim : slice.dims) counts.push_back(dim.size);
      Segment* segment = nullptr;
      for (size_t team = 0; team < teams_.size(); ++team) {
        if (is_table) counts[0] = teams_[team].groups;
        if (is_table || team == 0)
          segment = &builder_.add_segment(task, from, to, counts, size_bytes(slice.format), is_table);
        for (const int32_t own : engines) segment->engines.push_back(teams_[team].first_engine + own);
        if (is_table) follow_groups(input, team, task);
      }
    }
    return buffer;
  }

 private:
  // Makes the task's last segment take one part of a table for each of a team's groups that exists.
  void follow_groups(size_t input, size_t team, Task& task) const {
    const int64_t table = std::ranges::find(tables_, input) - tables_.begin();
    take_offsets_from(words_,
                      {(layout_.first_offset(table) + teams_[team].first_group) * kControlWordBytes,
                       (kernel_.routing->experts - 1) * expert_stride_bytes(kernel_, input), true, true},
                      task);
  }

  ListBuilder& builder_;
  const Op& op_;
  const Kernel& kernel_;
  const Shape& share_;
  Kernel one_;
  std::vector<TeamWork> teams_;
  std::vector<size_t> tables_;
  GroupWords layout_;
  int32_t chiplet_;
  BufferId words_;
};

}  // namespace

void EngineCommands::add_routed_piece(const Op& op, const Piece& piece) {
  const Tiling& tiling = *piece.tiling;
  Kernel kernel = *op.kernel();
  const Routing routing = *kernel.routing;
  ensure(routing.banks == 1 || kernel.extents[Routing::kBankAxis] == 1, "a shard has several banks of experts");
  const int32_t program = program_of(tiling);
  int64_t& workspace_bytes = builder_.list().workspace_bytes[chiplet_];
  workspace_bytes = std::max(workspace_bytes, tiling.workspace_bytes);
  RoutedFetches routed(builder_, op, tiling);
  routed.find_groups();

  // Only the experts' own weights wait for the routing.
  Task preload = builder_.new_task(CommandKind::NeuralDma, chiplet_, Transfer{});
  Task preload_experts = preload;
  Task fetch = builder_.new_task_dma(chiplet_, Channel::Fetch);
  Task run = builder_.new_task(CommandKind::Engines, chiplet_, EngineWork{});
  const End code = preload_program(program, piece, preload);
  run.uses = {{code.buffer, false}, {routed.words(), false}};
  run.relocations = {{Relocation::Field::ProgramAddress, 0, code.buffer},
                     {Relocation::Field::BoundWords, 0, routed.words()}};
  const auto bind = [&](size_t operand, const Use& use) {
    run.uses.push_back(use);
    const auto address = std::ranges::find(tiling.parameters, ParameterSpec{ParameterSpec::Kind::Address, operand});
    if (address == tiling.parameters.end()) return;
    run.relocations.push_back(
        {Relocation::Field::Parameter, static_cast<size_t>(address - tiling.parameters.begin()), use.buffer});
  };
  for (size_t at = 0; at < kernel.inputs.size(); ++at) {
    Access& access = kernel.inputs[at];
    if (at == kernel.core_inputs) continue;
    bind(at, access.preloaded ? Use{routed.preload(at, kernel.expert_dim(at) != nullptr ? preload_experts : preload)}
                              : stage_input(op.inputs[at], access, piece, fetch));
  }
  RoutedResult& result = routed_result_;
  if (routing.first_group == 0) {
    result = {kernel.output, builder_.new_task_dma(chiplet_, Channel::WriteBack)};
    result.use = place_output(op.outputs[0], result.access, result.write_back);
  }
  kernel.output = result.access;
  bind(kernel.inputs.size(), result.use);

  run.command.work = EngineWork{.program = program,
                                .program_address = code.offset,
                                .launches = routed_launches(tiling, kernel),
                                .bounds = EngineWork::RunTimeBounds{0, routing.groups, kernel.extents[0]}};
  run.command.macs = op.macs;
  run.program_ns = tiling.spread.time_ns;
  run.follows = last_engine_task_;
  for (Task* transfer : {&preload, &preload_experts, &fetch}) emit_transfer(std::move(*transfer));
  last_engine_task_ = builder_.emit(std::move(run));
  if (routing.first_group + routing.groups == kernel.most_groups()) emit_transfer(std::move(result.write_back));
}

}  // namespace tilecast
