#include "graph/module.h"

#include <map>

#include "graph/queries.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {

void check_states(const Module& module) {
  std::map<std::string, std::pair<std::string, const Node*>> first_uses;
  for (const auto& [entry, graph] : module.entries) {
    for (const Node& node : graph.nodes) {
      const auto* state = as<primitive::State>(node);
      if (state == nullptr) continue;
      const auto& [first_entry, first_node] = first_uses.try_emplace(state->name, entry, &node).first->second;
      const primitive::State& first = *as<primitive::State>(*first_node);
      if (first_node->type == node.type && first.spread_axis == state->spread_axis && first.storage == state->storage &&
          first.initial.has_value() == state->initial.has_value()) {
        continue;
      }
      fail(ErrorKind::Model,
           "the entries '{}' and '{}' declare the state '{}' differently, as {} and {}. Declare it alike in both, or "
           "give them a state each",
           printable(first_entry), printable(entry), printable(state->name), to_text(first_node->type),
           to_text(node.type));
    }
  }
}

}  // namespace tilecast
