#include "compiler/flow/hand_overs.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "graph/queries.h"

namespace tilecast {
namespace {

// For each variable, the stages that have it. The first writes it.
std::map<std::string, std::set<int32_t>> stages_of_variables(const Flow& flow) {
  std::map<std::string, std::set<int32_t>> stages;
  for (const Flow::Step& step : flow.steps) {
    const Graph* graph = step.graph();
    if (graph == nullptr) continue;
    for (const Node& node : graph->nodes) {
      const auto* state = as<primitive::State>(node);
      if (state != nullptr && !state->outlasts_call) stages[state->name].insert(step.stage);
    }
  }
  return stages;
}

class HandOverWriter {
 public:
  // `slot_ends` says where the free part of each chiplet's slot begins.
  HandOverWriter(const Mesh& mesh, const DramImage& dram, std::vector<int64_t> slot_ends)
      : dram_(dram),
        width_(static_cast<int32_t>(dram.chiplets.size()) / mesh.pipeline),
        slot_ends_(std::move(slot_ends)),
        chiplets_(dram.chiplets.size()) {}

  void add(const std::string& variable, const std::set<int32_t>& stages) {
    for (int32_t place = 0; place < width_; ++place) {
      const int32_t sender = *stages.begin() * width_ + place;
      std::optional<Address> parcel;
      for (const int32_t stage : stages) {
        const int32_t receiver = stage * width_ + place;
        const StatePlace* to = find(receiver, variable);
        if (receiver == sender || to == nullptr || to->size_bytes == 0) continue;
        const StatePlace* from = find(sender, variable);
        ensure(from != nullptr && from->size_bytes == to->size_bytes, "'{}' differs between stages", variable);
        const int64_t bytes = to->size_bytes;
        if (!parcel) {
          parcel = take_slot(sender, bytes);
          chiplets_[sender].packs.push_back({{Space::Dram, sender, from->address}, *parcel, bytes});
        }
        const Address landing = take_slot(receiver, bytes);
        chiplets_[sender].sends.push_back({*parcel, landing, bytes});
        chiplets_[receiver].unpacks.push_back({landing, {Space::Dram, receiver, to->address}, bytes});
      }
    }
  }

  // The stage before sends all that it has made, and this one unpacks all that it has been sent.
  Entry entry_for(int32_t stage) const {
    const std::string name = fmt::format("stage_{}", stage);
    Entry entry{.layers = {{name, "copy"}}, .collectives = {fmt::format("send({})", name)}};
    Block& block = entry.blocks.emplace_back();
    const auto add_command = [&](CommandKind kind, int32_t chiplet, Work work, std::vector<Wait> waits) {
      const auto queue = static_cast<int32_t>(block.queues.size());
      block.queues.push_back({kind, chiplet});
      block.commands.push_back({.queue = queue, .waits = std::move(waits), .work = std::move(work), .collective = 0});
      return std::vector<Wait>{{queue, 1}};
    };
    for (int32_t chiplet = stage * width_; chiplet < (stage + 1) * width_; ++chiplet) {
      const int32_t sender = chiplet - width_;
      const Legs& legs = chiplets_[sender];
      std::map<int32_t, std::vector<Wait>> arrivals;
      if (!legs.sends.empty()) {
        const std::vector<Wait> packed = add_command(CommandKind::TaskDma, sender, Transfer{legs.packs}, {});
        const std::vector<Wait> sent = add_command(CommandKind::DeviceHdma, sender, Transfer{legs.sends}, packed);
        for (const Segment& segment : legs.sends) arrivals[segment.destination.chiplet];
        for (auto& [receiver, arrival] : arrivals)
          arrival = add_command(CommandKind::DeviceSync, receiver, Confirmation{}, sent);
      }
      if (!chiplets_[chiplet].unpacks.empty())
        add_command(CommandKind::TaskDma, chiplet, Transfer{chiplets_[chiplet].unpacks}, arrivals[chiplet]);
    }
    return entry;
  }

  int64_t slot_end(size_t chiplet) const { return slot_ends_[chiplet]; }

 private:
  struct Legs {
    std::vector<Segment> packs;
    std::vector<Segment> sends;
    std::vector<Segment> unpacks;
  };

  const StatePlace* find(int32_t chiplet, const std::string& name) const {
    const std::vector<StatePlace>& states = dram_.chiplets[chiplet].states;
    const auto found = std::ranges::find(states, name, &StatePlace::name);
    return found == states.end() ? nullptr : &*found;
  }

  Address take_slot(int32_t chiplet, int64_t bytes) {
    int64_t& end = slot_ends_[chiplet];
    return {Space::Slot, chiplet, std::exchange(end, end + round_up(bytes, kBufferAlignmentBytes))};
  }

  const DramImage& dram_;
  int32_t width_;  // the chiplets of a stage
  std::vector<int64_t> slot_ends_;
  std::vector<Legs> chiplets_;
};

}  // namespace

std::vector<Entry> write_hand_overs(std::span<const Flow> flows, const Mesh& mesh, DramImage& dram) {
  if (mesh.pipeline == 1) return {};
  std::vector<int64_t> used_bytes(dram.chiplets.size());
  std::ranges::transform(dram.chiplets, used_bytes.begin(), &DramLayout::slot_bytes);
  std::vector<Entry> entries;
  for (const Flow& flow : flows) {
    HandOverWriter writer(mesh, dram, used_bytes);
    for (const auto& [variable, stages] : stages_of_variables(flow)) writer.add(variable, stages);
    for (int32_t stage = 1; stage < mesh.pipeline; ++stage) entries.push_back(writer.entry_for(stage));
    for (size_t chiplet = 0; chiplet < dram.chiplets.size(); ++chiplet) {
      int64_t& slot_bytes = dram.chiplets[chiplet].slot_bytes;
      slot_bytes = std::max(slot_bytes, writer.slot_end(chiplet));
    }
  }
  return entries;
}

}  // namespace tilecast
