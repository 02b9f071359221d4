#include "compiler/flow/join_steps.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compute_library/programs.h"
#include "executable/move_blocks.h"
#include "support/counts.h"
#include "support/overloaded.h"

namespace tilecast {
namespace {

using Kind = Flow::Decision::Kind;

DecisionProgram program_for(const Flow::Decision& decision) {
  if (decision.kind != Kind::NextTrip)
    return decision.kind == Kind::If ? DecisionProgram::IfSet : DecisionProgram::ZeroCounter;
  if (!decision.max_trips) return DecisionProgram::IfClear;
  return decision.flag.empty() ? DecisionProgram::IfTripsLeft : DecisionProgram::IfTripsLeftAndClear;
}

// Counts were compiled as outputs of their own.
void bind_counts(const std::vector<Graph::Count>& counts, Entry& entry) {
  const size_t own = entry.outputs.size() - counts.size();
  for (size_t at = 0; at < counts.size(); ++at) {
    entry.outputs[counts[at].output].count = {counts[at].axis, entry.outputs[own + at].address};
  }
  entry.outputs.resize(own);
}

void name_sizes(const std::vector<Graph::Size>& sizes, Entry& entry) {
  for (const Graph::Size& size : sizes) {
    const std::string name = size_layer(size.name, size.bound);
    const auto layer = std::ranges::find(entry.layers, name, &Layer::name);
    (layer != entry.layers.end() ? *layer : entry.layers.emplace_back(Layer{name})).kind = kSizeLayer;
  }
}

class Joiner {
 public:
  Joiner(const Flow& flow, const DramImage& dram, const Target& target, const Mesh& mesh)
      : flow_(flow), dram_(dram), branch_word_(target.control_bytes() - kFlowControlBytes) {
    for (int32_t stage = 0; stage < mesh.pipeline; ++stage)
      to_stage_.emplace_back(stage * mesh.tensor * static_cast<int32_t>(target.chiplets));
  }

  // It takes its own from the front of `hand_overs`.
  Entry join(std::span<Entry> parts, std::span<Entry>& hand_overs) {
    entry_.inputs = parts.front().inputs;
    entry_.outputs = parts.back().outputs;
    auto part = parts.begin();
    size_t loop_start = 0;  // of the outermost loop, as is the next
    size_t loop_end = 0;
    for (const Flow::Step& step : flow_.steps) {
      const auto of_graph = [&](const std::shared_ptr<const Graph>&) {
        (step.always_runs ? entry_.compulsory_bytes : part->blocks.front().compulsory_bytes) += part->compulsory_bytes;
        if (part->blocks.size() > 1) add_fetches(*part, entry_.blocks[loop_start]);
        return to_stage_[step.stage](block_of(*part++));
      };
      const auto of_decision = [&](const Flow::Decision& decision) {
        const size_t at = entry_.blocks.size();
        if (decision.kind == Kind::StartLoop && at >= loop_end) {
          loop_start = at;
          loop_end = flow_.steps[at + 1].next;
        }
        return block_of(decision);
      };
      const auto of_hand_over = [&](Flow::HandOver) {
        return block_of(std::exchange(hand_overs, hand_overs.subspan(1)).front());
      };
      entry_.blocks.push_back(std::visit(Overloaded{of_graph, of_decision, of_hand_over}, step.work));
      entry_.blocks.back().is_timed = step.is_timed;
      entry_.blocks.back().next = block_number(step.next);
    }
    return std::move(entry_);
  }

 private:
  int32_t block_number(size_t step) const {
    return step == flow_.steps.size() ? Block::kReturn : static_cast<int32_t>(step);
  }

  int32_t layer_number(const Layer& layer) {
    const auto [known, is_new] = layer_numbers_.try_emplace(layer.name, static_cast<int32_t>(entry_.layers.size()));
    if (is_new) entry_.layers.push_back(layer);
    return known->second;
  }

  // A barrier parts the blocks, so each uses the call's host memory afresh.
  Block block_of(Entry& part) {
    Block block = std::move(part.blocks.front());
    for (Command& command : block.commands) {
      command.layer = layer_number(part.layers[command.layer]);
      if (command.collective >= 0) command.collective += static_cast<int32_t>(entry_.collectives.size());
    }
    entry_.collectives.insert(entry_.collectives.end(), part.collectives.begin(), part.collectives.end());
    entry_.host_bytes = std::max(entry_.host_bytes, part.host_bytes);
    return block;
  }

  // A part's second block holds what it wants fetched before its loop.
  void add_fetches(Entry& part, Block& start) {
    Block& fetches = part.blocks.back();
    for (Command& command : fetches.commands) {
      const Queue& queue = fetches.queues[command.queue];
      command.queue = static_cast<int32_t>(std::ranges::find(start.queues, queue) - start.queues.begin());
      if (command.queue == std::ssize(start.queues)) start.queues.push_back(queue);
      command.layer = layer_number(part.layers[command.layer]);
      start.commands.push_back(std::move(command));
    }
  }

  Block block_of(const Flow::Decision& decision) {
    ControlProgram work{static_cast<int32_t>(program_for(decision)), std::vector<int64_t>(kBranchWord + 1)};
    work.parameters[kFlagAddress] = decision.flag.empty() ? 0 : dram_.state_addresses.at({0, decision.flag});
    work.parameters[kMostTrips] = decision.max_trips.value_or(0);
    work.parameters[kCounterWord] = branch_word_ + int64_t{sizeof(int64_t)} * (1 + decision.depth);
    work.parameters[kBranchWord] = branch_word_;
    const int32_t layer = layer_number({decision.layer});
    entry_.layers[layer].kind = decision.kind == Kind::If ? Layer::kIf : Layer::kLoop;
    Block block{.queues = {{CommandKind::GeneralCompute}}, .commands = {{.work = std::move(work), .layer = layer}}};
    if (decision.kind != Kind::StartLoop) block.branch = Block::Branch{0, branch_word_, block_number(decision.jump)};
    return block;
  }

  const Flow& flow_;
  const DramImage& dram_;
  int64_t branch_word_;
  std::vector<BlockMover> to_stage_;
  Entry entry_;
  std::map<std::string, int32_t> layer_numbers_;
};

}  // namespace

std::vector<Program> decision_programs(std::span<const Flow> flows) {
  std::vector<Program> programs;
  const auto decides = [](const Flow::Step& step) { return std::holds_alternative<Flow::Decision>(step.work); };
  if (std::ranges::none_of(flows, [&](const Flow& flow) { return std::ranges::any_of(flow.steps, decides); }))
    return programs;
  for (int kind = 0; kind <= static_cast<int>(DecisionProgram::IfTripsLeftAndClear); ++kind) {
    programs.push_back(decision_program(static_cast<DecisionProgram>(kind)));
  }
  return programs;
}

std::vector<Entry> join_steps(std::span<const Flow> flows, std::span<Entry> parts, std::span<Entry> hand_overs,
                              const DramImage& dram, const Target& target, const Mesh& mesh) {
  std::vector<Entry> entries;
  for (const Flow& flow : flows) {
    const auto count = static_cast<size_t>(
        std::ranges::count_if(flow.steps, [](const Flow::Step& step) { return step.graph() != nullptr; }));
    Entry& entry = entries.emplace_back(flow.is_straight()
                                            ? std::move(parts.front())
                                            : Joiner(flow, dram, target, mesh).join(parts.first(count), hand_overs));
    entry.name = flow.name;
    bind_counts(flow.counts, entry);
    name_sizes(flow.sizes, entry);
    parts = parts.subspan(count);
  }
  return entries;
}

}  // namespace tilecast
