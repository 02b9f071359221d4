#include "compiler/partition/given_shardings.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/partition/options.h"

namespace tilecast {
namespace {

Answer::Fields fields_of(const ShardingChoice& choice) {
  const Sharding finish = choice.finish.value_or(Sharding{});
  return {{"part", choice.main.part},
          {"copies", {choice.main.copies}},
          {"sum_part", finish.part},
          {"sum_copies", {finish.copies}},
          {"device_sum_part", choice.within_devices.value_or(Sharding{}).part}};
}

// How partial sums are added up follows the rest, unless it too was edited.
ShardingChoice find_option(const Op& op, const std::string& name, const Answer::Fields& wanted,
                           const Answer::Fields& found, std::span<ShardingOptions> lists) {
  const ShardingChoice* nearest = nullptr;
  std::set<std::string> choices;
  for (ShardingOptions& list : lists) {
    for (const ShardingOption& option : list.of(op)) {
      const Answer::Fields fields = fields_of(option.choice);
      if (fields == wanted) return option.choice;
      const bool is_near = std::ranges::all_of(wanted, [&](const auto& field) {
        const auto& [key, value] = field;
        return fields.at(key) == value || (key != "part" && key != "copies" && found.at(key) == value);
      });
      if (is_near && nearest == nullptr) nearest = &option.choice;
      choices.insert(fmt::format("{} x {}", shape_text(option.choice.main.part), option.choice.main.copies));
    }
  }
  if (nearest != nullptr) return *nearest;
  refuse_decision(
      ErrorKind::Input, name,
      fmt::format("it has no such sharding. Its choices of part x copies are {}", fmt::join(choices, ", ")));
}

}  // namespace

std::vector<ShardingChoice> with_given_shardings(std::vector<ShardingChoice> found, const OpGraph& graph,
                                                 ComputeLibrary& library, int32_t devices, Chooser& chooser) {
  chooser.restart(Search::Sharding);
  std::vector<ShardingOptions> lists;
  const std::vector<int32_t> counts = chiplet_counts(graph, library.target(), devices);
  lists.reserve(counts.size());
  for (const int32_t chiplets : counts) lists.emplace_back(graph, library, chiplets);
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    if (op.kernel() == nullptr) continue;
    const std::string& name = graph.layers[op.layer].name;
    const Answer::Fields own = fields_of(found[index]);
    const Answer::Fields wanted = chooser.choose(Search::Sharding, name, op.kernel()->extents, own);
    if (wanted != own) found[index] = find_option(op, name, wanted, own, lists);
  }
  return found;
}

}  // namespace tilecast
