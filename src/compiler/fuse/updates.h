// Lowers states, and the scatters and updates that write them in place.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/fuse/op_builder.h"

namespace tilecast {

class Updates {
 public:
  Updates(OpBuilder& builder, const Graph& graph);

  void lower(const Node& node, const primitive::State& state);
  // It overwrites its table if nothing later reads that, and otherwise a copy.
  void lower(ValueId value, const primitive::Scatter& scatter);
  // Comes after everything else that may read a state.
  void lower_updates();

 private:
  bool may_overwrite(ValueId table, ValueId scatter, int64_t axis);
  bool is_all_of_state(const Stored& stored) const;

  OpBuilder& builder_;
  const Graph& graph_;
  std::vector<size_t> last_reader_;  // of each value, or of a view of it
  ValueList updates_;
  std::set<std::string> updated_;
  std::map<std::string, TensorId> tensors_;
};

}  // namespace tilecast
