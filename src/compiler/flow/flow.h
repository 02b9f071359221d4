// A graph with its branches, loops and sections laid out as steps.
//
// A step is a graph without control flow, a decision by the Command Processor, or the start of a pipeline's stage.
// Values pass from step to step in *variables*: states that need not outlast the call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/options.h"
#include "graph/module.h"
#include "target/target.h"

namespace tilecast {

struct Flow {
  // A loop's counter is a control word, chosen by how deep the loop lies.
  struct Decision {
    enum class Kind : uint8_t {
      If,         // jumps if the flag is set
      StartLoop,  // zeroes the counter, and fetches the weights that stay through the loop
      NextTrip,   // counts a trip, and jumps unless the flag is set or the trips are used up
    };

    Kind kind = Kind::If;
    std::string layer;
    std::string flag;  // a variable of one Bool, if any
    int64_t depth = 0;
    std::optional<int64_t> max_trips;
    size_t jump = 0;
  };

  // Brings its stage the variables of earlier stages.
  struct HandOver {};

  struct Step {
    using Work = std::variant<std::shared_ptr<const Graph>, Decision, HandOver>;

    Work work;
    size_t next = 0;  // one past the last step is the return
    bool always_runs = true;
    bool is_timed = true;
    int32_t stage = 0;

    const Graph* graph() const {
      const auto* shared = std::get_if<std::shared_ptr<const Graph>>(&work);
      return shared == nullptr ? nullptr : shared->get();
    }
  };

  // The first takes the model's inputs, and the last gives its outputs.
  std::vector<Step> steps;
  std::string name;  // its entry's
  std::vector<Graph::Count> counts;
  std::vector<Graph::Size> sizes;

  bool is_straight() const { return steps.size() == 1; }
};

// One for each entry. The module must outlive them, since an entry that is one step is not copied.
std::vector<Flow> lay_out_flows(const Module& module, const Target& target, const CompileOptions& options);

}  // namespace tilecast
